"""What names something and is to be written down: telephones, accounts, ids, spelled names."""

import re

from tts_engine.text.common.cues import Cue, Cues
from tts_engine.text.common.numerals import END, START, is_grouped
from tts_engine.text.common.speller import Speller, pause_after
from tts_engine.text.script import Match, Rules, before, last_stop

_LETTER = "[A-Za-zÀ-ÖØ-öø-ž]"
_CAPITAL = "[A-ZÀ-ÖØ-Þ]"
_ALONE = r"(?<![\w.-])(?<!\w['’])"
# Not signed, and not the end of another number.
_FIRST_DIGIT = r"(?<![\w.+/−–-])(?<![0-9][,:'’])"
_STATE = re.compile(r", [A-Z]{2} \Z")
_COMMA = re.compile(r"(?:,\s|\b[A-Z]{1,2}-)\Z")
_TOWN = re.compile(rf" {_CAPITAL}[^\W\d_]{{2}}")
_YEAR = re.compile("(?:1[1-9]|20)[0-9]{2}")
# Letters and digits in turn, or letters beside a long number. Not "COVID-19" or "MP3".
_ID = re.compile(r"[A-Z][0-9]+[A-Z]|[A-Z]-?[0-9]{3}|[0-9][A-Z]+[0-9]|[0-9]{3}-?[A-Z]{2}|[0-9]{5}")
_LOWER_CASE_ID = re.compile(
    r"(?i)[a-z][0-9]+[a-z]+[0-9]|[a-z][-_]?[0-9]{5}|x[0-9]{4}|[0-9][a-z]+[0-9]+[a-z]"
)
# A size, a duration, or a number with an ending or a word: "2x4", "1h30m", "21st", "6-digit".
_NO_ID = re.compile(
    r"[0-9]+(?:[xX][0-9]+)+[a-z]*|(?:[0-9]+(?:[dhms]|min))+[0-9]*|[0-9]+(?:-[0-9]+)?[a-z]+"
    r"|.*[0-9]-[A-Za-z][a-z]{2,}(?:-.*)?"
)


def unmistakable(speller: Speller) -> Rules:
    """These come first, since a part of one may look like a date or an amount."""
    rules = Rules(r"[0-9]|\b\w[-‑–., ]{1,3}\w\b")

    @rules.on(
        # An IBAN, a British or Canadian postcode, and an id with a prefix.
        r"\b[A-Z]{2}[0-9]{2} (?:[ ]?[A-Z0-9]{4}){2,7} (?:[ ]?[0-9][A-Z0-9]{0,2})? \b",
        r"\b(?: [A-Z]{1,2}[0-9][A-Z0-9]?[ ][0-9](?![AP]M)[A-Z]{2} "
        r"| [A-Z][0-9][A-Z][ ][0-9][A-Z][0-9] )\b",
        rf"{_ALONE} [A-Z]{{2,}}+ (?:-[0-9]++){{2,6}}+ {END}",
    )
    def account(match: Match) -> str:
        return speller.code(match.group()) + pause_after(match)

    @rules.on(
        rf"{START} (?P<host>(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}) (?::(?P<port>[0-9]+))? {END}"
    )
    def network_address(match: Match) -> str | None:
        parts = match["host"].split(".")
        if any(int(part) > 255 or part != str(int(part)) for part in parts):
            return None
        said = f" {speller.marks['.']} ".join(map(speller.digits, parts))
        return f"{said} port {speller.digits(match['port'])}" if match["port"] else said

    @rules.on(
        rf"{_ALONE} (?:{_CAPITAL}['’])? {_LETTER} (?:[-‑–]{_LETTER}){{2,}}+ (?![\w-])",
        rf"{_ALONE} (?!A-Z) {_CAPITAL} - {_CAPITAL} (?![\w-])",
        rf"{_ALONE} (?!U\.S\.A\b) {_CAPITAL} (?:\.[ ]?{_CAPITAL}\b){{2,}} \.?",
        rf"{_ALONE} {_CAPITAL} (?:(?:,?[ ]|[ ][-–][ ]){_CAPITAL}(?![\w'’-])){{2,}}",
        rf"{_ALONE} [a-z] (?:(?:[.,]?[ ]|\.)[a-z](?![\w'’-])){{3,}}",
    )
    def spelled(match: Match) -> str:
        letters = map(speller.letter, filter(str.isalpha, match.group()))
        return ", ".join(letters) + (last_stop(match) or pause_after(match))

    return rules


def by_context(speller: Speller, cues: Cues, postcode: str = "(?!)") -> Rules:
    """These come after dates, times and money, and before other numbers."""
    rules = Rules(r"[0-9]|[A-Z]{3}")

    @rules.on(rf"{START} {postcode} \b")
    def local_postcode(match: Match) -> str | None:
        if cues.is_counted(match.string, match.start() + len(match.group().split()[0])):
            return None
        return speller.code(match.group()) + pause_after(match)

    @rules.on(
        rf"""{_ALONE} (?!{cues.codes}\b) [A-Z0-9]{{1,10}}+
        (?:[ -](?![0-9]++{cues.counted})[A-Z0-9]{{1,10}}+){{1,7}} (?<![ ][AEIOUY]) (?!-\w) {END}"""
    )
    def id_in_groups(match: Match) -> str | None:
        written = match.group()
        if not _is_mixed(written) or _is_measure(match, cues) or cues.of(match) < Cue.STRONG:
            return None
        return speller.code(written) + pause_after(match)

    @rules.on(
        rf"{START} [A-Z0-9]++ (?:[-/_][A-Z0-9]++)*+ (?!-\w) {END}",
        rf"{START} (?=[A-Za-z_-]*+[0-9]) [A-Za-z0-9]++ (?:[-_][A-Za-z0-9]++)*+ {END}",
    )
    def id_(match: Match) -> str | None:
        written = match.group()
        if len(written) < 4 or not _is_mixed(written) or _NO_ID.fullmatch(written):
            return None
        if written.isupper():
            looks_like_one = len(written) >= 5 and _ID.search(written)
        else:
            looks_like_one = len(written) >= 5 and _LOWER_CASE_ID.search(written)
        if _is_measure(match, cues) or not (looks_like_one or cues.of(match) is Cue.STRONG):
            return None
        return speller.code(written) + pause_after(match)

    @rules.on(rf"{_ALONE} (?!{cues.codes}\b) [A-Z]{{3,12}}+ (?:-[A-Z]{{2,12}}+)*+ (?![\w'’-])")
    def letters(match: Match) -> str | None:
        # Not the "SMS" of "code SMS", or a word of a sentence in capitals.
        ends_clause = not re.match(r" \w", match.string[match.end() :])
        is_shouted = before(match, re.compile(r"[A-Z]{4}[A-Z ]* \Z"))
        if is_shouted or not (ends_clause or len(match.group()) >= 5):
            return None
        if cues.of(match) < Cue.STRONG:
            return None
        return speller.code(match.group()) + pause_after(match)

    @rules.on(
        rf"""{_FIRST_DIGIT} (?:\+?[0-9]++|\(\+?[0-9]{{1,5}}\)) (?:
          [ .-]?\([0-9]{{1,5}}\) | (?<=\))[0-9]++ | [./‑–-][0-9]++
        | [ ](?:/[ ])?[0-9]++(?!{cues.counted}|/7\b)
        ){{1,15}}+ {END}""",
        rf"{_FIRST_DIGIT} \+[0-9]{{8,}}+ {END}",
    )
    def digits_in_groups(match: Match) -> str | None:
        if cues.is_counted(match.string, match.end()) or not _is_code_in_groups(match, cues):
            return None
        written = match.group()
        # In a telephone number, a slash only marks the area code.
        return speller.code(written.replace("/", " ") if written[0] in "0+(" else written)

    @rules.on(
        rf"""{_FIRST_DIGIT} (?!(?<=[0-9][ ])[0-9]{{3}}\b) [0-9]{{3,}}+
        (?![-–][0-9]|[ '’][0-9]{{3}}\b) {END}"""
    )
    def digits(match: Match) -> str | None:
        if cues.is_counted(match.string, match.end()) or not _is_code(match, cues):
            return None
        return speller.code(match.group())

    return rules


def _is_mixed(written: str) -> bool:
    return any(map(str.isdigit, written)) and any(map(str.isalpha, written))


def _is_measure(match: Match, cues: Cues) -> bool:
    """As "128GB" is. With more digits, a last letter is more likely a check letter."""
    amount = re.match(r"[0-9]{1,5}(?:-[0-9]{1,5})?(?![0-9])", match.group())
    return bool(amount and cues.is_counted(match.string, match.start() + amount.end()))


def _is_code(match: Match, cues: Cues) -> bool:
    written = match.group()
    cue = cues.of(match)
    if cue is Cue.STRONG or written[0] == "0":
        return True
    if cue is Cue.WEAK:
        return not (cues.has_plural(match) and (len(written) == 3 or written.endswith("0")))
    if cues.is_total(match):
        return False
    if _TOWN.match(match.string, match.end()) and before(match, _COMMA):
        return len(written) >= 5 or (len(written) == 4 and not re.match("19|20|.000", written))
    if len(written) == 5 and before(match, _STATE):
        return True
    # Someone who meant so large and exact a quantity would have grouped its digits.
    is_round = written.endswith("00" if len(written) < 7 else "000")
    return len(written) >= 5 and not is_round and not (cues.has_plural(match) and len(written) < 7)


def _is_code_in_groups(match: Match, cues: Cues) -> bool:
    written = match.group()
    groups = re.findall("[0-9]+", written)
    count = sum(map(len, groups))
    if written[0] == "+" and count >= 8 and (len(groups) > 2 or "." not in written):
        return True
    # One dot is a decimal point, and so are those of "10.50-12.75".
    if "." in written and not re.fullmatch(
        r"(?:1\.)?[0-9]{2,}(?:\.[0-9]{2,}){2,}(?:/[0-9]{4})?(?:-[0-9]{1,2})?|\(.*", written
    ):
        return False
    if count < 3 or re.match(" [0-9]{3}\\b", match.string[match.end() :]):
        return False
    cue = cues.of(match)
    if "–" in written and len(groups) == 2 and not _is_range(*groups) and count >= 7:
        return True
    if cue is Cue.STRONG and "–" not in written:
        return True
    ends = re.split("[-–]", written)
    if all(is_grouped(end) or end.isdigit() for end in ends) and len(ends) <= 2:
        if len(ends) == 1:
            # "612 345 678" is a telephone number in Spain and Portugal.
            may_be_dialled = cue or (count == 9 and " " in written and not cues.has_plural(match))
            return bool(may_be_dialled) and not written.endswith("000") and not cues.is_total(match)
        if len(groups) > 2 or "–" in written or cues.has_plural(match):
            return len(groups) > 2 and not all(map(is_grouped, ends)) and len(ends[1]) == 4
        return count >= (5 if cue else 7) and (cue is Cue.WEAK or not _is_range(*groups))
    if written[0] in "0(":
        return count >= 6 and (len(groups) > 2 or len(groups[0]) > 1 + (written[0] == "("))
    if len(groups) == 2:
        is_plain = written.endswith("00") or _YEAR.fullmatch(groups[0]) or cues.has_plural(match)
        is_dialled = " " in written and count >= 7 and len(groups[1]) >= 4 and not is_plain
        return is_dialled or (cue is Cue.WEAK and count >= 5)
    return count >= 7 or (count >= 4 and written.count("-") == len(groups) - 1)


def _is_range(first: str, last: str) -> bool:
    if "0" in (first[0], last[0]) and first != "0":
        return False
    are_round = first.endswith("0") and last.endswith("00")
    are_near = len(first) == len(last) and first[0] == last[0]
    are_years = bool(_YEAR.fullmatch(first) and _YEAR.fullmatch(last))
    is_ascending = (len(first), first) < (len(last), last)
    return is_ascending and (len(first) < 3 or are_round or are_near or are_years)
