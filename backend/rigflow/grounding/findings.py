"""What Ground found, what it assumed where a take is ambiguous, and the other interpretation."""

from dataclasses import dataclass, fields

from rigflow.errors import RigFlowError
from rigflow_protocol.ground import GROUND_NOTICE

CHOICES = ("auto", "fix", "keep")
_MIN_REPORTED_HEIGHT, _MIN_NOTICED_HEIGHT = 0.02, 0.07  # metres; without a mesh, the soles are only known to a few cm
_MIN_DOUBTFUL_DEGREES = 3


@dataclass(frozen=True)
class Choices:
    """Each is one of CHOICES: "auto" follows the evidence, and the others override it."""

    tilt: str = "auto"
    drift: str = "auto"  # of the height
    path: str = "auto"

    def __post_init__(self) -> None:
        for field in fields(Choices):
            if (value := getattr(self, field.name)) not in CHOICES:
                raise RigFlowError(f"{field.name} is {value!r}; use one of {', '.join(CHOICES)}")


@dataclass(frozen=True)
class Findings:
    """What the take had, whether or not it is changed. Lengths are canonical metres."""

    height: float = 0.0  # of its floor
    tilt_degrees: float = 0.0
    doubtful_tilt_degrees: float = 0.0  # the estimate, even if it is not significant
    is_ramp: bool = False
    drift: float = 0.0
    is_uneven: bool = False
    is_pinned: bool = False
    is_height_pinned: bool = False
    is_sliding: bool = False
    path_error: float = 0.0  # the length of the path's correction


@dataclass(frozen=True)
class Note:
    text: str
    option: str = ""  # the field of `Choices` that selects the other interpretation, if there is one
    choice: str = ""
    alternative: str = ""  # that interpretation, as a noun phrase


def describe_alignment(findings: Findings, choices: Choices) -> list[Note]:
    """Return a note for each thing that Ground changed or chose to keep."""
    notes = []

    def add_note(option: str, is_fault: bool, subject: str, fixed: tuple[str, str], kept: tuple[str, str]) -> None:
        """`fixed` and `kept` are each an interpretation and its outcome."""
        is_fixed = getattr(choices, option) == "fix" or (getattr(choices, option) == "auto" and is_fault)
        (assumed, outcome), other = (fixed, kept[0]) if is_fixed else (kept, fixed[0])
        notes.append(Note(f"{subject}. Assumed {assumed}: {outcome}", option, "keep" if is_fixed else "fix", other))

    if abs(findings.height) > _MIN_REPORTED_HEIGHT:
        notes.append(Note(f"The take stood {_describe_height(findings.height)}"))
    tilted, drifting = ("a tilted capture", "it is levelled"), ("drift", "it is removed")
    if findings.tilt_degrees:
        subject = f"The floor slopes by {findings.tilt_degrees:.1f} degrees"
        add_note("tilt", not findings.is_ramp, subject, tilted, ("a ramp", "the slope is kept"))
    elif findings.doubtful_tilt_degrees > _MIN_DOUBTFUL_DEGREES:
        subject = f"The body leans by about {findings.doubtful_tilt_degrees:.0f} degrees"
        add_note("tilt", False, subject, tilted, ("its own posture", "the lean is kept"))
    if findings.is_height_pinned:
        subject, rebuilt = "The hips' height is constant", ("a body on the floor", "the height is rebuilt")
        add_note("drift", True, subject, rebuilt, ("a suspended body", "the height is kept"))
    elif findings.drift:
        kept = "uneven ground" if findings.is_uneven else "a moving floor", "it is kept"
        add_note(
            "drift",
            not findings.is_uneven,
            f"The floor's height varies by {_format_length(findings.drift)}",
            drifting,
            kept,
        )
    if findings.is_pinned or findings.is_sliding or choices.path == "fix":
        subject = f"The planted feet slide by {_format_length(findings.path_error)}"
        fault, intent = ("pinned hips", "a treadmill") if findings.is_pinned else ("a wrong root path", "skating")
        add_note("path", True, subject, (fault, "the path is rebuilt from the feet"), (intent, "the path is kept"))
    return notes


def describe_faults(findings: Findings) -> list[str]:
    """Return one sentence on what Ground would fix, or none."""
    faults = [
        text
        for is_present, text in (
            (
                abs(findings.height) > _MIN_NOTICED_HEIGHT,
                f"is {'floating' if findings.height > 0 else 'sunk'} by {_format_length(abs(findings.height))}",
            ),
            (findings.tilt_degrees and not findings.is_ramp, f"is tilted by {findings.tilt_degrees:.1f} degrees"),
            (findings.drift and not findings.is_uneven, f"drifts in height by {_format_length(findings.drift)}"),
            (findings.is_pinned or findings.is_height_pinned, "has pinned hips"),
            (findings.is_sliding, "has a root path that disagrees with its feet"),
        )
        if is_present
    ]
    return [f"The take {' and '.join(faults)}; {GROUND_NOTICE}"] if faults else []


def _describe_height(metres: float) -> str:
    return f"{_format_length(abs(metres))} {'above' if metres > 0 else 'below'} the floor"


def _format_length(metres: float) -> str:
    return f"{100 * metres:.0f} cm" if metres < 1 else f"{metres:.1f} m"
