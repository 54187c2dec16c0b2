"""The window's steps for Clean Motion, its review, contacts, and their timing."""

import sys
import time
from itertools import pairwise

import bpy
from window_driver import (
    MODULE,
    Job,
    click,
    click_and_wait,
    get_action_name,
    get_head_position,
    get_rig,
    load_take,
    locate_button,
    press_key,
    raise_timeline,
    save_screenshot,
    show_panels,
    use_viewport,
    wait_for_job,
    wait_for_layout,
    window,
)

STAGES = ("clean", "review", "deliver")


def drive_cleaning():
    load_take("noisy.bvh")
    yield from show_panels("capture", *STAGES)
    yield from click("rigflow.clean_motion")
    yield 0.2
    assert Job.active
    yield from wait_for_job()
    assert (get_action_name(), sys.modules[f"{MODULE}.backend.process"].BACKEND.state) == ("noisy.clean", "ready")
    yield from press_key("Z", ctrl=True)
    yield 0.5
    assert [a.name for a in bpy.data.actions] == [get_action_name()] == ["noisy"], "one undo reverts the job"
    yield from press_key("Z", ctrl=True, shift=True)
    yield 0.5
    assert get_action_name() == "noisy.clean"
    yield from save_screenshot("panel")
    yield from show_panels(*STAGES, "options")
    bpy.context.scene.rigflow.use_range = True
    yield from save_screenshot("sections")
    bpy.context.scene.rigflow.use_range = False
    yield from show_panels(*STAGES, "bones")
    yield from save_screenshot("bones")


def drive_review():
    rig = load_take("noisy.bvh", is_cleaned=True)
    yield from show_panels("review", "deliver", "strengths")
    for text, expected in (("Original", "noisy"), ("Cleaned", "noisy.clean")):
        yield from click_and_wait(text)
        assert get_action_name() == expected
    with use_viewport():
        bpy.ops.rigflow.add_strength(limb="RIGHT_ARM", frames=(20, 80))
    hand, (x, y) = get_head_position("RightHand"), (yield from locate_button("strength"))
    movements = [("MOUSEMOVE", "NOTHING", -20 * index) for index in range(7)]
    for kind, value, offset in (movements[0], ("LEFTMOUSE", "PRESS", 0), *movements[1:]):
        window.event_simulate(kind, value, x=x + offset, y=y)
        yield 0.3
    assert get_head_position("RightHand") != hand, "the rig follows the slider while it is dragged"
    window.event_simulate("LEFTMOUSE", "RELEASE", x=x - 120, y=y)
    yield from show_panels("review", "deliver", "strengths", "findings")
    yield from click("rigflow.toggle_ghost")
    yield from click_and_wait("* pop, *")
    assert bpy.context.scene.frame_current == 41, "a click on the pop goes to it"
    assert len(bpy.data.objects) == 2, "the ghost exists"
    yield from save_screenshot("found")
    for expected in (True, False):
        yield from click_and_wait("rejected")
        assert rig.rigflow.findings[0].rejected == expected
    yield from click("rigflow.toggle_ghost")
    yield from show_panels("review", "deliver", "quality")
    yield from click_and_wait("rigflow.measure_quality")
    yield from save_screenshot("quality")
    yield from show_panels("review", "deliver")

    yield from click_and_wait("rigflow.accept_result")
    assert bpy.data.actions.keys() == [get_action_name(), "noisy.original"]
    yield from click_and_wait("rigflow.restore_original")
    assert bpy.data.actions.keys() == [get_action_name(), "noisy.clean"]
    yield from click_and_wait("rigflow.write_layer")
    assert len(rig.animation_data.nla_tracks) == 2
    yield from save_screenshot("layer")


def drive_contacts():
    load_take("noisy.bvh", is_cleaned=True)
    yield from raise_timeline(90)  # space for the contacts' lanes
    yield from show_panels(*STAGES, "contacts")
    yield from click("planted", 1)
    yield from click_and_wait("[LR] *", 1)
    assert [row.planted for row in get_rig().rigflow.contacts[0].rows if row.by_user] == [False]
    yield from save_screenshot("contacts")
    yield from click_and_wait("rigflow.lock_feet")
    assert get_action_name() == "noisy.clean.lock"
    yield from press_key("ESC")
    yield from raise_timeline(-90)


def time_cleaning(name):
    """From the mouse's release until the rig has its new keys. A pause includes drawing the window."""
    for seconds in click("rigflow.clean_motion"):
        ticks = [time.perf_counter()]
        yield seconds
    while ".clean" not in get_action_name() or Job.active:
        ticks.append(time.perf_counter())
        yield 0.0
    ticks.append(time.perf_counter())
    pause = max(b - a for a, b in pairwise(ticks))
    print(f"TIMED {name}.bvh: {ticks[-1] - ticks[0]:.2f} s, and the longest pause is {pause:.2f} s")


def drive_timing():
    load_take("long.bvh")
    yield from show_panels(*STAGES)
    yield from click("rigflow.clean_motion")
    while Job.active.progress < 0.3:
        yield 0.05
    yield from save_screenshot("progress")
    assert Job.active
    yield from press_key("ESC")
    yield from wait_for_layout()
    assert (Job.active, bpy.data.actions.keys()) == (None, ["long"]), "Esc changes nothing"

    yield from time_cleaning("long")
    for _ in range(3):
        load_take("ten.bvh")
        yield 1.0
        yield from time_cleaning("ten")
    start = time.perf_counter()
    for _ in range(10):
        for screen_area in window.screen.areas:
            screen_area.tag_redraw()
        yield 0.0
    print(f"TIMED drawing the window, with no job: {(time.perf_counter() - start) / 10:.2f} s")
