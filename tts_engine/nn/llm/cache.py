"""The paged KV cache's tensors."""

import math

import torch

from tts_engine.nn.llm.config import LlamaConfig

PAGE_TOKENS = 64


def pages_for(tokens: int) -> int:
    return math.ceil(tokens / PAGE_TOKENS)


def page_bytes(config: LlamaConfig, dtype: torch.dtype) -> int:
    return config.layers * 2 * config.kv_heads * PAGE_TOKENS * config.head_dim * dtype.itemsize


class KvCache:
    """Keys and values in pages, and for each slot the table of the pages that it holds.

    One more slot and one more page are scratch, for the rows that pad a batch.
    """

    def __init__(
        self,
        config: LlamaConfig,
        *,
        slots: int,
        pages: int,
        context: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.slots = self.idle_slot = slots
        self.pages = self.idle_page = pages
        self.context = min(context, pages * PAGE_TOKENS)
        # A layer's is [keys or values, page, KV head, token, head_dim]. Nothing past a
        # sequence's end is ever read, so it needs no clearing.
        shape = (2, pages + 1, config.kv_heads, PAGE_TOKENS, config.head_dim)
        self.layers = [torch.empty(shape, device=device, dtype=dtype) for _ in range(config.layers)]
        self.table = torch.full((slots + 1, pages_for(self.context)), pages, device=device)
