"""transformers' Higgs, with our paged cache for its attention.

transformers' own caches hold one rectangular batch from start to end. With pages, each token names
its seat and position, so any streams can share a step and none is padded or copied.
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
    """Scores each seat's next row: [seat, codebook, candidate]. Scores last until the next call.

    A token overwrites whatever was at its position, so a call that failed can be made again.
    """

    def __init__(
        self, network: Any, placement: Placement, *, seats: int, pages: int, batch_size: int
    ) -> None:
        AttentionInterface.register(_ATTENTION, _attention)
        network.set_attn_implementation(_ATTENTION)
        self.seats, self.batch_size = seats, batch_size
        self._network = network
        self._ops = placement.llm_ops
        self._device = placement.device
        self._cache = KvCache(
            backbone(network),
            seats=seats,
            pages=pages,
            context=CONTEXT,
            device=placement.device,
            dtype=placement.dtype,
        )
        self._book = PageAllocator(seats, pages, self._cache.context)
        idle = np.array([self._cache.idle_seat, 0, *[0] * CODEBOOKS])
        self._step = BatchedStep(
            self._score_rows, idle, batch_size, placement.device, placement.capture()
        )

    def open(self, tokens: int) -> int | None:
        """A seat with all the pages for this many tokens, unless there is no room."""
        seat = self._book.open(tokens)
        if seat is not None:
            self._book.grow(seat, tokens)
            self._cache.table[seat].copy_(torch.from_numpy(self._book.table[seat]))
        return seat

    def close(self, seat: int) -> None:
        self._book.close(seat)

    @torch.no_grad()
    def read_prompts(self, prompts: Mapping[int, Prompt]) -> Tensor:
        """They are laid end to end, as one sequence."""
        lengths = [len(prompt.ids) for prompt in prompts.values()]
        ids, rows, seats, positions = (
            torch.from_numpy(array).to(self._device)
            for array in (
                np.concatenate([prompt.ids for prompt in prompts.values()]),
                np.concatenate([prompt.rows for prompt in prompts.values()]),
                np.repeat(list(prompts), lengths),
                np.concatenate([np.arange(length) for length in lengths]),
            )
        )
        states = self._run(seats, positions, input_ids=ids[None], audio_input_ids=rows[None])
        return self._score(states[(np.cumsum(lengths) - 1).tolist()])

    def read_rows(
        self, seats: Sequence[int], positions: Sequence[int], rows: Sequence[Codes]
    ) -> Tensor:
        return self._step(np.column_stack([seats, positions, rows]))

    @torch.no_grad()
    def _score_rows(self, numbers: Tensor) -> Tensor:
        seats, positions = columns(numbers[:, :2])
        return self._score(self._run(seats, positions, audio_input_ids=numbers[None, :, 2:]))

    def _run(self, seats: Tensor, positions: Tensor, **inputs: Tensor) -> Tensor:
        places = Places(seats, positions, self._cache.table)
        pages = places.table[seats, positions // PAGE_TOKENS]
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
