"""Text without its markup, that remembers where each character was written."""

import re
from collections.abc import Iterable

# Two of the code points that Unicode sets aside for a program's own use. One marks where a piece
# must end. The other stands for a tag, so that nothing cuts it in two or rewrites it.
BREAK = "\ufdd0"
TAG = "\ufdd1"

WORD = re.compile(r"[^\W_]")


class Plain:
    """What has been read and is not yet in a piece."""

    def __init__(self) -> None:
        self.text = ""
        # For each character, how much of the source has been read with it.
        self.ends: list[int] = []
        # One for each `TAG`.
        self.tags: list[str] = []

    def add(self, text: str, ends: Iterable[int]) -> None:
        self.text += text
        self.ends += ends

    def drop(self, chars: int) -> None:
        del self.tags[: self.text.count(TAG, 0, chars)]
        del self.ends[:chars]
        self.text = self.text[chars:]

    def has_speech(self, chars: int) -> bool:
        """A tag such as <laugh> is a sound. One such as <|emotion:joy|> only steers the words."""
        tags = self.tags[: self.text.count(TAG, 0, chars)]
        return bool(WORD.search(self.text, 0, chars)) or any(tag[:2] != "<|" for tag in tags)
