"""A converted model's tokens, and the special ones among them."""

import json
import re
from pathlib import Path

from sayline_core.hub import ModelSource, read_json, reading
from sayline_core.models.cache import either

# The English-only models have one token fewer.
_MULTILINGUAL_SIZE = 51865


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        # Systran's published models have one token to a line.
        path = either(ModelSource(str(folder)), "vocabulary.json", "vocabulary.txt")
        with reading(path):
            text = path.read_text(encoding="utf-8")
            self.tokens: list[str] = (
                json.loads(text) if path.suffix == ".json" else text.rstrip("\n").split("\n")
            )
            self.ids = ids = {token: id for id, token in enumerate(self.tokens)}
            self.end, self.start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
            self.no_timestamps = ids["<|notimestamps|>"]
        self.no_speech = self.no_timestamps - 1
        self.is_multilingual = len(self.tokens) >= _MULTILINGUAL_SIZE
        marks = self.tokens[self.start : self.no_speech] if self.is_multilingual else ["<|en|>"]
        self.languages = {
            mark[2:-2]: ids[mark] for mark in marks if re.fullmatch(r"<\|[a-z]{2,3}\|>", mark)
        }
        suppressed = read_json(folder / "config.json").get("suppress_ids") or ()
        self.controls = list(range(self.end + 1, len(self.tokens)))
        # Brackets, quotation marks and the like, which Whisper's usual settings rule out.
        self.symbols = [id for id in suppressed if id < self.end]

    def task(self, language: str) -> list[int]:
        task = [self.languages[language], self.ids["<|transcribe|>"]]
        return [self.start, *task] if self.is_multilingual else [self.start]
