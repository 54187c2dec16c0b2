"""Drives the panel in a real Blender window, with simulated clicks and keys, and saves screenshots.

Blender runs it, on a virtual screen whose framebuffer is a file; docs/contributing.md has the command.
After "--" come a directory with the takes, into which it writes, the framebuffer's path, and the steps to run, by
default all. The step NAME is the generator drive_NAME of any window_*.py in this directory, and loads its own take.
"""

import importlib
import os
import shutil
import sys
import time
import traceback
from pathlib import Path

import bpy

sys.path.append(str(Path(__file__).parent))

import window_driver as driver
from window_buttons import instrument_interface


def list_steps():
    modules = (importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("window_*.py")))
    members = (item for module in modules for item in vars(module).items())
    return {name.removeprefix("drive_"): value for name, value in members if name.startswith("drive_")}


def install_backend():
    installation = sys.modules[f"{driver.MODULE}.operators.install"].INSTALLATION
    bpy.context.preferences.system.use_online_access = True
    yield from driver.click("rigflow.install_backend")
    yield from driver.save_screenshot("consent")
    driver.window.event_simulate("RET", "PRESS")
    yield 6.0
    assert installation.job and not driver.Job.active, "it runs without blocking the interface"
    yield from driver.save_screenshot("installing")
    start = time.monotonic()
    while installation.job:
        yield 0.5
    assert not installation.error, installation.error
    print(f"INSTALLED in {time.monotonic() - start + 7:.0f} s")
    yield 1.0


def run_steps():
    steps = list_steps()
    names = driver.ARGUMENTS[2:] or list(steps)
    assert {*names} <= {*steps}, f"the steps are {', '.join(steps)}"
    instrument_interface(sys.modules[driver.MODULE]._INTERFACE_CLASSES)
    yield from driver.press_key("ESC")  # the splash screen
    driver.load_take("noisy.bvh")
    driver.area.spaces[0].show_region_ui = True
    yield from driver.wait_for_layout()
    driver.sidebar.active_panel_category = "RigFlow"
    yield from driver.save_screenshot("start")
    if sys.modules[f"{driver.MODULE}.ui.panels"].needs_installation(bpy.context):
        yield from install_backend()
    for name in names:
        yield from steps[name]()
        print(f"DRIVEN {name} in Blender {bpy.app.version_string}", flush=True)


def advance_steps(steps=run_steps()):  # noqa: B008
    try:
        return next(steps)
    except StopIteration:
        bpy.ops.wm.quit_blender()
    except Exception:
        traceback.print_exc()
        shutil.copy(driver.FRAMEBUFFER, driver.DIRECTORY / "failed.xwd")
        os._exit(1)


bpy.app.timers.register(advance_steps, first_interval=2, persistent=True)
