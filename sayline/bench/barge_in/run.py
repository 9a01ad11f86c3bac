"""Checks what was asked for, and runs the parts in turn."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import aiohttp

from sayline.bench.barge_in.material import load_clips, load_lines
from sayline.bench.barge_in.parts import Bench
from sayline.bench.barge_in.scores import Figures
from sayline.settings.options import UsageError
from sayline_core.audio.pcm import Pcm

_JUDGE = "openai/whisper-base"


def bench_barge_in(
    folder: Path,
    url: str,
    api_keys: Sequence[str],
    *,
    parts: Collection[str],
    calls: int,
    text: Path | None,
    save: Callable[[Figures], object],
    via: str = "webrtc",
) -> None:
    """`save` is given all the figures after each part, so that a later failure loses none."""
    carrier = None if via == "webrtc" else via
    if carrier and {"loss", "echo"} & set(parts):
        raise UsageError("The parts loss and echo run only with --via webrtc.")
    clips, lines = load_clips(folder), load_lines(text) if text else None
    if "heard" in parts and not any(clip.kind == "speech" for clip in clips):
        raise UsageError(f"The part heard needs speech to cut the voice with; {folder} has none.")
    transcribe = _load_judge() if "heard" in parts else None
    headers = {"Authorization": f"Bearer {api_keys[0]}"} if api_keys else {}

    async def run() -> None:
        timeout = aiohttp.ClientTimeout(total=30)
        async with aiohttp.ClientSession(url, headers=headers, timeout=timeout) as session:
            bench = Bench(session, clips, calls, lines, carrier)
            figures: Figures = {"via": via}
            steps = [bench.clips] if "clips" in parts or "loss" in parts else []
            steps += [bench.loss] if "loss" in parts else []
            steps += [bench.echo] if "echo" in parts else []
            steps += [partial(bench.heard, transcribe)] if transcribe else []
            for step in steps:
                figures |= await step()
                figures |= {"calls": calls, "underruns": bench.underruns, "stalls": bench.stalls}
                if carrier:
                    figures["gaps_ms"] = [round(gap * 1000) for gap in bench.gaps]
                save(figures)
            if carrier:
                print(f"\nGaps in the voice at the carrier: {len(bench.gaps)}")
            if bench.underruns or bench.stalls:
                print(
                    f"\nThe machine did not keep up: the voice ran dry {bench.underruns} times, "
                    f"and its packets stalled {bench.stalls} times."
                )

    try:
        asyncio.run(run())
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise UsageError(f"The call to {url} failed ({error!r}). Is the server ready?") from error


def _load_judge() -> Callable[[Pcm], str]:
    from stt_engine.whisper import Whisper

    return partial(Whisper(_JUDGE).transcribe, language="en")
