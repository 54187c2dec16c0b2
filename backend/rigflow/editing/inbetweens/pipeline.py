"""In-betweens on a rig: the generated body, then its flights, its steps, and its other constraints."""

from dataclasses import replace

import numpy as np

from rigflow.editing.inbetweens.constraints import satisfy_constraints
from rigflow.editing.inbetweens.generation import GapGenerator
from rigflow.editing.inbetweens.ground import find_ground
from rigflow.editing.inbetweens.pins import Pins, find_active_pins
from rigflow.editing.inbetweens.planning import Planner
from rigflow.editing.inbetweens.timeline import Timeline
from rigflow.geometry import so3
from rigflow.mapping.binding import Binding
from rigflow.mapping.rig_motion import RigMotion
from rigflow.models.context import Context
from rigflow.models.gap_encoding import FOOT_POINTS, POINTS
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.retargeting.character import prepare_character
from rigflow.retargeting.posed_body import make_posed_body

_REGENERATION_METRES = 0.15  # a gap whose feet are corrected by more gets a new body to match
_REST_SECONDS, _FLAT_METRES = 0.4, 0.012


def generate_inbetweens(
    clip: Clip, binding: Binding, timeline: Timeline, pins: Pins, variation: int, context: Context
) -> Clip:
    """Return `clip` with a new body on the frames that are not known in `timeline`, which hold an interpolation."""
    pose = RigMotion(clip, binding).pose
    ground = find_ground(pose, timeline)
    # A first or last key pose with both feet flat on the ground is at rest.
    is_flat = ground.measure_clearances(pose.world[1])[:, body.FEET].amax(1) < _FLAT_METRES
    before, after = (round(_REST_SECONDS * clip.fps) * (is_flat & timeline.is_isolated)[[0, -1]]).tolist()
    frames = np.arange(-before, len(clip) + after).clip(0, len(clip) - 1)
    ground = replace(ground, heights=ground.heights[frames], is_airborne=ground.is_airborne[frames])
    planner = Planner(clip[frames], binding, timeline.extend(before, after), ground, pins, variation)
    return _generate(planner, context)[before : before + len(clip)]


def _generate(planner: Planner, context: Context) -> Clip:
    timeline = planner.timeline
    generator = GapGenerator(planner.known, timeline, context.scale_progress(0, 0.4))
    plan = planner.make_plan(prediction := generator.generate(planner.variation))
    context.progress(0.5, "Planning steps")
    points = plan.pose.world[1][timeline.samples][:, POINTS]
    deviations = so3.length(points - prediction.states[:, : len(POINTS)])[:, : FOOT_POINTS.stop].amax(1)
    is_changed = planner.is_blocked_jump.clone()
    is_changed[timeline.samples] |= deviations > _REGENERATION_METRES
    if (is_changed := timeline.expand_to_gaps(is_changed & ~timeline.known)).any():
        prediction = generator.fit_body(prediction, points, is_changed[timeline.samples])
        plan = planner.make_plan(prediction, plan.in_stance)

    context.progress(0.7, "Resolving collisions")
    character = prepare_character(planner.clip, planner.binding, None)
    motion = character.make_motion(plan.motion.to_clip(plan.pose))
    posed = make_posed_body(character, motion)
    pins = find_active_pins(motion.pose, planner.pins, timeline, planner.ground)
    return motion.to_clip(satisfy_constraints(posed, pins, plan.in_stance, timeline, planner.ground))
