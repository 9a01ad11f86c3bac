"""Web addresses, e-mail addresses and file names."""

import re
from collections.abc import Callable

from tts_engine.text.common.speller import Speller
from tts_engine.text.script import Match, Rules

_HOST = r"[^\W_][\w-]*+(?:\.[^\W_][\w-]*+)"
_PATH = r"(?::[0-9]{2,5})? (?:/[\w.~%+@:=/-]*)? (?:[?\#][\w.~%+=&/:\#-]+)? (?<![.:])"
_PARTS = re.compile(r"[^\W\d_]+|\d+|.")
# Said letter by letter. Capitals see to that, unless they make a word.
_SPELLED = {part: part.upper() for part in ("ai", "api", "eu", "io", "uk")}
_SPELLED |= {part: "-".join(part.upper()) for part in ("au", "be", "ca", "de", "edu", "es", "it")}


def rules(speller: Speller, cardinal: Callable[[int], str]) -> Rules:
    book = Rules(r"\.[a-z]{2}|://|[0-9A-Za-z]@")

    @book.on(rf"<? (?<![\w.+-]) (?:mailto:)? (?P<address> \w[\w.+-]*+ @ {_HOST}+ ) >?")
    def email(match: Match) -> str:
        return spell(match["address"])

    @book.on(
        rf"<? \b (?i:https?|ftp|wss?):// (?P<address> {_HOST}* {_PATH} ) >?",
        rf"(?<![\w.-]) (?P<address> {_HOST}+ (?<![A-Z]) {_PATH} )",
    )
    def web_address(match: Match) -> str | None:
        """Nobody says the scheme, or the query."""
        address = re.split("[?#]", match["address"])[0].rstrip("/")
        host = re.split("[/:]", address)[0]
        has_scheme = match.start("address") > match.start()
        # Not "e.g", "p.ej.", "3.5kg", "v1.beta2" or two sentences with no space between them.
        if has_scheme or re.fullmatch(r"(?!p\.e[jx]\Z)(?=.*[^\W\d].*\.).+\.[a-z]{2,12}", host):
            return spell(address)
        return None

    def spell(address: str) -> str:
        return " ".join(map(say_part, _PARTS.findall(address)))

    def say_part(part: str) -> str:
        if part.isdecimal():
            is_short = len(part) <= 2 and part[0] != "0"
            return cardinal(int(part)) if is_short else speller.digits(part)
        if part.isascii() and part.isalpha() and not set(part.lower()) & set("aeiouy"):
            return part.upper()
        return "A," if part in ("a", "A") else _SPELLED.get(part) or speller.marks.get(part, part)

    return book
