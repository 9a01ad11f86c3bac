"""Takes Markdown, HTML, emoji, unknown tags and unreadable words out of text as it arrives.

A Markdown parser wants a whole paragraph, and does not say where its inline parts were. This reads
each mark from its neighbours alone, so nothing waits for a closing mark that may never come.

A lexicon's terms are respelled in the same pass, since one may hold marks or unreadable letters.
"""

import html
import re

from tts_engine.lexicon import Lexicon, Occurrence, are_joined
from tts_engine.text import marks
from tts_engine.text.omissions import Omissions, Reason
from tts_engine.text.piece import Reading, tidy
from tts_engine.text.plain import BREAK, TAG, Plain
from tts_engine.text.sentences import STOPS
from tts_engine.text.source import Source
from tts_engine.text.writing_systems import unreadable

# These keep one `read` short, whatever the text.
_STEPS = 12
_RUN_CHARS = 200
# After this many marks and symbols in a row, the rest are skipped in one go, up to the next letter
# or digit. That is then read, even if it was part of a mark.
_MAX_MARKS = 200
# Text that is not for reading is searched for its end, which is no longer than this.
_CLOSER_CHARS = 12
# It takes this many characters to tell a Greek letter that is a symbol from one that starts words.
_SYMBOL_CHARS = 3

_PARENTHESIS = re.compile(r"[()]|(?=\n)")
_LINE_END = re.compile(r"(?=\n)")
_FENCE_LABEL_END = re.compile(r"(?=[\r\n])")
_COMMENT_END = re.compile("-->")
_HIDDEN_ELEMENTS = {name: re.compile(f"</{name}>") for name in ("script", "style", "think")}
_BLOCK_ELEMENT = re.compile(
    "(?i)p|br|hr|div|h[1-6]|[uod]l|li|d[td]|tr|table|blockquote|pre|summary"
)
_INLINE_ELEMENT = re.compile("(?i)[abisuq]|em|strong|span|code|kbd|mark|small|su[bp]|del|ins")
_STAGE_DIRECTION = re.compile(
    r"(?i)\[(?:(?:laugh|chuckl|giggl|sigh|cough|sniffl|groan|yawn|gasp|whisper|paus)"
    r"(?:e|e?s|ing|ter)?|clears throat)\]"
)
_SPELLED_OUT = {"‼": "!", "⁉": "?", "`": "'"}


class Markup:
    """Reads `source` into `plain`. How the source was divided makes no difference to that."""

    def __init__(self, source: Source, plain: Plain, reading: Reading) -> None:
        self._source = source
        self._plain = plain
        self._verbatim = reading.verbatim
        self._keeps_all_tags = reading.tags is None
        self._known_tags = {tag.lower(): tag for tag in reading.tags or ()}
        # What ends the text that is being skipped, innermost last.
        self._closers: list[re.Pattern[str]] = []
        self._hidden_from = 0
        self._unreadable = None if reading.scripts is None else unreadable(reading.scripts)
        # The last character of the unreadable words that are being skipped, if any are.
        self._skipped = ""
        self.omissions = Omissions()
        self.lexicon = Lexicon()
        self._at_line_start = True
        # Whether this line is a heading, a list item or a table's row.
        self._in_block = False
        self._in_code = False
        # Whether a table's cell has begun that has no words yet.
        self._after_wall = False
        self._is_after_term = False
        self._marks_in_a_row = 0
        # The last character that was put out; and, since the last break, whether a word or tag was.
        self._last = BREAK
        self._last_visible = BREAK
        self._has_word = self._has_tag = False

    def read(self) -> bool:
        """Go a little further, or return False if that needs more text."""
        for step in range(_STEPS):
            if not self._step() and not self._source.move_on():
                return step > 0
        return True

    def _step(self) -> bool:
        if self._skipped:
            return self._skip_unreadable()
        if self._marks_in_a_row >= _MAX_MARKS:
            return self._skip_to_letter()
        if self._closers:
            return self._skip_hidden()
        source = self._source
        text, at = source.text, source.at
        end, settled = source.horizon()
        if at == end:
            return self._pass_stops(at)

        if self._at_line_start and not self._verbatim:
            if not settled and marks.UNSETTLED_LINE_START.match(text, at):
                return False
            if mark := marks.LINE_START.match(text, at, end):
                self._take(mark)
                self._read_line_start(mark)
                return True
        if term := self._find_term(at + 1):
            return self._respell(term)
        reach = min(end, at + _RUN_CHARS)
        if self._unreadable and (letter := self._unreadable.letter.search(text, at, reach)):
            reach = letter.start()
            if reach == at:
                return self._read_unreadable(end, settled)
        words = marks.WORDS.match(text, at, reach)
        if words and (term := self._find_term(words.end())):
            words = marks.WORDS.match(text, at, term.start)
        if words:
            self._put_words(words.end())
            return True
        unsettled = marks.UNSETTLED_VERBATIM if self._verbatim else marks.UNSETTLED_INLINE
        if not settled and unsettled.match(text, at):
            return False
        pattern = marks.CODE if self._in_code else marks.INLINE
        mark = (marks.VERBATIM if self._verbatim else pattern).match(text, at, end)
        assert mark is not None
        if mark.lastgroup == "other" and marks.LETTER.match(text, at):
            self._put_words(mark.end())
        else:
            self._take(mark)
            self._read_inline(mark)
        return True

    def _find_term(self, before: int) -> Occurrence | None:
        source = self._source
        starts = range(source.at, before)
        return self.lexicon.find(source.text, starts, *source.horizon(), source.stalled)

    def _respell(self, term: Occurrence) -> bool:
        """The term counts as read only with the last character of its respelling."""
        if term.respelling is None:
            return False
        source = self._source
        said = tidy(marks.SILENT.sub(" ", term.respelling)) or " "
        said = " " * are_joined(self._last, said[0]) + said
        self._plain.add(said[:-1], [source.base + term.start] * (len(said) - 1))
        source.at = term.end
        self._put(said[-1])
        self._note_words()
        self._is_after_term = True
        return True

    def _take(self, mark: re.Match[str]) -> None:
        self._source.at = mark.end()
        self._marks_in_a_row += 1
        if not self._closers:
            self._hidden_from = self._source.base + mark.start()

    def _open_fence(self, fence: str) -> None:
        self._closers.append(re.compile(fence))
        self._source.hold()

    def _read_line_start(self, mark: re.Match[str]) -> None:
        if mark.lastgroup == "indent":
            return
        self._break()
        self._at_line_start = False
        self._in_block = True
        if mark.lastgroup == "fence":
            self._open_fence(mark.group())
        elif mark.lastgroup == "link":
            self._closers.append(_LINE_END)

    def _read_inline(self, mark: re.Match[str]) -> None:
        written = mark.group()
        began_line, self._at_line_start = self._at_line_start, False
        match mark.lastgroup:
            case "other" | "sum" if self._verbatim:
                self._at_line_start = began_line and written.isspace()
                self._put(written)
            case "other" | "sum":
                self._put(_SPELLED_OUT.get(written, written))
            case "gap":
                self._put_space()
            case "mute":
                self._at_line_start = began_line
            case "newline":
                self._end_line(empty=began_line)
            case "page":
                self._end_line(empty=True)
            case "fence":
                self._break()
                self._open_fence(written)
            case "tick":
                self._in_code = not self._in_code
            case "escape":
                self._put(written[1])
            case "entity":
                self._read_entity(written)
            case "comment":
                self._closers.append(_COMMENT_END)
            case "target":
                self._put("]")
                self._closers.append(_PARENTHESIS)
            case "tag" | "label":
                self._read_tag(written, mark["name"] or "", began_line)
            case "cell" if self._in_block or self._last == " ":
                self._read_cell_wall()
            case "cell":
                self._put(written)

    def _end_line(self, empty: bool) -> None:
        if self._verbatim or not (empty or self._in_block):
            self._put("\n")
        if empty or self._in_block:
            self._break()
        self._at_line_start = True
        self._in_block = self._in_code = False

    def _read_entity(self, written: str) -> None:
        meant = html.unescape(written)
        if self._unreadable and self._unreadable.letter.match(meant):
            end = self._source.base + self._source.at
            self.omissions.add(Reason.UNREADABLE_SCRIPT, end - len(written), end, meant)
            self._put_space()
        elif meant.strip() and not marks.SILENT.search(meant):
            self._put(meant)
        else:
            self._put_space()

    def _read_cell_wall(self) -> None:
        if self._has_word and not self._after_wall:
            self._put(",")
        self._after_wall = True
        self._put_space()

    def _read_tag(self, written: str, name: str, began_line: bool) -> None:
        if self._verbatim:
            self._put_tag(written)
        elif known := self._known_tags.get(written.lower()):
            self._put_tag(known)
        elif began_line and name in _HIDDEN_ELEMENTS and written[1] != "/":
            self._closers.append(_HIDDEN_ELEMENTS[name])
        elif _BLOCK_ELEMENT.fullmatch(name):
            self._break()
        elif name in ("td", "th"):
            if written[1] == "/":
                self._read_cell_wall()
        elif _INLINE_ELEMENT.fullmatch(name):
            pass
        elif self._keeps_all_tags and (written[0] == "<" or written[1].isalpha()):
            self._put_tag(written)
        elif written[0] == "[" and not _STAGE_DIRECTION.fullmatch(written):
            self._source.at -= len(written) - 1  # only words in brackets
            self._put("[")
        elif name[:1].isupper() and written[1] != "/" and "=" not in written:
            self._source.at -= len(written) - 1  # as in "press <Enter>" and "List<String>"
            self._put_space()
        else:
            self._put_space()

    def _skip_hidden(self) -> bool:
        source = self._source
        closer = self._closers[-1].search(source.text, source.at)
        if closer is None:
            if source.has_end_in_sight:
                return self._end_unclosed()
            source.at = max(source.at, len(source.text) - _CLOSER_CHARS)
            return not source.holding and self._pass_stops(len(source.text))
        source.release()
        self._pass_stops(closer.end())
        self._take(closer)
        if closer.group() == "(":
            self._closers.append(_PARENTHESIS)
        else:
            self._closers.pop()
        return True

    def _end_unclosed(self) -> bool:
        """The text has ended. What followed a fence was not code after all, so it is read."""
        source = self._source
        if source.rewind():
            self._closers = [_FENCE_LABEL_END]
            return True
        if self._closers[-1] is not _LINE_END:
            self.omissions.add(Reason.UNCLOSED_MARKUP, self._hidden_from, source.chars)
        self._closers.clear()
        source.at = len(source.text)
        self._pass_stops(source.at)
        return True

    def _read_unreadable(self, end: int, settled: bool) -> bool:
        assert self._unreadable is not None
        text, at = self._source.text, self._source.at
        if not self._unreadable.symbol.match(text, at, end):
            self._skipped, self._at_line_start = text[at], False
            self._marks_in_a_row += 1
        elif settled or end - at >= _SYMBOL_CHARS:
            self._put_words(at + 1)
        else:
            return False
        return True

    def _skip_unreadable(self) -> bool:
        assert self._unreadable is not None
        source = self._source
        end, settled = source.horizon()
        # A stop is kept only if the sentence has readable words for it to end.
        starts_sentence = self._last_visible in STOPS + BREAK
        pattern = self._unreadable.sentences if starts_sentence else self._unreadable.words
        run = pattern.match(source.text, source.at, end)
        assert run is not None
        term = self._find_term(run.end())
        self._leave_out(term.start if term else run.end())
        self._skipped = source.text[run.start() : source.at].rstrip()[-1:] or self._skipped
        if (source.at == end and not settled) or (term and term.respelling is None):
            return False
        following = source.text[source.at : end][:1]
        # Numbers that words kept apart must not be heard as one.
        parts_numbers = self._last_visible.isdigit() and following.isdigit()
        parts_clauses = self._skipped in ",，" and following.isalnum()
        if self._last_visible.isalnum() and (parts_numbers or parts_clauses):
            self._put(",")
        self._put_space()
        self._skipped = ""
        return True

    def _leave_out(self, end: int) -> None:
        """Skip to a place in the window, and note any unreadable letters on the way."""
        source = self._source
        at, source.at = source.at, end
        if self._unreadable and (letters := self._unreadable.letter.findall(source.text, at, end)):
            first = source.base + source.text.index(letters[0], at)
            last = source.base + source.text.rindex(letters[-1], at, end)
            self.omissions.add(Reason.UNREADABLE_SCRIPT, first, last + 1, "".join(letters))

    def _skip_to_letter(self) -> bool:
        source = self._source
        source.release()
        letters = self._unreadable.other_letter if self._unreadable else marks.LETTER
        letter = letters.search(source.text, source.at)
        self._leave_out(letter.start() if letter else len(source.text))
        stopped = self._pass_stops(source.at)
        if letter:
            self._closers.clear()
            self._put_space()
            self._put_words(letter.end())
        return stopped or bool(letter)

    def _pass_stops(self, upto: int) -> bool:
        stop = self._source.pass_stops(upto)
        if stop is None:
            return False
        self._plain.add(BREAK, [stop])
        self._last = self._last_visible = BREAK
        self._has_word = self._has_tag = False
        return True

    def _break(self) -> None:
        # Tags that have no words yet are kept for those that follow.
        if self._has_word or not self._has_tag:
            self._put(BREAK)
            self._has_word = self._has_tag = False

    def _put_words(self, end: int) -> None:
        source = self._source
        at, source.at = source.at, end
        if source.text[at] == " " and self._last in (" ", "\n", BREAK) and not self._verbatim:
            at += 1
        if self._is_after_term and at < end and are_joined(self._last, source.text[at]):
            self._plain.add(" ", [source.base + at])  # as in "C++17"
        self._plain.add(source.text[at:end], range(source.base + at + 1, source.base + end + 1))
        self._last = self._last_visible = source.text[end - 1]
        self._note_words()

    def _note_words(self) -> None:
        self._is_after_term = False
        self._at_line_start = False
        self._has_word, self._after_wall = True, False
        self._marks_in_a_row = 0

    def _put_space(self) -> None:
        if self._last not in (" ", "\n", BREAK):
            self._put(" ")

    def _put_tag(self, tag: str) -> None:
        self._plain.tags.append(marks.INVISIBLE.sub("", tag))
        self._put(TAG)
        self._has_tag = True

    def _put(self, text: str) -> None:
        self._plain.add(text, [self._source.base + self._source.at] * len(text))
        self._last = text[-1]
        if not self._last.isspace():
            self._last_visible = self._last
