"""Cuts text, as it arrives, into pieces that a model can speak in one go.

    Source -> Markup -> Plain -> Sentences -> Wording -> cuts -> Piece

Each stage decides only what more text cannot change, so the pieces do not depend on how the text
was divided. Text is read no further than the next piece needs.
"""

from bisect import bisect_right
from collections import deque
from dataclasses import replace

from tts_engine.lexicon import Lexicon, Pronunciations
from tts_engine.text import cuts, early_cuts
from tts_engine.text.markup import Markup
from tts_engine.text.omissions import Omission
from tts_engine.text.piece import Piece, Reading
from tts_engine.text.plain import BREAK, WORD, Plain
from tts_engine.text.script import Script
from tts_engine.text.sentences import Sentences, Verdict, has_surely_ended
from tts_engine.text.source import Source
from tts_engine.text.wording import Wording

# A sentence's end is looked for this far past the limit, so that one which just fits is seen to.
_LOOK_AHEAD_CHARS = 100
# A piece ends early if it has this much markup in it, which bounds the work of one `take`.
_MAX_MARKUP_CHARS = 600


class Splitter:
    """Gives one sentence at a time. One over `limit` is cut at a clause, or else at a word."""

    def __init__(self, limit: int, reading: Reading | None = None) -> None:
        reading = reading or Reading()
        self._limit = limit
        self._reading = reading
        self._source = Source()
        self._plain = Plain()
        self._markup = Markup(self._source, self._plain, reading)
        self._sentences = Sentences(reading.locale[0])
        self._wording = Wording(reading)
        self._ready: deque[Piece] = deque()
        # Where in the source the next piece starts.
        self._start = 0
        # The stop in the plain text that is waiting for a verdict. None before it ends a sentence.
        self._verdict, self._stop = Verdict.RUNS_ON, (0, 0)
        self._has_spoken = False

    @property
    def closed(self) -> bool:
        return self._source.closed

    @property
    def chars(self) -> int:
        """How much text has been added in all."""
        return self._source.chars

    @property
    def finished(self) -> bool:
        return self.closed and not self._ready and self._start == self.chars

    @property
    def is_caught_up(self) -> bool:
        """Whether every word that has been added is in a piece."""
        is_read = self._source.base + self._source.at == self.chars
        return is_read and not WORD.search(self._plain.text)

    @property
    def said_nothing(self) -> bool:
        """Whether the text is finished, and gave no piece."""
        return self.finished and not self._has_spoken

    @property
    def omissions(self) -> tuple[Omission, ...]:
        """What has been left out of the text that was read so far: one record for each reason."""
        return tuple(self._markup.omissions.values())

    def pronounce(self, pronunciations: Pronunciations) -> None:
        """Respell these terms in the text that has not been read yet."""
        self._markup.lexicon = Lexicon(pronunciations)

    def add(self, text: str) -> None:
        self._source.add(text)

    def end_piece(self) -> None:
        """No piece runs on from the text so far into what is added later."""
        self._source.add_stop()

    def close(self) -> None:
        self.end_piece()
        self._source.closed = True

    def take(
        self, *, stalled: bool = False, hurried: bool = False, waited_s: float = 0.0
    ) -> Piece | None:
        """The next piece with anything to say in it, if one is ready.

        A stop at the very end of the text may yet turn out to be part of "3.50". It counts once
        the text has `stalled`. For a listener who is `hurried`, having nothing to play, a sentence
        that is still arriving may be cut. The longer it has been arriving, which is `waited_s`,
        the less of it is needed.
        """
        self._source.stalled = stalled
        while not self._ready:
            if self._cut() or self._markup.read():
                continue
            if not self._cut_early(stalled, hurried, waited_s):
                return None
        piece = self._ready.popleft()
        self._has_spoken = True
        if self.closed and not self._ready and self._only_marks_are_left():
            self._drop(len(self._plain.text))
            return replace(piece, reach=[*piece.reach[:-1], self.chars])
        return piece

    def _cut(self) -> bool:
        """Use up the plain text's first sentence, if it is certain where that ends."""
        text, ends = self._plain.text, self._plain.ends
        if not text:
            return False
        room = self._limit + _LOOK_AHEAD_CHARS
        room = min(room, bisect_right(ends, ends[0] + room + _MAX_MARKUP_CHARS))
        broken_at = text.find(BREAK, 0, room + 1)
        whole = broken_at >= 0
        sight = text[: broken_at if whole else room]
        self._verdict, self._stop = self._sentences.find_end(sight, self._stop[0], whole)
        if self._verdict is Verdict.ENDS:
            self._say(self._stop[1])
        elif whole:
            self._say(broken_at + 1)
        elif len(text) > room:
            self._say(room, runs_on=True)
        else:
            return False
        return True

    def _cut_early(self, stalled: bool, hurried: bool, waited_s: float) -> bool:
        text, reading = self._plain.text, self._reading
        language = reading.locale[0]
        if self._verdict is Verdict.MAY_END:
            # The sentence has most likely arrived whole. Tags that no words follow stay with it.
            may_get_tag = reading.tags is None or bool(reading.tags)
            if not (stalled or (hurried and not may_get_tag and has_surely_ended(text))):
                return False
            end = self._stop[1]
            self._say(end if WORD.search(text, end) else len(text))
        elif hurried and (cut := early_cuts.find_clause_end(text, waited_s, language, stalled)):
            self._say(cut)
        elif hurried and (cut := early_cuts.find_phrase_end(text, waited_s, language)):
            # Without a comma, the voice would fall as it does at the end of a sentence.
            self._say(cut, comma=not reading.verbatim)
        else:
            return False
        return True

    def _say(self, chars: int, *, runs_on: bool = False, comma: bool = False) -> None:
        """Make pieces of the plain text's first `chars`.

        If the sentence `runs_on`, its last words are left: what follows may change their reading.
        """
        plain = self._plain
        if not plain.has_speech(chars):
            self._drop(chars)
            return
        script = self._wording.script(plain.text[:chars].removesuffix(BREAK), plain.tags)
        if comma and script.text[-1:].isalnum():
            script = Script(f"{script.text},", [*script.reach, chars])
        certain = bisect_right(script.reach, chars - _LOOK_AHEAD_CHARS)
        for start, end in cuts.to_fit(script, self._limit):
            used = chars if end == len(script.text) else script.reach[end - 1]
            counts = [*script.reach[start : end - 1], used]
            reach = [plain.ends[count - 1] if count else self._start for count in counts]
            if WORD.search(script.text, start, end):
                self._ready.append(Piece(script.text[start:end], self._start, reach))
            self._start = reach[-1]
            if runs_on and end + self._limit > certain and cuts.is_between_words(script, end):
                break
        self._wording.move_past(plain.text[:used])
        self._drop(used)

    def _drop(self, chars: int) -> None:
        if chars:
            self._start = self._plain.ends[chars - 1]
        self._plain.drop(chars)
        self._verdict, self._stop = Verdict.RUNS_ON, (0, 0)

    def _only_marks_are_left(self) -> bool:
        while not self._plain.has_speech(len(self._plain.text)):
            if not self._markup.read():
                return True
        return False
