"""The numbers that no other rule has taken. After these, no digit is left."""

import re
import unicodedata

from tts_engine.text.common.numerals import MINUS, NUMBER, START, TO
from tts_engine.text.english import say
from tts_engine.text.english.cues import CUES
from tts_engine.text.script import Match, Rules, before

RULES = Rules("[0-9¼-¾⅓-⅞]")

FRACTION = r"""(?: (?:(?P<units>[0-9]{1,3}) (?:[ ]|(?=[^/0-9])))?
    (?P<fraction> [¼-¾⅓-⅞] | (?<![0-9/])(?:1/2|[12]/3|[13]/4|[1357]/8|1/16|1/10+)(?![0-9/]) ) )"""

_PARTS = {"2": "half", "4": "quarter"}
_SCALES = {"k": "thousand", "K": "K", "M": "million", "bn": "billion"}
_DATED = re.compile(r"(?i)\b(?:on|by|until|till|due|from|since|before|after|dated?|\w+day,?) \Z")
_IN_YEAR = re.compile(r"(?i)\b(?:in|since|year|until|from|by|circa|born|died|early|late) \Z")
_PLURAL = re.compile(r" (?!(?:was|is|has|as|his|its|this|does)\b)(?:[a-z]+s|people|feet|men)\b")
_END = r"(?![0-9]|[.,][0-9])"


@RULES.on(
    rf"{START} (?P<number>[0-9]{{1,3}}(?:,[0-9]{{3}}){{1,3}}|[0-9]{{1,12}}) (?i:st|nd|rd|th)\b"
)
def _ordinal(match: Match) -> str:
    return say.ordinal(match["number"].replace(",", ""))


@RULES.on(rf"(?:(?<!\w)['’])? {START} (?P<decade>(?:[12][0-9])?[0-9]0|100) ['’]?s\b")
def _decade(match: Match) -> str:
    return re.sub(r"y\Z", "ie", say.year(match["decade"])).removeprefix("one ") + "s"


@RULES.on(rf"(?P<minus>{MINUS})? {START} {FRACTION}")
def _fraction(match: Match) -> str | None:
    if "/" in match["fraction"] and not match["units"] and before(match, _DATED):
        return None
    return "minus " * bool(match["minus"]) + fraction(match)


def fraction(match: Match) -> str:
    """What `FRACTION` matches."""
    top, bottom = re.split("[/⁄]", unicodedata.normalize("NFKC", match["fraction"]))
    part = _PARTS.get(bottom) or say.ordinal(bottom[:13]).removeprefix("one ")
    if not match["units"]:
        return f"{say.cardinal(top)} {part}" + "s" * (top != "1")
    if top == "1":
        return f"{say.cardinal(match['units'])} and {'an' if bottom == '8' else 'a'} {part}"
    return f"{say.cardinal(match['units'])} and {say.cardinal(top)} {part}s"


@RULES.on(r"(?<=\r) [0-9]{1,3} \) (?=[ ])")
def _list_item(match: Match) -> str:
    return f"{say.cardinal(match.group()[:-1])}."


@RULES.on(rf"{START} (?:1080|1440|2160) (?=[pi]\b)")
def _screen(match: Match) -> str:
    return say.year(match.group())


@RULES.on(rf"{START} (?:24/7|9/11|50/50) (?![0-9/])")
def _saying(match: Match) -> str:
    return " ".join(map(say.cardinal, match.group().split("/")))


@RULES.on(
    rf"{START} (?P<first>1[1-9][0-9]{{2}}|20[0-9]{{2}}) {TO} (?P<last>[0-9]{{4}}|[0-9]{{2}}) {_END}"
)
def _years(match: Match) -> str | None:
    first, last = match.group("first", "last")
    if _PLURAL.match(match.string, match.end()):
        return None
    return f"{say.year(first)} to {say.year(last) if len(last) == 4 else say.pair(last)}"


@RULES.on(
    rf"""(?P<minus>{MINUS})? {START} (?<![0-9][-–:]) (?P<first>{NUMBER}) (?:{TO}|:)
    (?P<last>{NUMBER}) (?![0-9]|[-–.,:][0-9]|[ ]?=)"""
)
def _range(match: Match) -> str:
    """Also a score or a ratio."""
    said = f"{say.number(match['first'])} to {say.number(match['last'])}"
    return "minus " * bool(match["minus"]) + said


@RULES.on(rf"{START} (?<![-−\#]) (?:1[1-9]|20)[0-9]{{2}} (?!\w|[.,][0-9])")
def _year(match: Match) -> str | None:
    if CUES.is_counted(match.string, match.end()):
        return None  # "nineteen ninety-nine dollars" is another price
    if before(match, _IN_YEAR):
        return say.year(match.group())
    is_count = match.group().endswith("00") and _PLURAL.match(match.string, match.end())
    is_year = int(match.group()) >= 1900 and not is_count and not CUES.is_total(match)
    return say.year(match.group()) if is_year else None


@RULES.on(
    rf"""(?P<minus>{MINUS})? (?P<number> (?:(?<![\w.])|(?=[0-9])) {NUMBER} )
    (?: [eE](?P<power>[-+]?[0-9]{{1,3}})\b | (?P<scale>[kKM]|bn)\b )?"""
)
def _number(match: Match) -> str:
    # With no unit, "1,2" may be two numbers.
    said = say.number(match["number"], comma="point" if match["scale"] else "comma")
    if power := match["power"]:
        said += (
            f" times ten to the {'minus ' * (power[0] == '-')}{say.cardinal(power.lstrip('+-'))}"
        )
    elif match["scale"]:
        said += f" {_SCALES[match['scale']]}"
    return "minus " * bool(match["minus"]) + said
