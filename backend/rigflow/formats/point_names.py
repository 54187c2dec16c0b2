"""Matching of a file's point names or columns to the points of a skeleton template."""

import re
from collections import Counter

from rigflow.errors import RigFlowError
from rigflow.formats import amass
from rigflow.formats.layouts import LAYOUTS
from rigflow.mapping.bone_names import parse_bone_name
from rigflow.motion import body
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import JOINTED, SkeletonTemplate

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SIDES = {"l": "Left", "left": "Left", "r": "Right", "right": "Right"}
_JOINED_SIDES = [re.compile(pattern) for pattern in ("(.*)(left|right)(.*)", "()([lr])(.+)", "(.+)([lr])()")]
_TRUNK = ("Pelvis", "Thorax", "Neck", "-")
_BONE_ROLES = (  # of each limb, from its end
    {"Wrist": "hand", "Elbow": "forearm", "Shoulder": "upper arm"},
    {"Ankle": "foot", "Knee": "shin", "Hip": "thigh"},
)
_HUMAN_ALIASES = {
    "Pelvis": "pelvis hip hips midhip chip root",
    "Spine": "spine torso",
    "Thorax": "thorax chest",
    "Neck": "neck upperneck",
    "Head": "head headtop tophead forehead",
    "Shoulder": "shoulder sjc",
    "Elbow": "elbow ejc",
    "Wrist": "wrist wjc",
    "Knuckles": "knuckles index pinky",
    "Hip": "hip hjc",
    "Knee": "knee kjc",
    "Ankle": "ankle ajc",
    "Heel": "heel hee",
    "Toe": "toe bigtoe smalltoe footindex",
}
_QUADRUPED_ALIASES = {
    "TailBase": "tailbase rootoftail tailroot tailstart tailset",
    "TailMiddle": "tailmiddle tailmid midtail",
    "TailEnd": "tailend tailtip",
    "Neck": "neck neckbase withers",
    "Nose": "nose snout",
    "Mouth": "mouth chin lowerjaw",
    "Ear": "ear earbase",
    "MouthCorner": "mouthcorner mouthend",
    "FrontThigh": "frontthigh frontthai elbow frontelbow",
    "FrontKnee": "frontknee wrist carpus",
    "FrontPaw": "frontpaw forepaw fronthoof frontfoot",
    "BackThigh": "backthigh backthai hindthigh stifle knee",
    "BackKnee": "backknee hindknee hock ankle",
    "BackPaw": "backpaw hindpaw backhoof hindhoof backfoot hindfoot",
}


def match_point_names(template: SkeletonTemplate, names: list[str]) -> list[str]:
    """Return the template's name for each of `names`, or "-". Any case and order match: left_wrist, LWrist, wrist.L."""
    matches = _match_spellings(template, names)
    if template is QUADRUPED:
        return matches
    if template is JOINTED and not {*template.core} <= {*matches}:
        return _match_bone_roles(names, matches)
    return _resolve_trunk(names, matches)


def _match_spellings(template: SkeletonTemplate, names: list[str]) -> list[str]:
    readings = [_list_readings(name) for name in names]
    present = {reading for name_readings in readings for reading in name_readings}
    if template is QUADRUPED and ("", "rootoftail") in present and len(names) == 17:
        return get_layout(template, "ap-10k", 17)  # it calls the elbow a shoulder, and the stifle a hip
    if template is not QUADRUPED and (
        ("Left", "forearm") in present or {("Left", "collar"), ("", "spine3")} <= present
    ):
        joints = body.NAMES if ("Left", "forearm") in present else amass.NAMES  # a skeleton's joints
        known = {
            _list_readings(joint)[0]: name for joint, name in zip(joints, match_joint_names(template), strict=True)
        }
    else:
        known = {_list_readings(name)[0]: name for name in template.names} | {
            (side, alias): side + part
            for part, aliases in (_QUADRUPED_ALIASES if template is QUADRUPED else _HUMAN_ALIASES).items()
            for alias in aliases.split()
            for side in ("", *body.SIDES)
            if side + part in template.names
        }
    return [next((known[reading] for reading in name_readings if reading in known), "-") for name_readings in readings]


def _resolve_trunk(names: list[str], matches: list[str]) -> list[str]:
    """Give a detector's neck and pelvis the meaning that they have in its layout. Most put the neck at the thorax."""
    if "Nose" not in matches or "Thorax" in matches or [("", "neck")] not in (_list_readings(n)[:1] for n in names):
        return matches
    limb_counts, points = Counter(name for name in matches if name not in _TRUNK), ["Pelvis", "Thorax"]
    for layout in LAYOUTS:
        if len(layout.points) == len(names) and Counter(n for n in layout.points if n not in _TRUNK) == limb_counts:
            points = layout.points
    renamed = {"Pelvis": ("Pelvis",), "Neck": ("Neck", "Thorax")}
    return [next((n for n in renamed[name] if n in points), "-") if name in renamed else name for name in matches]


def _match_bone_roles(names: list[str], fallback: list[str]) -> list[str]:
    """Return the limb joints of a rig's bones, which are listed parents first, or `fallback` if one is absent."""
    hints, matches = [parse_bone_name(name) for name in names], ["-"] * len(names)
    stems = [re.sub(r"[\W\d]", "", name) for name in names]  # equal for the segments of one bone
    for side, sign in zip(body.SIDES, (1, -1), strict=True):
        for roles in _BONE_ROLES:
            candidates = [index for index, hint in enumerate(hints) if hint.side == sign and not hint.helper]
            for depth, (point, role) in enumerate(roles.items()):
                if not (indices := [index for index in candidates if role in hints[index].roles]):
                    return fallback
                # A clavicle may be called a shoulder, and a thigh a leg.
                index = stems.index(stems[indices[-1 if depth else 0]])
                matches[index], candidates = side + point, [other for other in candidates if other < index]
    return matches


def match_joint_names(template: SkeletonTemplate) -> list[str]:
    """Return the name of the point at each of the body's joints, or "-"."""
    point_by_joint = {point.joint: point.name for point in reversed(template.points) if not point.offset_std}
    return [point_by_joint.get(joint, "-") for joint in body.NAMES]


def get_layout(template: SkeletonTemplate, layout: str, point_count: int) -> list[str]:
    """Return the point names of `layout`: a known layout's name, or `point_count` comma-separated names."""
    known = {candidate.name: candidate.points for candidate in LAYOUTS if candidate.template.joints == template.joints}
    if "," in layout:
        given = [name.strip() for name in layout.split(",")]
        names = _match_spellings(template, given)
        if unknown := [given_name for given_name, name in zip(given, names, strict=True) if name == "-" != given_name]:
            raise RigFlowError(f"there is no point called {unknown[0]!r}; {describe_layouts(template)}")
        names = names if template is QUADRUPED else _resolve_trunk(given, names)
    elif not (names := known.get(layout.lower().replace("_", "-"), [])):
        raise RigFlowError(f"there is no layout called {layout!r}; {describe_layouts(template)}")
    if len(names) != point_count:
        raise RigFlowError(
            f"it has {point_count} points, and the layout has {len(names)}; {describe_layouts(template)}"
        )
    return names


def describe_layouts(template: SkeletonTemplate) -> str:
    known = ", ".join(
        f"{candidate.name} ({len(candidate.points)})"
        for candidate in LAYOUTS
        if candidate.template.joints == template.joints
    )
    names = ", ".join(name for name in template.names if not name.endswith("Joint") and "Right" not in name)
    return (
        f"give as the layout one of {known}, or a name for each point in order, with commas between and a dash "
        f"for one to skip, from {names} and their right counterparts"
    )


def _list_readings(name: str) -> list[tuple[str, str]]:
    """Return the ways to split `name` into a side and a remainder in lower case: by its words, then within them."""
    words = [word.lower() for word in _WORD.findall(name.rsplit(":", 1)[-1])]
    side, joined = next((_SIDES[word] for word in words if word in _SIDES), ""), "".join(words)
    matches = filter(None, (pattern.fullmatch(joined) for pattern in _JOINED_SIDES))
    return [(side, "".join(w for w in words if w not in _SIDES)), *((_SIDES[m[2]], m[1] + m[3]) for m in matches)]
