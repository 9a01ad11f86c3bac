"""JSON can spell half of a surrogate pair, which is not text and cannot be encoded. No I/O."""

import json


def well_formed(text: str) -> str:
    """Joins each pair of surrogates, and replaces a lone one with U+FFFD."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def well_formed_json(text: str) -> str:
    """Also replaces a lone surrogate that is written as an escape. Takes broken JSON too."""
    text = well_formed(text)
    try:
        unescaped = json.dumps(json.loads(text), ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
    return text if (mended := well_formed(unescaped)) == unescaped else mended


class SurrogateJoiner:
    """Holds back the first half of a pair, which some servers send a chunk ahead of the second."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._held = text[:-1], text[-1]
        return well_formed(text)
