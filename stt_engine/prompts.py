"""Puts a text before Whisper's task, as what was said earlier."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from tokenizers import Tokenizer

from stt_engine.interface import TranscriptionError

# Whisper has 448 positions, and half of them are for what it writes.
_MAX_TOKENS = 216
# A longer list takes longer to read, and each of its terms has less effect.
_MAX_TERMS = 16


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


def _letter_pairs(text: str) -> set[tuple[str, str]]:
    """Spaces do not count, since an unknown word is often written as several known ones."""
    return set(pairwise(filter(str.isalnum, text.casefold())))
