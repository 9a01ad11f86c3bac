"""Picks tokens on the device, each row by its own settings."""

import torch
from torch import Tensor

# Dividing by this in place of a temperature of 0 leaves all the probability with the best token.
_GREEDY = 1e-5


def sample(logits: Tensor, seen: Tensor, settings: Tensor, draws: Tensor) -> Tensor:
    """Penalty, temperature, top-k, top-p: vLLM's order, which Orpheus's settings were chosen in.

    `logits` (float32) and `seen` are [rows, candidates]. `settings` is [rows, 4]: temperature,
    top-p, top-k and penalty. `draws` has a uniform number from [0, 1) for each row; with the
    randomness given, a row's token cannot depend on what else is in the batch.
    """
    temperature, top_p, top_k, penalty = settings[:, :, None].unbind(1)
    logits = torch.where(seen, torch.where(logits > 0, logits / penalty, logits * penalty), logits)
    ranked, order = (logits / temperature.clamp(min=_GREEDY)).sort(descending=True)
    rank = torch.arange(logits.shape[1], device=logits.device)
    mass = ranked.masked_fill(rank >= top_k, -torch.inf).softmax(-1).cumsum(-1)
    # The nucleus ends with the token that takes its mass to top-p.
    last = (mass < top_p * mass[:, -1:]).sum(-1, keepdim=True)
    chosen = (mass < draws[:, None] * mass.gather(1, last)).sum(-1, keepdim=True)
    return order.gather(1, chosen)[:, 0]
