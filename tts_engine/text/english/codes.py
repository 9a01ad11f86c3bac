"""Numbers that name something: telephones, accounts, versions, machines."""

import re

from tts_engine.text.english import say
from tts_engine.text.english.say import START
from tts_engine.text.script import Match, Rules

RULES = Rules(r"[0-9]\W?[0-9]|[A-Za-z] ?[0-9]|[0-9][A-Z]")

_END = r"(?![\w%]|[.,][0-9])"
_DIALLED = re.compile(r"(?i)\b(?:call|dial|phone|tel|fax|text|number|reach)\b[^0-9]{0,15}\Z")
_CALL = re.compile(r"(?i)\bcall(?:ed|ing)? \Z")
_NAMED = re.compile(
    r"""(?ix) \b
    (?: code|pin|otp|passcode|password|id|zip|postcode|cvv|ext|extension|flight|room|suite|dial
      | reference|confirmation|ending(?:[ ](?:in|with))?
      | (?:account|order|ticket|tracking|booking|card|case|serial|policy|phone|invoice)
        (?:[ ](?:number|no\.)|(?=[ ]\#)) )
    (?:[ ](?:number|is|was)){0,2} [.:]? [ ] \#? \Z
    """
)
# "Order 500 bolts" is a quantity, so after these a number must be long.
_RECORD = re.compile(r"(?i)\b(?:order|account|ticket|invoice|case) \Z")
_STATE = re.compile(r", [A-Z]{2} \Z")


@RULES.on(rf"{START} (?:[0-9]{{1,3}}\.){{3}} [0-9]{{1,3}} (?::[0-9]{{2,5}})? {_END}")
def _network_address(match: Match) -> str:
    host, _, port = match.group().partition(":")
    return " dot ".join(map(say.digits, host.split("."))) + f" port {say.digits(port)}" * bool(port)


@RULES.on(
    rf"""(?<![\w.+-]) (?:
      \+[0-9]{{1,3}} (?:[ .-]?\(?[0-9]{{1,5}}\)?){{2,5}}+
    | (?:1[ .-])? (?:\([0-9]{{3}}\)[ ]?|[0-9]{{3}}[ .-]) [0-9]{{3}}[ .-][0-9]{{4}}
    | \(?0[0-9]{{1,4}}\)? (?:[ -][0-9]{{2,8}}){{1,4}}
    | [0-9]{{4}} (?:[ -][0-9]{{4}}){{3}}
    | [0-9]{{1,6}} (?:-[0-9]{{2,6}}){{2,6}}
    | (?P<local>[0-9]{{3}}-[0-9]{{4}}) | [0-9]{{5}}-[0-9]{{4}}
    ) {_END}"""
)
def _telephone(match: Match) -> str | None:
    written = match.group()
    is_round = match["local"] and written.endswith("00") and written[2] == "0"  # as in 500-1000
    if sum(map(str.isdigit, written)) < 7 or (is_round and not say.before(match, _DIALLED)):
        return None
    return "plus " * (written[0] == "+") + ", ".join(map(say.digits, re.findall("[0-9]+", written)))


@RULES.on(
    rf"""{START} (?: (?P<v>[vV])[0-9]{{1,4}}(?:\.[0-9]{{1,4}})*
    | [0-9]{{1,4}}(?:\.[0-9]{{1,4}}){{2,}}
    | (?i:(?<=version[ ])|(?<=python[ ]))[0-9]{{1,2}}\.[1-9][0-9] ) {_END}"""
)
def _version(match: Match) -> str | None:
    written = match.group()
    if match["v"] == "V" and "." not in written:
        return None  # an engine, perhaps
    said = " point ".join(map(say.number, written.lstrip("vV").split(".")))
    return "version " * bool(match["v"]) + said


@RULES.on(rf"{START} (?P<code>[0-9]{{3,}}) (?:[ -](?P<rest>[0-9]{{3,}}))? {_END}")
def _named_number(match: Match) -> str | None:
    code = match["code"]
    is_emergency = code in ("911", "999", "112") and say.before(match, _CALL)
    is_zip = len(code) == 5 and say.before(match, _STATE)
    is_record = len(code) >= 5 and say.before(match, _RECORD)
    if is_emergency or is_zip or is_record or say.before(match, _NAMED):
        return ", ".join(say.digits(part) for part in match.groups() if part)
    return None


@RULES.on(rf"{START} (?=[A-Z0-9-]{{5}}) [A-Z0-9]++ (?:-[A-Z0-9]++)* {_END}")
def _booking_code(match: Match) -> str | None:
    """Letters and digits in turn, or letters before a long number. Not "COVID-19" or "128GB"."""
    written = match.group()
    if not re.search(r"[A-Z][0-9]+[A-Z]|[A-Z]-?[0-9]{3}|[0-9][A-Z]+[0-9]", written):
        return None
    return ", ".join(map(_spell, written.split("-")))


def _spell(group: str) -> str:
    parts = re.findall("[A-Z]{4,}|.", group)  # a long run of letters is likely a word
    said = " ".join(say.digits(part) or part for part in parts)
    return re.sub(r"\bA ", "A-", said)  # alone, it is taken for the article
