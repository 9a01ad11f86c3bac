"""Loads SNAC into the `snac` package's own modules."""

from typing import Any

import torch
from snac import SNAC

from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource, read_json, reading

FILES = ("config.json", "pytorch_model.bin")

SNAC_24KHZ: dict[str, Any] = {
    "sampling_rate": 24000,
    "encoder_dim": 48,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_dim": 1024,
    "decoder_rates": [8, 8, 4, 2],
    "attn_window_size": None,
    "codebook_size": 4096,
    "codebook_dim": 8,
    "vq_strides": [4, 2, 1],
    "noise": True,
    "depthwise": True,
}
# What Orpheus's tokens assume of a codec. Its widths are free.
_FIXED = ("sampling_rate", "decoder_rates", "attn_window_size", "codebook_size", "vq_strides")


def load_snac(source: ModelSource) -> SNAC:
    config_path, weights_path = map(source.file, FILES)
    config = read_json(config_path)
    for key in _FIXED:
        if config.get(key, ...) != SNAC_24KHZ[key]:
            raise ModelError(
                f"{source.name} is not SNAC at 24 kHz: its {key} is not {SNAC_24KHZ[key]}. "
                "Give --codec hubertsiuzdak/snac_24khz, or a folder that holds it."
            )
    with reading(config_path):
        model = SNAC(**config)
    with reading(weights_path):
        # The file is a pickle, which could run code. torch's weight norm takes both the older
        # names (weight_g, weight_v) and the newer ones.
        model.load_state_dict(torch.load(weights_path, "cpu", weights_only=True))
    return model.eval().requires_grad_(False)


def random_snac() -> SNAC:
    return SNAC(**SNAC_24KHZ).eval().requires_grad_(False)
