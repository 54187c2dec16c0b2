"""The requests that inspect or change a whole take."""

from dataclasses import dataclass, replace

from rigflow.denoising.analysis.diagnosis import describe_take
from rigflow.denoising.contact_detection import find_contacts
from rigflow.denoising.fault_detection import Fault, find_faults
from rigflow.denoising.fingers import find_finger_faults
from rigflow.denoising.quality import measure_quality, measure_result_quality
from rigflow.grounding.notices import describe_ground
from rigflow.jobs.clean import CleanOptions, clean_take
from rigflow.jobs.fix import fix_frames
from rigflow.jobs.inspect import inspect_take
from rigflow.jobs.lock import LockOptions, lock_take
from rigflow.models.context import Context
from rigflow.motion.contacts import mask_to_contacts
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig
from rigflow_protocol.contacts import pack

_MAX_FAULTS = 2000  # the largest are kept; more would not fit a header


@dataclass(frozen=True)
class _CleanRequest(CleanOptions):
    frame_range: tuple[float, float] | None = None  # the first and last frame's numbers, for the notes


@dataclass(frozen=True)
class _FixRequest:
    fingers: bool = True


def handle_inspect(fields: Fields, context: Context) -> Fields:
    inspection = inspect_take(Rig(fields, context).take, context)
    encoded = {"contacts": pack(inspection.contacts), "quality": vars(inspection.quality)}
    return vars(inspection) | _encode_faults(inspection.faults) | encoded


def handle_clean(fields: Fields, context: Context) -> Fields:
    rig, request = Rig(fields, context), parse_fields(_CleanRequest, fields, method="rigflow")
    rig.find_handles(with_unmapped=request.smooth_others, with_fingers=request.fingers)
    take = rig.take
    result, probabilities = clean_take(take, replace(request, bones=rig.selected), context.scale_progress(0, 0.95))
    cleaned, known = take.convert_to_body(result), None if probabilities.isnan().any() else probabilities
    planted = find_contacts(take, cleaned, context.scale_progress(0.95, 1), request.contacts, known)
    notes = describe_take(take, request.keep_steps, request.frame_range or ()) + describe_ground(take, cleaned)
    contacts = pack(mask_to_contacts(planted, take.calibration_frame_count))
    findings = {
        "notes": notes,
        "contacts": contacts,
        "quality": vars(measure_quality(take, cleaned)),
        "quality_after": vars(measure_result_quality(take, cleaned)),
    }
    return (
        rig.encode_result(result)
        | _encode_faults(find_faults(take, cleaned) + find_finger_faults(take, result))
        | findings
    )


def handle_lock(fields: Fields, context: Context) -> Fields:
    rig = Rig(fields, context)
    rig.find_handles()
    result, planted = lock_take(rig.take, parse_fields(LockOptions, fields), context)
    return rig.encode_result(result) | {"contacts": pack(mask_to_contacts(planted, rig.take.calibration_frame_count))}


def handle_fix(fields: Fields, context: Context) -> Fields:
    rig, request = Rig(fields, context), parse_fields(_FixRequest, fields)
    rig.find_handles(with_fingers=request.fingers)
    result, bad_poses = fix_frames(rig.take.original, rig.take.binding, rig.pins, context, request.fingers)
    faults = [Fault(pose.bone, "pose", pose.frame, pose.frame + 1, pose.degrees, "degrees") for pose in bad_poses]
    return rig.encode_result(result, separate=True) | _encode_faults(faults)


def _encode_faults(faults: list[Fault]) -> Fields:
    largest = sorted(faults, key=lambda fault: -fault.size)[:_MAX_FAULTS]
    return {"faults": [vars(fault) for fault in sorted(largest, key=lambda fault: fault.start)]}
