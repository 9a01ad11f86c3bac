"""Web addresses, e-mail addresses and file names."""

import re

from tts_engine.text.english import say
from tts_engine.text.script import Match, Rules

RULES = Rules(r"\.[a-z]{2}|://|[0-9A-Za-z]@")

_HOST = r"[^\W_][\w-]*+(?:\.[^\W_][\w-]*+)"
_PATH = r"(?::[0-9]{2,5})? (?:/[\w.~%+@:=/-]*)? (?:[?\#][\w.~%+=&/:\#-]+)? (?<![.:])"
_PARTS = re.compile(r"[^\W\d_]+|\d+|.")
_SIGNS = {".": "dot", "/": "slash", "@": "at", "-": "dash", "_": "underscore", "+": "plus"}
_SIGNS |= {":": "colon", "~": "tilde", "%": "percent", "=": "equals"}
# Said letter by letter. Capitals see to that, unless they make a word.
_SPELLED = {part: part.upper() for part in ("ai", "api", "eu", "io", "uk")}
_SPELLED |= {part: "-".join(part.upper()) for part in ("au", "ca", "de", "edu")}


@RULES.on(rf"<? (?<![\w.+-]) (?:mailto:)? (?P<address> \w[\w.+-]*+ @ {_HOST}+ ) >?")
def _email(match: Match) -> str:
    return _spell(match["address"])


@RULES.on(
    rf"<? \b (?i:https?|ftp|wss?):// (?P<address> {_HOST}* {_PATH} ) >?",
    rf"(?<![\w.-]) (?P<address> {_HOST}+ (?<![A-Z]) {_PATH} )",
)
def _web_address(match: Match) -> str | None:
    """Nobody says the scheme, or the query."""
    address = re.split("[?#]", match["address"])[0].rstrip("/")
    host = re.split("[/:]", address)[0]
    has_scheme = match.start("address") > match.start()
    # Not "e.g", "3.5kg", "v1.beta2" or two sentences with no space between them.
    if has_scheme or re.fullmatch(r"(?=.*[^\W\d].*\.).+\.[a-z]{2,12}", host):
        return _spell(address)
    return None


def _spell(address: str) -> str:
    return " ".join(map(_say_part, _PARTS.findall(address)))


def _say_part(part: str) -> str:
    if part.isdecimal():
        return say.number(part) if len(part) <= 2 and part.isascii() else say.digits(part)
    has_no_vowel = part.isascii() and part.isalpha() and not set(part.lower()) & set("aeiouy")
    return part.upper() if has_no_vowel else _SPELLED.get(part) or _SIGNS.get(part, part)
