"""`sayline bench barge-in`: checks what was asked for, and runs the parts in turn."""

import asyncio
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import aiohttp

from sayline.bench.barge_in.material import load_clips, load_lines
from sayline.bench.barge_in.parts import Bench
from sayline.bench.commands import PARTS
from sayline.bench.figures import Figures, save
from sayline.settings.options import Settings, UsageError
from sayline_core.audio.pcm import Pcm

_JUDGE = "openai/whisper-base"


def main(settings: Settings, args: Namespace) -> None:
    parts = {part.strip() for part in args.parts.split(",")}
    if not parts <= set(PARTS):
        raise UsageError(f"Each of --parts must be one of {', '.join(PARTS)}.")
    carrier = None if args.via == "webrtc" else args.via
    if carrier and {"loss", "echo"} & parts:
        raise UsageError("The parts loss and echo run only with --via webrtc.")
    clips, lines = load_clips(args.clips), load_lines(args.text) if args.text else None
    if "heard" in parts and not any(clip.kind == "speech" for clip in clips):
        raise UsageError(f"The part heard needs speech to cut the voice; {args.clips} has none.")
    transcribe = _load_judge() if "heard" in parts else None
    headers = {"Authorization": f"Bearer {settings.api_key[0]}"} if settings.api_key else {}

    async def run() -> Bench:
        timeout = aiohttp.ClientTimeout(total=30)
        async with aiohttp.ClientSession(args.url, headers=headers, timeout=timeout) as session:
            bench = Bench(session, clips, args.calls, lines, carrier)
            figures: Figures = {"via": args.via, "calls": args.calls}
            steps = [bench.clips] if "clips" in parts or "loss" in parts else []
            steps += [bench.loss] if "loss" in parts else []
            steps += [bench.echo] if "echo" in parts else []
            steps += [partial(bench.heard, transcribe)] if transcribe else []
            for step in steps:
                figures |= await step() | {"underruns": bench.underruns, "stalls": bench.stalls}
                if carrier:
                    figures["gaps_ms"] = [round(gap * 1000) for gap in bench.gaps]
                save(figures, args.json)  # after each part, so that a later failure loses none
            return bench

    try:
        bench = asyncio.run(run())
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        problem = f"The call to {args.url} failed ({error!r}). Is the server ready?"
        raise UsageError(problem) from error
    if carrier:
        print(f"\nGaps in the voice at the carrier: {len(bench.gaps)}")
    if bench.underruns or bench.stalls:
        print(
            f"\nThe machine did not keep up: the voice ran dry {bench.underruns} times, "
            f"and its packets stalled {bench.stalls} times."
        )


def _load_judge() -> Callable[[Pcm], str]:
    from stt_engine.whisper.model import Whisper

    return partial(Whisper(_JUDGE).transcribe, language="en")
