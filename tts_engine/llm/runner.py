"""The `TokenRunner` on our own Llama. Requests join and leave between frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from tts_engine.graphs import BatchedStep, Capture, batch_sizes
from tts_engine.llm.model import Llama
from tts_engine.llm.sampler import sample
from tts_engine.token_runner import FrameLayout, TokenRequest

# Tokens in one prefill pass. Up to a few hundred, a pass costs little more than reading the
# weights, so few sizes are needed. Longer prompts take several passes.
_PREFILL_SIZES = (32, 64, 128, 192, 256, 384, 512)


@dataclass
class _Sequence:
    seat: int
    # The prompt but for its last token, until that is in the cache.
    unread: Sequence[int]
    # The newest token, which is not in the cache yet, and its position.
    token: int
    position: int


class TorchRunner:
    """A whole frame is one step on the device: seven times forward, score one slot, sample."""

    def __init__(self, model: Llama, layout: FrameLayout, capture: Capture | None) -> None:
        self._model = model
        self._layout = layout
        self._sequences: dict[TokenRequest, _Sequence] = {}
        cache, head = model.cache, model.weights.head
        self.context = cache.context

        # A slot scores its own codes alone. The first has one more candidate: the stop id.
        candidates = [list(layout.slot_ids(slot)) for slot in range(layout.slots)]
        candidates[0].append(layout.stop_id)
        self._ids = [torch.tensor(ids, device=head.device) for ids in candidates]
        self._heads = [head[ids] for ids in self._ids]

        # For each seat: its settings, a random draw for each position, and the codes so far.
        seats = cache.seats + 1
        self._settings = torch.ones(seats, 4, device=head.device)
        self._draws = torch.zeros(seats, cache.context, device=head.device)
        self._seen = torch.zeros(
            seats, layout.slots, layout.codebook_size + 1, dtype=torch.bool, device=head.device
        )

        idle = (0, cache.idle_seat, 0)  # a row is a token, its seat and its position
        self._prefill = BatchedStep(self._read, idle, _PREFILL_SIZES, head.device, capture)
        self._frame = BatchedStep(self._write, idle, batch_sizes(cache.seats), head.device, capture)

    def add(self, request: TokenRequest) -> bool:
        *unread, token = request.prompt
        new_tokens = request.max_frames * self._layout.slots
        if len(request.prompt) + new_tokens > self.context:
            raise ValueError(f"a request may hold at most {self.context} tokens")
        seat = self._model.cache.reserve(len(request.prompt) + new_tokens)
        if seat is None:
            return False
        top_k = request.top_k or self._layout.codebook_size + 1
        self._settings[seat] = torch.tensor(
            [request.temperature, request.top_p, top_k, request.repetition_penalty]
        )
        draws = np.random.default_rng(request.seed).random(new_tokens, np.float32)
        self._draws[seat, len(unread) : len(unread) + new_tokens] = torch.from_numpy(draws)
        self._seen[seat] = False
        self._sequences[request] = _Sequence(seat, unread, token, len(unread))
        return True

    def step(self, requests: Sequence[TokenRequest]) -> list[list[int] | None]:
        layout = self._layout
        sequences = [self._sequences[request] for request in requests]
        prompts = [(token, s.seat, at) for s in sequences for at, token in enumerate(s.unread)]
        self._prefill.enqueue(np.array(prompts, np.int64))
        rows = np.array([(s.token, s.seat, s.position) for s in sequences], np.int64)
        frames: list[list[int]] = self._frame(rows).tolist()
        last_slot = layout.slot_ids(layout.slots - 1)
        for sequence, codes in zip(sequences, frames, strict=True):
            sequence.unread = ()
            sequence.token = last_slot[codes[-1]]
            sequence.position += layout.slots
        return [None if codes[0] == layout.codebook_size else codes for codes in frames]

    def abort(self, request: TokenRequest) -> None:
        self._model.cache.release(self._sequences.pop(request).seat)

    def _read(self, rows: Tensor) -> Tensor:
        return self._model(*rows.unbind(1))

    def _write(self, rows: Tensor) -> Tensor:
        tokens, seats, positions = rows.T.contiguous()
        settings, seen = self._settings[seats], self._seen[seats]
        codes = []
        for slot, (ids, head) in enumerate(zip(self._ids, self._heads, strict=True)):
            logits = linear(self._model(tokens, seats, positions), head).float()
            code = sample(
                logits, seen[:, slot, : len(ids)], settings, self._draws[seats, positions]
            )
            codes.append(code)
            tokens, positions = ids[code], positions + 1
        frame = torch.stack(codes, dim=1)  # [rows, slots]
        self._seen[seats] = seen.scatter(2, frame[:, :, None], True)
        return frame
