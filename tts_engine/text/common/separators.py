"""For a language that has no rules here: writes a grouped number so that it is read as one.

A model takes "1 234" for two numbers, and "1.234,56" for what its own language would mean by it.
"""

from functools import cache

from tts_engine.text.common import cldr
from tts_engine.text.common.numerals import GROUPED, parse
from tts_engine.text.script import Match, Rules


@cache
def rules(locale: str) -> Rules:
    mark = cldr.decimal_mark(locale)
    book = Rules("[0-9][ .,'’][0-9]{3}")

    # Not a part of a telephone number.
    @book.on(rf"(?<![0-9A-Za-z.,+])(?<![0-9)][ '’-]) {GROUPED} (?![ -][0-9]{{2}})")
    def grouped(match: Match) -> str | None:
        written = match.group()
        number = parse(written, mark)
        marks = "".join(char for char in written if not char.isdigit())
        may_be_dialled = marks == "  " and len(number.whole) == 9 and not written.endswith("000")
        if marks in (".", ",", "...") or may_be_dialled:
            return None
        return number.whole + (mark + number.decimals if number.mark else "")

    return book
