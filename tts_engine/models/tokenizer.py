"""Reads a tokenizer that cannot turn a user's text into control tokens."""

import json

from tokenizers import Tokenizer

from sayline_core.hub import ModelSource, read_json, reading


def read_tokenizer(source: ModelSource) -> tuple[Tokenizer, dict[str, int]]:
    """The tokenizer without its added tokens, and the ids of those.

    Asking it to split special tokens would not do: Orpheus's are not marked as special. Nor would
    leaving some in its list, which it numbers afresh.
    """
    path = source.file("tokenizer.json")
    with reading(path):
        raw = read_json(path)
        added = {token["content"]: token["id"] for token in raw["added_tokens"]}
        tokenizer = Tokenizer.from_str(json.dumps(raw | {"added_tokens": []}))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, added
