"""Compares the streaming decoder with the `snac` package's whole decode."""

import random
from unittest.mock import patch

import numpy as np
import torch

from tts_engine.snac.layers import Tap


def decode_whole(model, decoder, codes, noise_offset):
    """`snac`'s own decode of [frames, 7] codes, given the noise that the stream had."""
    device = next(model.parameters()).device
    frames = torch.as_tensor(codes, device=device)

    def same_noise(shape, **_):
        positions = torch.arange(shape[-1], device=device)
        return decoder.noise(Tap(shape[-1] // len(frames), 0), noise_offset, positions).view(shape)

    books = [frames[:, slots].reshape(1, -1) for slots in ([0], [1, 4], [2, 3, 5, 6])]
    with patch("torch.randn", same_noise):
        return model.decode(books)[0, 0].cpu().numpy()


def worst_error(model, decoder, lengths, seats, seed, chunks=(1, 1, 2, 3, 5)):
    """Stream random codes in random chunks and batches. Gives the largest relative error."""
    chance = random.Random(seed)
    waiting = [np.random.default_rng([seed, n]).integers(4096, size=(n, 7)) for n in lengths]
    running, errors = {}, []
    while waiting or running:
        if waiting and len(running) < seats:
            running[decoder.open(chance.randrange(1000))] = waiting.pop(), []
        size = chance.choice(chunks)
        batch = [
            s for s in running if s.frames + size <= len(running[s][0]) and chance.random() < 0.8
        ]
        fed = [running[s][0][s.frames : s.frames + size].ravel() for s in batch]
        for stream, audio in zip(batch, decoder.decode(batch, fed), strict=True):
            running[stream][1].append(audio)
        ended = [s for s in running if s.frames == len(running[s][0])]
        for stream, tail in zip(ended, decoder.finish(ended), strict=True):
            codes, parts = running.pop(stream)
            decoder.close(stream)
            streamed = np.concatenate([*parts, tail])
            whole = decode_whole(model, decoder, codes, stream.noise_offset)
            assert streamed.shape == whole.shape == (2048 * len(codes),)
            errors.append(np.linalg.norm(streamed - whole) / np.linalg.norm(whole))
    assert len(errors) == len(lengths)
    return np.max(errors)
