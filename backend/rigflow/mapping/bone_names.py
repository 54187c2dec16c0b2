"""Hints from bone names. One name means different bones on different rigs, so geometry takes precedence."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

_ROLES = {
    "clavicle": r"clavicle|collar|shoulder|肩",
    "upper arm": r"up(per)?arm|(?<!fore)(?<!lower)(?<!low)arm(?!ature)|shoulder|shldr|humerus|腕",
    "forearm": r"forearm|low(er)?arm|elbow|radius|ひじ",
    "hand": r"hand|wrist|手首",
    "thigh": r"thigh|(?<!lower)(?<!low)leg|hip(?!s|joint)|femur|足(?![首先])",
    "shin": r"shin|calf|knee|tibia|(?<!up)(?<!upper)leg|ひざ",
    "foot": r"foot|ankle|足首",
    "toe": r"toe|ball|foot|つま先|足先",
    "neck": r"neck|(?<![手足])首",
    "head": r"(?<!fore)head|face$|頭",
}
_HELPER_WORDS = {"twist", "roll", "share", "helper", "ik", "pole", "target", "end", "nub", "top", "tip", "heel", "mch"}
_FINGERS = r"thumb|index|middle|ring|pinky|little|finger"
_DIGITS = {
    0: r"thumb|親指|拇指",
    1: r"index|pointer|fore ?finger|人差?し?指|食指",
    3: r"(\b[lr]?|hand|finger)ring|薬指|无名指",
    4: r"pink(y|ie)|little|small|小指",
    2: r"\bmid(finger)?\b|middle|中指",  # last, as it also names a phalanx
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]")
_ACCLAIM_SIDE = re.compile(r"([lr])(?:clavicle|humerus|radius|wrist|hand|hip|femur|tibia|foot|toe)")


@dataclass(frozen=True)
class NameHint:
    roles: frozenset[str]
    side: int  # 1 left, -1 right, 0 unspecified
    helper: bool
    digit: int  # from 0 for the thumb to 4, or -1
    text: str  # the name's words in lower case, without a namespace


@lru_cache(maxsize=4096)
def parse_bone_name(name: str) -> NameHint:
    words = [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", name).rsplit(":", 1)[-1])]
    joined = "".join(words)
    if acclaim := _ACCLAIM_SIDE.match(joined):
        words.append(acclaim[1])
    side = bool({"l", "left", "左"} & {*words} or "left" in joined) - bool(
        {"r", "right", "右"} & {*words} or "right" in joined
    )
    roles = [] if re.search(_FINGERS, joined) else [role for role, stems in _ROLES.items() if re.search(stems, joined)]
    text = (" " if joined.isascii() else "").join(words)
    digit = next((digit for digit, pattern in _DIGITS.items() if re.search(pattern, text)), -1)
    return NameHint(frozenset(roles), side, bool(_HELPER_WORDS & {*words}) or "捩" in words, digit, text)
