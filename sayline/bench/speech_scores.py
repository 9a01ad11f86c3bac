"""What a model of the Orpheus family draws its tokens from, and how far two such draws differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tts_engine.models.orpheus.family import LAYOUT, Family

# A frame position's candidates are its codes, and then the stop id.
_STOP = LAYOUT.codebook_size


@dataclass(frozen=True)
class SpeechScores:
    """The logits that the server samples from: one frame position's codes, at the family's own
    settings."""

    family: Family

    def logits(self, hidden: Tensor, head: Tensor, made: Sequence[Sequence[int]]) -> Tensor:
        """For each row, those of the token that follows what the row has `made`."""
        rows = zip(hidden, made, strict=True)
        return torch.stack([self.next_logits(state, head, ids) for state, ids in rows])

    def next_logits(self, hidden: Tensor, head: Tensor, made: Sequence[int]) -> Tensor:
        """The next logits of one row, with the penalty and the temperature applied."""
        frame, frame_pos = divmod(len(made), LAYOUT.frame_size)
        ids, penalty = LAYOUT.ids_at(frame_pos), self.family.repetition_penalty
        scores = head[ids.start : ids.stop] @ hidden, head[LAYOUT.stop_id, None] @ hidden
        logits = torch.cat(scores).to("cpu", torch.float64)
        if frame_pos or frame < self.family.min_frames:
            logits[_STOP] = -torch.inf
        seen = [token - ids.start for token in made[frame_pos :: LAYOUT.frame_size]]
        logits[seen] = torch.where(logits > 0, logits / penalty, logits * penalty)[seen]
        return logits / self.family.temperature

    def chances(self, logits: Tensor) -> Tensor:
        """The probabilities after top-p. The token that reaches the threshold is kept."""
        chances = logits.softmax(-1)
        ranked = chances.sort(descending=True).values
        last = (ranked.cumsum(-1)[..., :-1] < self.family.top_p).sum(-1, keepdim=True)
        kept = chances.where(chances >= ranked.gather(-1, last), 0)
        return kept / kept.sum(-1, keepdim=True)

    def token(self, pick: int, made: Sequence[int]) -> int:
        return (
            LAYOUT.stop_id if pick == _STOP else LAYOUT.ids_at(len(made) % LAYOUT.frame_size)[pick]
        )

    def compare(self, expected: Sequence[Tensor], got: Sequence[Tensor]) -> dict[str, Any]:
        """Each holds a sequence's logits, [tokens, candidates].

        The KL divergence is taken before top-p, after which it could be infinite. The total
        variation is taken after it, and is the least share of draws that must differ.
        """
        places = torch.cat([torch.arange(len(each)) % LAYOUT.frame_size for each in expected])
        exact, rounded = torch.cat(list(expected)), torch.cat(list(got))
        chances = self.chances(exact)
        gaps = (chances - self.chances(rounded)).abs()

        def figures(rows: Tensor) -> dict[str, float]:
            variation = float(gaps[rows].sum(1).mean() / 2)
            return divergence(exact[rows], rounded[rows]) | {"total_variation": variation}

        return {
            **figures(places >= 0),
            "slots": [figures(places == place) for place in places.unique()],
            "stop": {
                "places": int((chances[:, _STOP] > 0).sum()),
                "largest_change": float(gaps[:, _STOP].max()),
            },
        }


def divergence(expected: Tensor, got: Tensor) -> dict[str, float]:
    """The mean KL divergence of rows of logits, and the share with the same likeliest token."""
    expected, got = expected.log_softmax(1), got.log_softmax(1)
    terms = (expected.exp() * (expected - got)).where(expected != -torch.inf, 0)
    same = expected.argmax(1) == got.argmax(1)
    return {"kl": float(terms.sum(1).mean()), "same_top_1": float(same.float().mean())}
