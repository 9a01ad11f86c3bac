"""A recording as the turn that the model would have spoken, to go before a prompt."""

import torch
from snac import SNAC

from sayline_core.audio.pcm import Pcm
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.models.orpheus.prompt import Encode, build_turn

_END_OF_AI_TURN = 128262


def build_example(encode: Encode, snac: SNAC, transcript: str, pcm: Pcm) -> list[int]:
    """`snac` is on the CPU, where this takes none of the GPU's time or memory from calls."""
    with torch.inference_mode():
        coarse, middle, fine = snac.encode(torch.tensor(pcm)[None, None] / 32768)
    halves = torch.cat([middle.view(-1, 2, 1), fine.view(-1, 2, 2)], dim=2)
    frames = torch.cat([coarse.view(-1, 1), halves.flatten(1)], dim=1)
    ids = frames + LAYOUT.first_id + LAYOUT.codebook_size * torch.arange(LAYOUT.frame_size)
    audio = ids.flatten().tolist()
    return [*build_turn(encode, transcript), *audio, LAYOUT.stop_id, _END_OF_AI_TURN]
