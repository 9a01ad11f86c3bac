"""Puts a text before Whisper's task, as what was said earlier."""

from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from stt_engine.interface import TranscriptionError

# Whisper has 448 positions, and half of them are for what it writes.
_MAX_TOKENS = 216


class Prompter:
    def __init__(self, tokenizer: Path | None) -> None:
        self._path = tokenizer

    def tokens(self, text: str | None) -> list[str]:
        """Of a text that is too long, only the end is kept."""
        if not (text and text.strip()):
            return []
        # Whisper's own marks, such as "<|translate|>", would be obeyed.
        plain = " " + text.strip().replace("<|", "< |")
        tokens = self._tokenizer.encode(plain, add_special_tokens=False).tokens
        return ["<|startofprev|>", *tokens[-_MAX_TOKENS:]]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        try:
            return Tokenizer.from_file(str(self._path or ""))
        except Exception:  # it raises nothing narrower
            raise TranscriptionError("a prompt needs the model's tokenizer.json") from None
