"""transformers' Higgs, with our paged cache for its attention.

transformers' own caches hold one rectangular batch from start to end. With pages, each token names
its slot and position, so any streams can share a step and none is padded or copied.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from tts_engine.models.higgs.delay import CANDIDATES, CODEBOOKS, Codes
from tts_engine.models.higgs.prompt import Prompt
from tts_engine.nn.graphs import BatchedStep, columns
from tts_engine.nn.llm.cache import PAGE_TOKENS, KvCache
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.ops import Places
from tts_engine.nn.llm.page_allocator import PageAllocator
from tts_engine.nn.placement import Placement

# The most tokens in one sequence. A recording and its transcript may take half.
CONTEXT = 4096
_ATTENTION = "sayline_paged"


def backbone(network: Any) -> LlamaConfig:
    """As far as a cache can tell, Higgs is a Llama."""
    return LlamaConfig.from_json(network.config.to_dict() | {"model_type": "llama"})


class Llm:
    """Scores each slot's next row: [slot, codebook, candidate]. Scores last until the next call.

    A token overwrites whatever was at its position, so a call that failed can be made again.
    """

    def __init__(
        self, network: Any, placement: Placement, *, slots: int, pages: int, batch_size: int
    ) -> None:
        AttentionInterface.register(_ATTENTION, _attention)
        network.set_attn_implementation(_ATTENTION)
        self.slots, self.batch_size = slots, batch_size
        self._network = network
        self._ops = placement.llm_ops
        self._device = placement.device
        self._cache = KvCache(
            backbone(network),
            slots=slots,
            pages=pages,
            context=CONTEXT,
            device=placement.device,
            dtype=placement.dtype,
        )
        self._book = PageAllocator(slots, pages, self._cache.context)
        idle = np.array([self._cache.idle_slot, 0, *[0] * CODEBOOKS])
        self._step = BatchedStep(
            self._score_rows, idle, batch_size, placement.device, placement.capture()
        )

    def open(self, tokens: int) -> int | None:
        """A slot with all the pages for this many tokens, unless there is no room."""
        slot = self._book.open(tokens)
        if slot is not None:
            self._book.grow(slot, tokens)
            self._cache.table[slot].copy_(torch.from_numpy(self._book.table[slot]))
        return slot

    def close(self, slot: int) -> None:
        self._book.close(slot)

    @torch.no_grad()
    def read_prompts(self, prompts: Mapping[int, Prompt]) -> Tensor:
        """They are laid end to end, as one sequence."""
        lengths = [len(prompt.ids) for prompt in prompts.values()]
        ids, rows, slots, positions = (
            torch.from_numpy(array).to(self._device)
            for array in (
                np.concatenate([prompt.ids for prompt in prompts.values()]),
                np.concatenate([prompt.rows for prompt in prompts.values()]),
                np.repeat(list(prompts), lengths),
                np.concatenate([np.arange(length) for length in lengths]),
            )
        )
        states = self._run(slots, positions, input_ids=ids[None], audio_input_ids=rows[None])
        return self._score(states[(np.cumsum(lengths) - 1).tolist()])

    def read_rows(
        self, slots: Sequence[int], positions: Sequence[int], rows: Sequence[Codes]
    ) -> Tensor:
        return self._step(np.column_stack([slots, positions, rows]))

    @torch.no_grad()
    def _score_rows(self, numbers: Tensor) -> Tensor:
        slots, positions = columns(numbers[:, :2])
        return self._score(self._run(slots, positions, audio_input_ids=numbers[None, :, 2:]))

    def _run(self, slots: Tensor, positions: Tensor, **inputs: Tensor) -> Tensor:
        places = Places(slots, positions, self._cache.table)
        pages = places.table[slots, positions // PAGE_TOKENS]
        offsets = positions % PAGE_TOKENS

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache = self._cache.layers[layer]
            cache[0, pages, :, offsets] = keys
            cache[1, pages, :, offsets] = values
            return self._ops.attend(queries.contiguous(), cache, places)

        output = self._network.model(
            **inputs, position_ids=positions[None], use_cache=False, attend=attend
        )
        states: Tensor = output.last_hidden_state[0]
        return states

    def _score(self, states: Tensor) -> Tensor:
        scores: Tensor = self._network.audio_lm_head(states)
        return scores.view(-1, CODEBOOKS, CANDIDATES)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, attend: Any, **_: Any
) -> tuple[Tensor, None]:
    """transformers gives [1, head, token, dim], and wants [1, token, head, dim]."""
    by_token = (each[0].transpose(0, 1) for each in (query, key, value))
    return attend(module.layer_idx, *by_token)[None], None
