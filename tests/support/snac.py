"""Compares the streaming decoder with the `snac` package's whole decode."""

import random
from unittest.mock import patch

import numpy as np
import torch
from snac.layers import Snake1d

from tests.support.llm import CPU
from tts_engine.nn.snac.decoder import StreamingDecoder
from tts_engine.nn.snac.network import NOISE_SAMPLES, noise_start
from tts_engine.nn.snac.ops import Tap


def exact_decoder(model, slots, placement=CPU):
    return StreamingDecoder(model, slots, slots, placement, exact=True)


def livened(model):
    """As initialised, the signal dies away under the biases, and a wrong seam would hardly show."""
    for name, parameter in model.decoder.named_parameters():
        if name.endswith("original0"):
            parameter *= 1.5
    for module in model.modules():
        if isinstance(module, Snake1d):
            module.alpha.uniform_(0.5, 2)
    return model


def decode_whole(model, decoder, codes, noise_offset):
    """`snac`'s own decode of [frames, 7] codes, given the noise that the stream had."""
    frames, noise = torch.as_tensor(codes), decoder.network.noise.cpu()

    def same_noise(shape, **_):
        start = noise_offset + noise_start(Tap(shape[-1] // len(frames), 0))
        return noise[(start + torch.arange(shape[-1])) % NOISE_SAMPLES].view(shape)

    books = [
        frames[:, frame_positions].reshape(1, -1) for frame_positions in ([0], [1, 4], [2, 3, 5, 6])
    ]
    with patch("torch.randn", same_noise):
        return model.decode(books)[0, 0].numpy()


def worst_error(model, decoder, lengths, slots, seed, chunks=(1, 1, 2, 3, 5)):
    """Stream random codes in random chunks and batches. Gives the largest relative error."""
    chance = random.Random(seed)
    waiting = [np.random.default_rng([seed, n]).integers(4096, size=(n, 7)) for n in lengths]
    running, errors = {}, []
    while waiting or running:
        if waiting and len(running) < slots:
            running[decoder.open(chance.randrange(1000))] = waiting.pop(), []
        size = chance.choice(chunks)
        fed = {}
        for stream, (codes, _) in running.items():
            left = codes[stream.frames :]
            if chance.random() < 0.8 and not 0 < len(left) < size:
                fed[stream] = left[:size].ravel().tolist() or None
        for stream, audio in zip(fed, decoder.decode(list(fed), list(fed.values())), strict=True):
            codes, parts = running[stream]
            parts.append(audio)
            if stream.frames < len(codes) or stream.owed_samples:
                continue
            del running[stream]
            decoder.close(stream)
            streamed = np.concatenate(parts)
            whole = decode_whole(model, decoder, codes, stream.noise_offset)
            assert streamed.shape == whole.shape == (2048 * len(codes),)
            errors.append(np.linalg.norm(streamed - whole) / np.linalg.norm(whole))
    assert len(errors) == len(lengths)
    return np.max(errors)
