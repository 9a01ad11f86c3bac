"""Higgs Audio v2: an LLM that writes eight delayed codebooks, and a vocoder that streams them."""

DEFAULT_MODEL = "bosonai/higgs-audio-v2-generation-3B-base"
# The conversion that transformers' own Higgs is built and tested with.
DEFAULT_CODEC = "eustlb/higgs-audio-v2-tokenizer"
PACKAGES = ("torch", "transformers", "safetensors", "tokenizers", "psutil", "snac")
