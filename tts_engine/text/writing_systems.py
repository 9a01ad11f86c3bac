"""Which letters a voice can read. A script is named by its ISO 15924 code, such as "Cyrl"."""

from collections.abc import Set
from functools import lru_cache
from typing import TYPE_CHECKING

from tts_engine.text.sentences import STOPS

if TYPE_CHECKING:
    pass

# The codes that stand for several of Unicode's scripts, or for a variant of one.
_MEMBERS = {
    "Hans": ("Hani",),
    "Hant": ("Hani", "Bopo"),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
}


def scripts_of(language: str | None) -> frozenset[str] | None:
    """The scripts that a language is written in, and Latin. `None` if CLDR does not know it."""
    if not language:
        return None
    from babel.core import get_global

    code, *subtags = language.replace("_", "-").lower().split("-")
    code = get_global("language_aliases").get(code, code).partition("_")[0]
    likely = get_global("likely_subtags")
    if code == "und" or code not in likely:
        return None
    scripts = {likely[code].split("_")[1]}
    if subtags and f"und_{subtags[0].title()}" in likely:
        scripts.add(subtags[0].title())
    return frozenset({"Latn", *(member for s in scripts for member in _MEMBERS.get(s, (s,)))})


class Unreadable:
    """Patterns for the letters of every script but some."""

    def __init__(self, scripts: Set[str]) -> None:
        import regex

        members = {member for s in scripts for member in _MEMBERS.get(s, (s,))}
        readable = "".join(rf"\p{{scx={script}}}" for script in sorted({"Latn", "Zyyy", *members}))
        letter = rf"[\p{{L}}--[{readable}\xb5\u02b0-\u02ff]]"
        self.letter: regex.Pattern[str] = regex.compile(letter, regex.V1)
        # Words, with the marks between them that mean nothing once the words have gone.
        words = rf"{letter}\p{{M}}\u200c\u200d ,，、،；：「」『』《》（）・"
        self.words: regex.Pattern[str] = regex.compile(f"[{words}]*", regex.V1)
        self.sentences: regex.Pattern[str] = regex.compile(f"[{words}{STOPS}]*", regex.V1)
        self.other_letter: regex.Pattern[str] = regex.compile(
            rf"[[\p{{L}}\p{{Nd}}]--[{letter}\u2139]]", regex.V1
        )
        # By itself, a Greek letter is a symbol that any voice can name, as in "5 μm" and "2π".
        self.symbol: regex.Pattern[str] = regex.compile(r"(?s)\p{Greek}(?!.?\p{Greek})")


@lru_cache(maxsize=64)
def unreadable(scripts: frozenset[str]) -> Unreadable:
    return Unreadable(scripts)
