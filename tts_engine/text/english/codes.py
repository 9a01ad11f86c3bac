"""Numbers that name something: telephones, accounts, versions, machines."""

from tts_engine.text.common import codes
from tts_engine.text.common.numerals import END, START, is_grouped
from tts_engine.text.english import say
from tts_engine.text.english.cues import CUES
from tts_engine.text.script import Match, Rules

UNMISTAKABLE = codes.unmistakable(say.SPELLER)
BY_CONTEXT = codes.by_context(say.SPELLER, CUES)
VERSIONS = Rules(r"[0-9]\.[0-9]|[vV][0-9]")


@VERSIONS.on(
    rf"""{START} (?: (?P<v>[vV])[0-9]{{1,4}}(?:\.[0-9]{{1,5}})*
    | [0-9]{{1,4}}(?:\.[0-9]{{1,5}}){{2,}}
    | (?i:(?<=version[ ])|(?<=python[ ]))[0-9]{{1,2}}\.[1-9][0-9] ) (?!-[0-9]{{2}}\b) {END}"""
)
def _version(match: Match) -> str | None:
    written = match.group()
    parts = written.lstrip("vV").split(".")
    if match["v"] == "V" and len(parts) == 1:
        return None  # an engine, perhaps
    may_be_dialled = sum(map(len, parts)) >= 9 and min(map(len, parts[1:])) >= 2
    if not match["v"] and (is_grouped(written) or may_be_dialled):
        return None
    return "version " * bool(match["v"]) + " point ".join(map(say.number, parts))
