"""Reads a Whisper checkpoint as transformers saves it, without torch."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer

from sayline_core.audio.pcm import Samples
from sayline_core.hub import read_json, reading

_TIMESTAMP_STEP_S = 0.02


@dataclass(frozen=True)
class Stack:
    layers: int
    heads: int


class Source:
    """Tensors are read one at a time, so that a large model is never held whole."""

    def __init__(self, config: Path, tokenizer: Path, weights: list[Path]) -> None:
        fields = read_json(config)
        with reading(config):
            self.encoder = Stack(fields["encoder_layers"], fields["encoder_attention_heads"])
            self.decoder = Stack(fields["decoder_layers"], fields["decoder_attention_heads"])
            size = fields["vocab_size"]
        with reading(tokenizer):
            self.tokens = _tokens(tokenizer, size)
        # Whatever is not text is ruled out, as fine-tuned models often list nothing to suppress.
        end = self.tokens.index("<|endoftext|>")
        self.suppress_ids = sorted({*(fields.get("suppress_tokens") or ()), *range(end + 1, size)})
        # The later half of the decoder's attention follows the audio, and so tells when a word is.
        later_layers = range(self.decoder.layers // 2, self.decoder.layers)
        self.alignment_heads = list(product(later_layers, range(self.decoder.heads)))
        self._first_file = weights[0]
        self._places: dict[str, tuple[Path, str]] = {}
        for file in weights:
            with reading(file), safe_open(file, "numpy") as opened:
                keys = opened.keys()
                self._places |= {key.removeprefix("model."): (file, key) for key in keys}

    def tensor(self, name: str) -> Samples:
        file, key = self._places.get(name, (self._first_file, name))
        with reading(file), safe_open(file, "numpy") as opened:
            return np.asarray(opened.get_tensor(key), np.float32)

    def norm(self, name: str) -> tuple[Samples, Samples]:
        return self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")

    def linear(self, *names: str) -> tuple[Samples, Samples]:
        """Several layers are stacked into one. The keys' projection has no bias of its own."""
        weights = [self.tensor(f"{name}.weight") for name in names]
        biases = [
            np.zeros(len(weight), np.float32) if "k_proj" in name else self.tensor(f"{name}.bias")
            for name, weight in zip(names, weights, strict=True)
        ]
        return np.concatenate(weights), np.concatenate(biases)

    def output_projection(self) -> Samples:
        is_tied = "proj_out.weight" not in self._places
        return self.tensor("decoder.embed_tokens.weight" if is_tied else "proj_out.weight")


def _tokens(tokenizer: Path, size: int) -> list[str]:
    ids = Tokenizer.from_file(str(tokenizer)).get_vocab()
    tokens: list[str] = sorted(ids, key=ids.__getitem__)
    if not {"Ġ", "<|endoftext|>", "<|translate|>", "<|notimestamps|>"} <= ids.keys():
        raise ValueError("it lacks Whisper's special tokens")
    # Older tokenizers leave out the timestamps.
    return tokens + [f"<|{i * _TIMESTAMP_STEP_S:.2f}|>" for i in range(size - len(tokens))]
