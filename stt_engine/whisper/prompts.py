"""Puts a text before Whisper's task, as what was said earlier."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from tokenizers import Tokenizer

from stt_engine.interface import TranscriptionError

# Whisper has 448 positions, and half of them are for what it writes.
_MAX_TOKENS = 216
# A longer list takes longer to read, and each of its terms has less effect.
_MAX_TERMS = 16
# A prompt may change how words are spelled. If the length changes by more than this factor, or less
# than this share of the letters is kept, Whisper has recited the prompt, or has left out words that
# it took to have been written already.
_MAX_GROWTH, _MIN_KEPT = 1.5, 0.6
_SPARE_LETTERS = 6


class Prompter:
    def __init__(self, tokenizer: Path | None) -> None:
        self._path = tokenizer

    def ids(self, text: str) -> list[int]:
        """Of a text that is too long, only the end is kept."""
        if not text.strip():
            return []
        # Whisper's own marks, such as "<|translate|>", would be obeyed.
        plain = " " + text.strip().encode(errors="replace").decode().replace("<|", "< |")
        mark, *ids = self._tokenizer.encode(f"<|startofprev|>{plain}", add_special_tokens=False).ids
        return [mark, *ids[-_MAX_TOKENS:]]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        try:
            return Tokenizer.from_file(str(self._path or ""))
        except Exception:  # it raises nothing narrower
            raise TranscriptionError("a prompt needs the model's tokenizer.json") from None


def glossary(terms: Sequence[str], transcript: str) -> str:
    """Lists the terms that the transcript is most likely to have misspelled, the likeliest last."""
    heard = _letter_pairs(transcript)

    def likeness(term: str) -> float:
        return len(heard & (pairs := _letter_pairs(term))) / (len(pairs) + 1)

    return ", ".join(sorted(terms, key=likeness)[-_MAX_TERMS:]) + "." * bool(terms)


def is_respelling(plain: str, guided: str) -> bool:
    """Whether a transcript that was made with a prompt is of the same words as one without."""
    before, after = _letters(plain), _letters(guided)
    fewer, more = sorted((len(before), len(after)))
    if not fewer or more > _MAX_GROWTH * fewer + _SPARE_LETTERS:
        return False
    matches = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    return sum(match.size for match in matches) >= _MIN_KEPT * fewer - _SPARE_LETTERS


def _letter_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(_letters(text)))


def _letters(text: str) -> str:
    """Spaces do not count, since an unknown word is often written as several known ones."""
    return "".join(filter(str.isalnum, text.casefold()))
