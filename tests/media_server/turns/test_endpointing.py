"""When a turn ends in a whole call, by its words, the model's verdict and the settings."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from media_server.turns.settings import TurnSettings
from tests.support.agent import STALL, ScriptedEar
from tests.support.pitches import rigged

SENTENCE, FRAGMENT = "I have a question.", "I have a."


class Judge:
    def __init__(self, verdict):
        self.verdict, self.asked, self.open = verdict, 0, 0

    async def finished(self, pcm):
        self.asked += 1
        self.open += 1
        try:
            return await asyncio.Future() if self.verdict is STALL else self.verdict
        finally:
            self.open -= 1


@asynccontextmanager
async def listening(words, verdict=None):
    ear, judge = ScriptedEar(words), Judge(verdict)
    async with rigged(ear, settings=TurnSettings(), end_of_turn_detector=judge) as rig:
        rig.ear, rig.judge = ear, judge
        rig.tell("configure", transcripts=True)
        yield rig


async def wait_after_a_sound(rig):
    await rig.sound(0.8)
    turns, start = len(rig.of("caller.stopped")), rig.now
    while len(rig.of("caller.stopped")) == turns and rig.now < start + 5:
        await rig.run(0.02)
    return pytest.approx(rig.now - start, abs=0.05)


@pytest.mark.parametrize(
    ("words", "verdict", "wait_s", "asked"),
    [
        (SENTENCE, None, 0.35, 1),
        (SENTENCE, 0.9, 0.35, 1),
        (SENTENCE, 0.1, 0.7, 1),
        (SENTENCE, 0.6, 0.53, 1),
        (SENTENCE, STALL, 0.35, 1),
        ("Turn it on.", 0.1, 1.2, 1),
        (FRAGMENT, 0.9, 2, 0),
        ("4, 1, 5.", 0.9, 2, 0),
        ("[coughs]", 0.1, 0.5, 0),
        (STALL, 0.9, 2, 0),
    ],
)
async def test_the_words_decide_and_the_model_is_asked_if_it_matters(words, verdict, wait_s, asked):
    async with listening(words, verdict) as rig:
        assert await wait_after_a_sound(rig) == wait_s
        await rig.run(0.1)
        assert (rig.judge.asked, rig.judge.open) == (asked, 0)


@pytest.mark.parametrize(
    ("messages", "verdict", "wait_s"),
    [
        ([{"end_of_turn_ms": 700}], 0.1, 0.7),
        ([{"turn_detection": "silence"}], 0.1, 0.5),
        ([{"transcripts": False}], 0.1, 0.5),
        ([{"end_of_turn_ms": 250, "turn_detection": "auto"}], None, 1),
        ([{"longest_pause_ms": 800}], None, 0.8),
        ([{"turn_detection": "semantic_vad"}, {"end_of_turn_ms": 700}], 0.9, 0.24),
        ([{"turn_detection": "semantic_vad"}], None, 0.5),
        ([{"turn_detection": "semantic_vad", "longest_pause_ms": 1500}], 0.1, 1.5),
    ],
)
async def test_a_client_gets_what_it_asks_for(messages, verdict, wait_s):
    async with listening(FRAGMENT, verdict) as rig:
        for message in messages:
            rig.tell("configure", **message)
        assert await wait_after_a_sound(rig) == wait_s


async def test_a_question_holds_through_the_pauses_of_its_answer_and_until_the_next():
    async with listening("It's 41.") as rig:
        rig.tell("say", text="90 What is your phone number?")
        rig.tell("say", text="90 Go ahead.")
        await rig.run(2)
        for _ in range(2):
            await rig.sound(0.8)
            await rig.run(1.2)
        rig.ear.words = "It's 415 555 0134."
        assert await wait_after_a_sound(rig) == 0.5
        assert rig.story.count("caller.stopped") == 1

        await rig.run(0.1)
        rig.tell("say", text="90 Thanks.")
        await rig.run(2)
        rig.ear.words = "It's 41."
        assert await wait_after_a_sound(rig) == 0.35


async def test_late_words_end_the_turn_when_they_come():
    async with listening(SENTENCE) as rig:
        known, transcribe = asyncio.Event(), rig.ear.transcribe

        async def slowly(*arguments, **options):
            await known.wait()
            return await transcribe(*arguments, **options)

        rig.ear.transcribe = slowly
        await rig.sound(0.8)
        await rig.run(1)
        assert not rig.of("caller.stopped")
        known.set()
        await rig.run(0.2)
        assert rig.of("caller.transcript") and not rig.judge.asked
