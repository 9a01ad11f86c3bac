"""Requests, ids and frames for the tests of streamed runners."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from tts_engine.runners.interface import FrameLayout, NoFrame, TokenRequest

LAYOUT = FrameLayout(first_id=128266, frame_size=7, codebook_size=4096, stop_id=128258)
PROMPT = [128259, 128000, 1, 2, 3, 128009, 128260, 128261, 128257]
# More tokens than any server gives unasked, with both ends of the codebook.
FRAMES = [
    [0] * 7,
    [4095] * 7,
    *([7 * frame + frame_pos for frame_pos in range(7)] for frame in range(28)),
]

_USUAL = TokenRequest(
    PROMPT, max_frames=200, temperature=0.6, top_p=0.8, top_k=0, repetition_penalty=1.1, seed=5
)


def request(**changes):
    return replace(_USUAL, **changes)


def ids_of(frames):
    return [
        LAYOUT.ids_at(frame_pos)[code] for frame in frames for frame_pos, code in enumerate(frame)
    ]


def recite(script, prompt, *, most, penalty, least=0, stops=(), held_back=()):
    """A stand-in model's ids, and why it finished. It goes on past any id not in `stops`.

    It says `script` for `PROMPT` and `FRAMES` for any other, but repeats itself for a penalty that
    rewards that. It skips the ids in `held_back` until it has said `least`.
    """
    said = script if list(prompt) == PROMPT else ids_of(FRAMES)
    ids = []
    for token in [said[0]] * most if penalty < 0.1 else said + ids_of([[9] * 7]) * most:
        if token in held_back and len(ids) < least:
            continue
        ids.append(token)
        if token in stops:
            return ids, "stop"
        if len(ids) == most:
            break
    return ids, "length"


@asynccontextmanager
async def opened(make, *args, **options):
    """A runner, made and closed off the loop that a test's servers run on."""
    runner = await asyncio.to_thread(make, *args, **options)
    try:
        yield runner
    finally:
        await asyncio.to_thread(runner.close)


async def follow(runner, requests, frames=None):
    """Step as a back end does, to each request's end or `frames`. Gives all that came for each."""
    given = {request: [] for request in requests}
    going = list(requests)
    async with asyncio.timeout(60):
        while going:
            stepped = await asyncio.to_thread(runner.step, going)
            for request, item in zip(list(going), stepped, strict=True):
                if item is not NoFrame.NOT_YET:
                    given[request].append(item)
                    enough = len(given[request]) == (frames or request.max_frames)
                    if enough or not isinstance(item, list):
                        going.remove(request)
    return list(given.values())


async def speak(runner, request):
    assert runner.add(request)
    try:
        return (await follow(runner, [request]))[0]
    finally:
        runner.abort(request)
