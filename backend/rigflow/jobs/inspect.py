"""Inspect: analyse a clip without changing it."""

from dataclasses import dataclass
from operator import attrgetter

from rigflow.denoising.analysis.diagnosis import describe_take
from rigflow.denoising.analysis.noise import measure_noise
from rigflow.denoising.contact_detection import find_contacts
from rigflow.denoising.fault_detection import Fault, find_all_faults
from rigflow.denoising.fingers import find_finger_faults
from rigflow.denoising.quality import Quality, measure_quality, measure_result_quality
from rigflow.grounding.notices import describe_ground
from rigflow.jobs.clean import MIN_FPS, CleanOptions, clean_take
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import Take, prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.contacts import mask_to_contacts
from rigflow_protocol.contacts import Contact

_UNITS = {"metres": 1, "decimetres": 0.1, "inches": 0.0254, "centimetres": 0.01, "millimetres": 0.001}


@dataclass(frozen=True)
class Inspection:
    frames: int
    fps: float
    units: str  # what would make the body an adult's size; "unknown" if no usual unit does
    leg_length: float  # thigh plus shin, in the clip's units
    up_axis: str
    calibration_frames: int  # a T-pose at the start, which is left alone
    bone_map: BoneMap
    doubts: dict[str, str]  # for a joint, another bone that fits about as well
    faults: list[Fault]
    contacts: list[Contact]
    notes: list[str]  # what is decided for the whole take, such as its true rate or a cut
    noise: dict[str, float]  # for each mapped bone, the white noise on its rotation, in degrees about each axis
    quality: Quality  # its `correction` is 0 for a take that cannot be cleaned


def inspect(
    clip: Clip, *, bone_map: BoneMap | None = None, weights: Weights = None, device: str | None = None
) -> Inspection:
    """The bone map, rate, units and up axis, the quality, the faults and the contacts."""
    return inspect_clip(clip, bone_map=bone_map, weights=weights, device=device)[0]


@fall_back_to_cpu
def inspect_clip(
    clip: Clip, *, bone_map: BoneMap | None, weights: Weights, device: str | None
) -> tuple[Inspection, Clip | None]:
    """Return the inspection and the cleaned clip, which is None if `clip` cannot be cleaned."""
    take, context = prepare_take(clip, bone_map), Context(device, weight_paths={MotionPrior: weights})
    result = _clean_if_possible(take, context)
    return _describe_take(take, result, context), result


def inspect_take(take: Take, context: Context) -> Inspection:
    return _describe_take(take, _clean_if_possible(take, context), context)


def compare_quality(before: Clip, after: Clip, bone_map: BoneMap | None) -> tuple[Quality, Quality]:
    """Return the quality of a clip and of its cleaned version. No network runs."""
    take = prepare_take(before, bone_map)
    cleaned = take.convert_to_body(after)
    return measure_quality(take, cleaned), measure_result_quality(take, cleaned)


def _clean_if_possible(take: Take, context: Context) -> Clip | None:
    if take.is_animated and not take.binding.ambiguous_bones and take.gap_filled_clip.fps >= MIN_FPS:
        return clean_take(take, CleanOptions(), context.scale_progress(0, 0.9))[0]
    return None


def _describe_take(take: Take, result: Clip | None, context: Context) -> Inspection:
    binding, metres, fps = take.binding, take.binding.calibration.metres, take.gap_filled_clip.fps
    units = next((name for name, size in _UNITS.items() if 0.7 < metres / size < 1.45), "unknown")
    cleaned = take.convert_to_body(result) if result else take.motion
    faults, contacts, notes, noise = [], [], [], {}
    if result:
        faults = sorted(find_all_faults(take, cleaned) + find_finger_faults(take, result), key=attrgetter("start"))
        notes = describe_take(take) + describe_ground(take, cleaned)
        planted = find_contacts(take, cleaned, context.scale_progress(0.9, 1))
        contacts = mask_to_contacts(planted, take.calibration_frame_count)
        levels = measure_noise(take.motion, fps).mean(0).rad2deg().tolist()
        noise = {
            bone: round(levels[body.NAMES.index(name)], 2)
            for name, bone in binding.bone_map.items()
            if bone and name in body.NAMES
        }
    elif fps < MIN_FPS:
        notes = [f"Faults are not looked for under {MIN_FPS} fps"]
    elif take.is_animated:
        notes = ["Faults are not looked for until the bone map is confirmed"]
    return Inspection(
        frames=len(take.gap_filled_clip),
        fps=round(take.gap_filled_clip.fps, 3),
        units=units,
        leg_length=body.LEG_METRES / metres,
        up_axis=binding.calibration.up_axis,
        calibration_frames=take.calibration_frame_count,
        bone_map=binding.full_bone_map,
        doubts=binding.ambiguous_bones,
        faults=faults,
        contacts=contacts,
        notes=notes,
        noise=noise,
        quality=measure_quality(take, cleaned),
    )
