"""The benchmark's parts, and the calls that each one makes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import chain, count, pairwise, product
from typing import TypeVar

import aiohttp

from sayline.bench.barge_in import scores
from sayline.bench.barge_in.loudspeaker import Loudspeaker
from sayline.bench.barge_in.material import SENTENCES, STORY, Clip, deal
from sayline.bench.barge_in.timeline import Timeline
from sayline.bench.barge_in.trials import Trial, Trials
from sayline.bench.figures import Figures, show, spread_ms
from sayline.bench.simulators.phone_caller import Phone, ring
from sayline.bench.simulators.webrtc_caller import Caller, Loss, dial
from sayline_core.audio.pcm import Pcm

T = TypeVar("T")

LOSS_SHARE = 0.05
# Each simulated room has a gain in dB and a delay in ms.
ROOMS = tuple(product((-10, -20, -30), (60, 150, 300)))
# The utterances that a silent caller hears in each room, in seconds.
LISTENING_S = (4.0, 4.0)
# Where calls overlap, the engine is timed in a further call, alone, with this many clips.
_ENGINE_CLIPS = 12
# A gap this long between two packets means that the server or this process was stalled.
_STALL_S = 0.1
# The rate of a quick voice. Interruptions are spread over the time that such a voice would take, so
# that few come too late.
_CHARS_PER_S = 19
_EARLIEST_CUT_S = 0.2
# Multiples of this, less their whole parts, cover 0 to 1 evenly however many there are.
_GOLDEN_RATIO = 1.618034


class Bench:
    """Up to `calls` run at once. `lines` stand in for the benchmark's own texts.

    With a `carrier`, the calls go through a simulation of it, and there is no `loss` or `echo`.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession,
        clips: Sequence[Clip],
        calls: int = 1,
        lines: Sequence[str] | None = None,
        carrier: str | None = None,
    ) -> None:
        self._carrier = carrier
        self._seeds = count()
        self._session = session
        self._calls = calls
        self._free_calls = asyncio.Semaphore(calls)
        self._hands = deal(clips, calls)
        self._speech = [clip for clip in clips if clip.kind == "speech"]
        self._story = lines or STORY
        self._sentences = lines or SENTENCES
        self._clean: list[Trial] = []
        # These count over all calls. Either shows an overloaded machine, and so unreliable figures.
        self.underruns = self.stalls = 0
        # The length of each underrun of a carrier's queue in mid-utterance, in seconds.
        self.gaps: list[float] = []

    async def clips(self) -> Figures:
        alone = len(self._hands) == 1
        timed = self._clean = await _joined(self._play(hand, None, alone) for hand in self._hands)
        if not alone:
            openings = [clip.opening(1.0, 0.8) for clip in self._speech[:_ENGINE_CLIPS]]
            timed = await self._play(openings, None, time_engine=True)
        figures = scores.score_clips(self._clean)
        figures["engine_freed_ms"] = spread_ms(trial.freed_s for trial in timed)
        print(*scores.tell_clips(figures), sep="\n")
        print(f"Then until the engine was idle: {show(figures['engine_freed_ms'])}")
        return figures

    async def loss(self) -> Figures:
        """The calls of `clips`, which must have been run, once more with packets lost."""
        losses = [Loss(LOSS_SHARE, seed) for seed in range(len(self._hands))]
        lossy = await _joined(map(self._play, self._hands, losses))
        figures = scores.score_loss(lossy, self._clean)
        figures["packets"] = sum(loss.packets for loss in losses)
        figures["dropped"] = sum(loss.dropped for loss in losses)
        _tell(
            f"With {figures['dropped']} of the caller's {figures['packets']} packets lost",
            *scores.tell_clips(figures),
            f"Extra stop time, clip by clip: {show(figures['extra_stop_ms'])}",
        )
        return {"loss": figures}

    async def echo(
        self,
        rooms: Sequence[tuple[int, int]] = ROOMS,
        listening_s: Sequence[float] = LISTENING_S,
    ) -> Figures:
        async def visit(index: int) -> tuple[Figures, list[Timeline], list[Trial]]:
            gain_db, delay_ms = rooms[index]
            loudspeaker = Loudspeaker(gain_db, delay_ms, seed=index)
            turn = index % len(self._sentences)
            lines = [*self._sentences[turn:], *self._sentences[:turn]]
            async with self._call(lines, loudspeaker=loudspeaker) as trials:
                alone = [await trials.listen(seconds) for seconds in listening_s]
                over = [await trials.talk_over(clip) for clip in self._speech[index :: len(rooms)]]
            room = {"gain_db": gain_db, "delay_ms": delay_ms, "late_packets": loudspeaker.missed}
            return room | _score_room(alone, over), alone, over

        each, alone, over = zip(*await _together(map(visit, range(len(rooms)))), strict=True)
        figures = _score_room([*chain(*alone)], [*chain(*over)])
        figures["rooms"] = list(each)
        _tell(
            "With the voice coming back as echo",
            *(
                f"{room['gain_db']} dB, {room['delay_ms']:3} ms: "
                f"{scores.tell_self_interruptions(room['self_interruptions'])}; "
                f"stopped by speech in {show(room['stop_ms'])}"
                for room in each
            ),
            f"In all: {scores.tell_self_interruptions(figures['self_interruptions'])}",
            *scores.tell_clips(figures),
        )
        return {"echo": figures}

    async def heard(self, transcribe: Callable[[Pcm], str]) -> Figures:
        async def cut(indices: range) -> list[Trial]:
            async with self._call(self._sentences) as trials:
                return [await trials.cut(*self._plan_cut(index)) for index in indices]

        clips = len(self._speech)
        calls = min(self._calls, clips)
        tried = await _joined(cut(range(call, clips, calls)) for call in range(calls))
        cuts = [trial for trial in tried if trial.timeline.barged_in]
        # Transcription waits until now, when it can no longer delay a call.
        figures = scores.score_heard(cuts, [transcribe(trial.pcm) for trial in cuts])
        figures["uncut"] = len(tried) - len(cuts)
        _tell(
            "heard_text against a transcript of the audio received",
            f"Within one word in {figures['within_one_word']} of {len(cuts)} cuts, "
            f"and exact in {figures['exact']}; {figures['uncut']} more utterances were not cut",
        )
        return {"heard": figures}

    def _plan_cut(self, index: int) -> tuple[str, float, Clip]:
        text = self._sentences[index % len(self._sentences)]
        span_s = max(len(text) / _CHARS_PER_S - 3 * _EARLIEST_CUT_S, 0)
        onset_s = _EARLIEST_CUT_S + span_s * ((index + 1) * _GOLDEN_RATIO % 1)
        return text, onset_s, self._speech[index].opening(_EARLIEST_CUT_S, 0.8)

    async def _play(
        self, clips: Sequence[Clip], loss: Loss | None, time_engine: bool = False
    ) -> list[Trial]:
        async with self._call(self._story, loss, time_engine=time_engine) as trials:
            for clip in self._speech[-1:]:  # not scored: it puts the first clip in mid-call too
                await trials.talk_over(clip.opening(0.2, 0.8))
            return [await trials.talk_over(clip) for clip in clips]

    @asynccontextmanager
    async def _call(
        self,
        lines: Sequence[str],
        loss: Loss | None = None,
        loudspeaker: Loudspeaker | None = None,
        time_engine: bool = False,
    ) -> AsyncIterator[Trials]:
        via, session = self._carrier, self._session
        calling: AbstractAsyncContextManager[Caller | Phone]
        calling = ring(session, via, next(self._seeds)) if via else dial(session, loss)
        async with self._free_calls, calling as caller:
            if loudspeaker and isinstance(caller, Caller):
                await asyncio.sleep(0.2)  # its delay is set by one packet, so let their pace settle
                caller.surroundings = loudspeaker
            yield Trials(self._session, caller, lines, time_engine=time_engine)
            path = f"/v1/calls/{caller.id}"
            async with self._session.get(path, raise_for_status=True) as response:
                underruns = (await response.json())["underruns"]
            self.underruns += underruns
            self.gaps += caller.exchange.gaps if isinstance(caller, Phone) else []
            self.stalls += sum(b.at - a.at > _STALL_S for a, b in pairwise(caller.received))
            # Deleting the call leaves room for the next on a server that is at its limit.
            async with self._session.delete(path, raise_for_status=True):
                pass


def _score_room(alone: Sequence[Timeline], over: Sequence[Trial]) -> Figures:
    counts = scores.count_self_interruptions(alone)
    return {"self_interruptions": counts, **scores.score_clips(over)}


def _tell(heading: str, *lines: str) -> None:
    print(f"\n{heading}:", *lines, sep="\n  ", flush=True)


async def _together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Runs calls concurrently. The first to fail cancels the others, and its error is raised."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _joined(calls: Iterable[Awaitable[list[Trial]]]) -> list[Trial]:
    return [*chain(*await _together(calls))]
