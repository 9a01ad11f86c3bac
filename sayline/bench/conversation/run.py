"""`sayline bench conversation`: how soon an agent answers real callers, and what it understood."""

import asyncio
import gc
import shutil
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from sayline.bench.commands import CONVERSATION_PARTS, SERVERS
from sayline.bench.conversation.callers import talk_alone, talk_together
from sayline.bench.conversation.material import Turn, deal, load_background, load_turns, sample
from sayline.bench.conversation.report import describe, table
from sayline.bench.conversation.scores import Outcome, sum_up
from sayline.bench.conversation.servers import Server, agent_options, pipecat_agent, sayline_agent
from sayline.bench.figures import Figures, save
from sayline.bench.programs import peak_mb, reset_peak
from sayline.bench.simulators.chat_server import REPLY, instant_chat
from sayline.settings.options import Settings, UsageError
from sayline_core.audio.pcm import Pcm


@dataclass(frozen=True)
class Part:
    name: str
    turns: Sequence[Turn]
    callers: int = 1
    talk: Pcm | None = None


def main(settings: Settings, args: Namespace) -> None:
    servers, parts = _choose_servers(args), _choose_parts(args)
    if "sayline" not in servers and all(part.name == "demo" for part in parts):
        raise UsageError("Only Sayline has a demonstration model. Choose other --parts.")
    if args.reply is not None and not any(map(str.isalnum, args.reply)):
        raise UsageError("--reply must hold words.")
    gc.freeze()  # a pause to collect would count against the server
    results = asyncio.run(_bench(settings, args, servers, parts))
    print(*table(results), sep="\n")


def _choose_servers(args: Namespace) -> Sequence[str]:
    servers = args.servers or (SERVERS if args.pipecat else ["sayline"])
    if "pipecat" in servers and not (args.pipecat and shutil.which(args.pipecat)):
        raise UsageError(
            "--pipecat must be the python of an environment with pipecat-ai[webrtc,whisper,piper]."
        )
    return servers


def _choose_parts(args: Namespace) -> list[Part]:
    """With no `--parts`, all those for which there are recordings."""
    turns = load_turns(args.folder)
    fluent = sample([turn for turn in turns if turn.kind != "number"], args.turns)
    numbers = sample([turn for turn in turns if turn.kind == "number"], args.turns)
    parts = []
    for name in args.parts or CONVERSATION_PARTS:
        lacking = None
        if name == "numbers" and not numbers:
            lacking = f'recordings of the kind "number" in {args.folder}/manifest.json'
        elif name != "numbers" and not fluent:
            lacking = f"recordings other than numbers in {args.folder}"
        elif name == "background" and not args.background:
            lacking = "--background FOLDER"

        if lacking and args.parts:
            raise UsageError(f"The part {name} needs {lacking}.")
        if lacking:
            print(f"Leaving out the part {name}, which needs {lacking}.")
        elif name == "numbers":
            parts.append(Part(name, [turn.by_phone() for turn in numbers]))
        elif name == "background":
            parts.append(Part(name, fluent, talk=load_background(args.background, fluent)))
        else:
            parts.append(Part(name, fluent, args.callers if name == "crowd" else 1))
    return parts


async def _bench(
    settings: Settings, args: Namespace, servers: Sequence[str], parts: Sequence[Part]
) -> Figures:
    """The servers run one after another, so that each has the machine to itself."""
    options, reply = agent_options(settings), args.reply or REPLY
    if args.callers > Settings.max_calls:
        options["max_calls"] = str(args.callers)
    shown = {name: value for name, value in options.items() if not name.endswith("_key")}
    run = _Run({"options": shown, "reply": reply, "callers": args.callers}, args.json)
    demo = [part for part in parts if part.name == "demo"]
    instant = [part for part in parts if part.name != "demo"]
    async with instant_chat(reply) as chat:
        if "sayline" in servers and instant:
            await run.measure("sayline", sayline_agent(options, chat), instant)
        if "sayline" in servers and demo:
            await run.measure("sayline", sayline_agent(options, None), demo)
        if "pipecat" in servers and instant:
            await run.measure("pipecat", pipecat_agent(args.pipecat, settings, chat), instant)
    return run.results


@dataclass(frozen=True)
class _Run:
    """The results so far. They are saved after each part, even one that is cut short."""

    results: Figures
    json: Path | None

    async def measure(
        self, name: str, starting: AbstractAsyncContextManager[Server], parts: Sequence[Part]
    ) -> None:
        print(f"Starting {name} for: {', '.join(part.name for part in parts)}", flush=True)
        async with starting as server:
            try:
                await talk_alone(server, parts[0].turns[:1], lambda _: None)  # to warm up
                for part in parts:
                    await self._measure_part(name, server, part)
            except (aiohttp.ClientError, TimeoutError) as error:
                last_words = "\n".join(server.program.log.read_text().splitlines()[-10:])
                raise UsageError(f"A call to {name} failed ({error!r}).\n{last_words}") from error

    async def _measure_part(self, name: str, server: Server, part: Part) -> None:
        hands, pid = deal(part.turns, part.callers), server.program.process.pid
        outcomes: list[Outcome] = []

        def note(outcome: Outcome) -> None:
            outcomes.append(outcome)
            progress = f"{len(outcomes)}/{sum(map(len, hands))}"
            print(f"{name} {part.name} {progress} {describe(outcome)}", flush=True)

        began, cpu_s = time.monotonic(), time.process_time()
        costs: Figures = {}
        try:
            if part.name == "crowd":
                idle_mb = reset_peak(pid)
                await talk_together(server, hands, note)
                server.program.check()
                costs["call_mb"] = round((peak_mb(pid) - idle_mb) / part.callers, 1)
            else:
                await talk_alone(server, part.turns, note, part.talk)
            if server.is_ours:
                costs["has_turn_model"] = server.worker_pid("turn model") is not None
            if transcriber := server.worker_pid("transcriber"):
                costs["transcriber_mb"] = round(peak_mb(transcriber))
        finally:
            seconds = time.monotonic() - began
            costs["seconds"] = round(seconds)
            costs["benchmark_cores"] = round((time.process_time() - cpu_s) / seconds, 3)
            self.results.setdefault(name, {})[part.name] = costs | sum_up(outcomes)
            save(self.results, self.json)
