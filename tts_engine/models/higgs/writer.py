"""Writes rows for many streams at once, each by its own settings and seed."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_engine.models.higgs.delay import CANDIDATES, CODEBOOKS, CODES, DELAY_ROWS, Codes, Pattern
from tts_engine.models.higgs.llm import Llm
from tts_engine.models.higgs.prompt import Prompt
from tts_engine.nn.llm import ops

# Prompts wait for a later step once this many tokens are being read, or a burst of new utterances
# would hold up those that are playing.
_PROMPT_TOKENS = 1024
_NO_LIMITS = (1.0, 1.0, CANDIDATES, 1.0)


@dataclass(frozen=True)
class Settings:
    """Named as in generation_config.json. The defaults are those of its authors' script."""

    temperature: float = 1.0
    top_p: float = 0.95
    top_k: int = 50
    # Repetition-aware sampling: a code that is among the last `ras_win_len` of its codebook this
    # often is drawn again with no limits. Without that, the model can get stuck in silence.
    ras_win_len: int = 7
    ras_win_max_num_repeat: int = 2

    def overridden(self, values: Mapping[str, Any]) -> "Settings":
        """By those of `values` that are settings, and not None."""
        return Settings(
            **{
                name: own if values.get(name) is None else type(own)(values[name])
                for name, own in vars(self).items()
            }
        )

    @property
    def limits(self) -> tuple[float, ...]:
        """As `ops.sample` takes them."""
        top_k = 1 if self.temperature == 0 else self.top_k or CANDIDATES
        return self.temperature, self.top_p, top_k, 1.0


class Generation:
    """The rows that the model generates for one prompt."""

    def __init__(
        self, slot: int, prompt: Prompt, settings: Settings, seed: int, max_frames: int
    ) -> None:
        self.slot, self.prompt, self.settings = slot, prompt, settings
        self._seed = seed
        self._max_rows = max_frames + DELAY_ROWS
        self._pattern = Pattern()
        self._recent: deque[Codes] = deque(maxlen=settings.ras_win_len)
        self.last_row: Codes = prompt.rows[-1]
        self.rows = 0

    @property
    def ended(self) -> bool:
        return self._pattern.ended

    @property
    def cut_off(self) -> bool:
        return self.rows >= self._max_rows and not self.ended

    def draws(self) -> NDArray[np.float32]:
        """They follow from the seed and the row's number, so a step can be taken again."""
        return np.random.default_rng([self._seed, self.rows]).random((2, CODEBOOKS), np.float32)

    def add(self, limited: Codes, unlimited: Codes) -> Codes | None:
        """Make the next row out of two draws for each codebook. Returns the frame it completes."""
        repeats = (np.reshape(self._recent, (-1, CODEBOOKS)) == limited).sum(0)
        stuck = (repeats >= self.settings.ras_win_max_num_repeat) & (limited < CODES)
        row = self.last_row = np.where(stuck, unlimited, limited)
        self._pattern.mark(row)
        self._recent.append(row)
        self.rows += 1
        return self._pattern.add(row)


def write_rows(llm: Llm, generations: Sequence[Generation]) -> dict[Generation, Codes | None]:
    """Adds a row to each generation, and gives the frame that it completes. New ones may wait.

    If this raises, no generation has changed.
    """
    new, tokens = [], 0
    for generation in generations:
        if not generation.rows and tokens < _PROMPT_TOKENS:
            new.append(generation)
            tokens += len(generation.prompt.ids)
    going = [generation for generation in generations if generation.rows]
    scores = []
    if new:
        scores.append(llm.read_prompts({generation.slot: generation.prompt for generation in new}))
    if going:
        slots, rows = [each.slot for each in going], [each.last_row for each in going]
        positions = [len(generation.prompt.ids) + generation.rows - 1 for generation in going]
        scores.append(llm.read_rows(slots, positions, rows))
    if not scores:
        return {}
    drawn = _sample(torch.cat(scores), new + going)
    return {each: each.add(*codes) for each, codes in zip(new + going, drawn, strict=True)}


def _sample(scores: Tensor, generations: Sequence[Generation]) -> Codes:
    """[generation, with its limits or without, codebook]. Drawing both saves a device sync."""
    scores = scores[:, None].expand(-1, 2, -1, -1).reshape(-1, CANDIDATES)
    limits = np.array([(each.settings.limits, _NO_LIMITS) for each in generations], np.float32)
    settings = torch.from_numpy(limits.reshape(-1, 4).repeat(CODEBOOKS, 0)).to(scores.device)
    draws = torch.from_numpy(np.ravel([each.draws() for each in generations])).to(scores.device)
    unpenalised = torch.zeros_like(scores, dtype=torch.bool)
    codes: Codes = ops.sample(scores, unpenalised, settings, draws).cpu().numpy()
    return codes.reshape(-1, 2, CODEBOOKS)
