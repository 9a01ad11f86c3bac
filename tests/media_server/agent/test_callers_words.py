"""Whatever a caller says reaches the model and the events, once and in order.

Each of the caller's words is a tone of its own pitch, so the transcriber here can tell exactly
which of them were in the audio that it was given.
"""

import asyncio
import random
import re
from contextlib import asynccontextmanager

import pytest

from chat_engine.interface import ToolCall
from media_server.agent.agent import AgentConfig
from media_server.agent.reply import ReplyOptions
from media_server.call.events import TurnStarted, TurnStopped, TurnTranscribed
from media_server.call.messages import Configure
from media_server.turns.detector import MAX_TURN_MS
from media_server.turns.intents import VoicePosition, is_answer
from stt_engine.interface import TranscriptionError
from tests.support.agent import Ear, ScriptedResponder
from tests.support.audio import pitch, sounds, tone
from tests.support.pitches import rigged, whole

LONG_REPLY = [f" {300 + 100 * n}" for n in range(1, 21)]


class PitchReader(Ear):
    """Serves one request at a time. Like a real worker, it finishes one that was cancelled."""

    def __init__(self, delay):
        self.delay, self.words, self.lengths_s, self._free_at = delay, {}, [], 0

    async def transcribe(self, pcm, language=None):
        clock = asyncio.get_running_loop().time
        self.lengths_s.append(len(pcm) / 16000)
        while clock() < self._free_at:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self._free_at = clock() + self.delay()
        await asyncio.sleep(self._free_at - clock())
        parts = [pcm[round(a * 16000) : round(b * 16000)] for a, b in sounds(pcm, rate=16000)]
        return " ".join(self.words[round(pitch(part, 16000) / 20) * 20] for part in parts)


@asynccontextmanager
async def talking(script=("400", " 500"), delay=lambda: 0.1, greeting=None):
    ear, model = PitchReader(delay), ScriptedResponder(script)
    async with rigged(ear, AgentConfig(model, True, ReplyOptions(), greeting)) as rig:
        rig.ear, rig.model, rig.all_events = ear, model, []
        rig.call.events.watch(rig.all_events.append)
        yield rig


async def speak(rig, word, seconds=0.4, then=0.0, level=0.5):
    hz = next((hz for hz, known in rig.ear.words.items() if known == word), None)
    hz = hz or 2600 + 20 * len(rig.ear.words)  # far from the voice, or it would pass for an echo
    rig.ear.words[hz] = word
    await rig.feed(tone(seconds, hz=hz, rate=16000, level=level))
    await rig.run(then)


def transcripts(rig):
    return [event["text"] for event in rig.all_events if event["type"] == "caller.transcript"]


def told(rig):
    return [message.text for message in rig.model.prompts[-1].messages if message.role == "user"]


def numbered(texts):
    return re.findall(r"w\d+", " ".join(texts))


@pytest.mark.parametrize("seed", range(20))
async def test_with_any_timing_each_word_arrives_once_and_in_order(seed):
    chance, said = random.Random(seed), []
    slowest_s = chance.choice([0.1, 1, 3])
    scripts = [["400"], ["400", " 500?"], LONG_REPLY[:6], LONG_REPLY]
    async with talking(
        lambda _: chance.choice(scripts), lambda: chance.uniform(0, slowest_s)
    ) as rig:
        for count in range(16):
            if chance.random() < 0.15:
                await speak(rig, "yeah", 0.3, chance.choice([0.2, 1, 2]))
            said.append(f"w{count}")
            gap_s = chance.choice([0.1, 0.2, 0.46, 0.54, 0.7, 1.2, 2, 4])
            await speak(rig, said[-1], chance.choice([0.2, 0.3, 0.5, 0.9]), gap_s)
        await rig.run(1)
        while len(numbered(transcripts(rig))) < len(said) and len(rig.packets) < 4000:
            await rig.run(1)
        await rig.run(1)
        assert numbered(told(rig)) == said
        await speak(rig, "w99", 0.4, chance.uniform(0, 1))
    assert numbered(transcripts(rig)) == [*said, "w99"]
    assert rig.all_events[-1]["type"] == "call.ended"
    assert not rig.of("error")


@pytest.mark.parametrize("after_s", [0.8, 5], ids=["over the reply", "in silence"])
async def test_the_words_of_a_caller_who_has_moved_away_arrive_once_and_in_order(after_s):
    async with talking(LONG_REPLY[:10]) as rig:
        events, said = [], [f"w{count}" for count in range(8)]
        rig.call.events.subscribe(events.append)
        await speak(rig, said[0], 1, then=after_s)
        for word in said[1:]:
            await speak(rig, word, 0.4, then=0.1, level=0.06)
        await rig.run(3)
        assert numbered(told(rig)) == numbered(transcripts(rig)) == said
    started, stopped, transcribed = (
        [event.user_turn for event in events if isinstance(event, kind)]
        for kind in (TurnStarted, TurnStopped, TurnTranscribed)
    )
    assert started == stopped == transcribed


async def test_short_digits_over_the_voice_outlast_a_busy_transcriber():
    async with talking(delay=lambda: 3) as rig:
        rig.tell("say", text="".join(LONG_REPLY * 3))
        for count in range(6):
            await speak(rig, f"w{count}", 0.18, then=0.8)
        await rig.run(12)
        assert told(rig) == ["w0 w1 w2 w3 w4 w5"]


@pytest.mark.parametrize(
    ("text", "word", "is_turn"),
    [
        ("400 500 600 700?", "Yes", True),
        ("400 500 600 700?", "Mm-hm", True),
        ("400 500? 600 700 800 900 1000 1100", "Yes", True),
        ("400 500 600 700.", "Yes", True),
        ("400 500 600 700.", "Mm-hm", False),
        ("400 500 600 700 800 900 1000 1100 1200 1300?", "Yes", False),
    ],
)
async def test_a_yes_at_the_end_of_a_question_is_a_turn(text, word, is_turn):
    async with talking() as rig:
        rig.tell("say", text=text)
        await rig.run(0.96)
        await speak(rig, word, 0.3, then=4)
        assert transcripts(rig) == [word] * is_turn
        assert len(rig.model.prompts) == is_turn


@pytest.mark.parametrize(
    ("heard", "unheard", "answers"),
    [
        ("Shall I book that", " for you?", True),
        ("Je vous le réserve", " pour demain ? C'est gratuit, et sans aucun engagement.", True),
        ("要我帮您", "预订吗？这样您明天就可以直接过来了。", True),
        ("Is that right? It is the", " table by the window, at eight o'clock.", True),
        ("Is that right? It is the table by", " the window, at eight o'clock.", False),
        ("", "", True),
    ],
)
def test_where_a_yes_is_an_answer(heard, unheard, answers):
    assert is_answer("Yes.", VoicePosition(heard, unheard)) == answers


@pytest.mark.parametrize("gaps_s", [(0.1, 0.1, 0.3), (0.1,)], ids=["pauses", "no pauses"])
async def test_a_monologue_is_transcribed_in_short_segments_as_it_comes(gaps_s):
    async with talking(delay=lambda: 0.3) as rig:
        said = [f"w{count}" for count in range(MAX_TURN_MS // 1000 + 20)]
        for count, word in enumerate(said):
            await speak(rig, word, 0.9, gaps_s[count % len(gaps_s)])
        await rig.run(1.5)
        assert (numbered(transcripts(rig)), len(transcripts(rig))) == (said, 2)
        assert numbered(told(rig)) == said
        assert max(rig.ear.lengths_s) < 21
        assert rig.of("speech.started")


async def test_the_line_closes_at_once_and_other_clients_still_get_the_last_words():
    async with talking(delay=lambda: 2) as rig:
        rig.may_end = True
        await speak(rig, "I need to cancel it", 1, then=0.3)
        rig.call.end("disconnected")
        assert rig.events[-1]["type"] == "call.ended"
    assert [event["type"] for event in rig.all_events[-2:]] == ["caller.transcript", "call.ended"]
    assert (transcripts(rig), len(rig.of("call.ended"))) == (["I need to cancel it"], 1)


async def test_a_caller_who_sends_hangup_gets_their_last_words_first():
    async with talking(delay=lambda: 2) as rig:
        rig.may_end = True
        await speak(rig, "Cancel it", 1, then=0.02)
        rig.tell("hangup")
        await rig.run(3)
        assert rig.story.endswith("caller.transcript hangup")


GOODBYE = ["900", " 1000", ToolCall("c1", "end_call", "{}")]


async def test_no_tool_runs_for_a_reply_that_was_dropped_unheard():
    async with talking(GOODBYE) as rig:
        await speak(rig, "Thanks for that", 0.8, then=0.7)
        assert len(rig.of("agent.text")) == 1
        rig.model.script = ["400"]
        await speak(rig, "but one more question", 1, then=20)
        assert not (rig.of("agent.tool_call") or rig.of("error"))
        assert rig.words[-1:] == whole(400)
        assert not any(message.tool_calls for message in rig.model.prompts[-1].messages)


async def test_a_tool_runs_once_the_first_word_has_been_heard():
    async with talking(GOODBYE) as rig:
        await speak(rig, "Thanks", 0.8, then=2)
        assert rig.story.endswith("started agent.timing agent.tool_call completed")


@pytest.mark.parametrize(("word", "runs"), [("No, wait", False), ("(coughs)", True)])
async def test_a_tool_waits_while_the_caller_makes_a_sound(word, runs):
    written = asyncio.Event()
    async with talking([written, GOODBYE[-1]]) as rig:
        await speak(rig, "Book it", 0.8, then=1)
        rig.model.script = ["400"]
        await speak(rig, word, 0.4)
        written.set()
        await rig.run(2)
        assert len(rig.of("agent.tool_call")) == runs


@pytest.mark.parametrize(
    ("words", "options", "goes_on"),
    [
        ("Wait, one more thing", {}, True),
        ("Okay, thank you, bye-bye!", {}, False),
        ("(coughs)", {}, False),
        ("Wait, one more thing", {"interruptible": False}, False),
    ],
)
async def test_talking_over_the_goodbye_withdraws_the_agents_hang_up(words, options, goes_on):
    async with talking() as rig:
        rig.may_end = True
        rig.tell("say", text="900 1000", **options)
        rig.tell("hangup")
        await rig.run(0.4)
        await speak(rig, words, 1, then=3)
        assert rig.call.state == ("active" if goes_on else "ended")
        assert len(rig.of("hangup.withdrawn")) == goes_on
        assert (rig.words[-2:] == whole(400, 500)) == goes_on
        assert transcripts(rig) == [words] * (words != "(coughs)")


@pytest.mark.parametrize(
    ("words", "after_s", "then_heard"),
    [
        ("Hello?", 0.1, [600, 700, 800, 900]),
        ("I want to cancel", 0.1, [600, 700, 800, 900, 400, 500]),
        ("I want to cancel", 1.0, [400, 500]),
    ],
)
async def test_a_greeting_that_is_talked_over_at_its_start_is_said_again(
    words, after_s, then_heard
):
    async with talking(greeting="600 700 800 900") as rig:
        rig.call.connected()
        await rig.run(after_s)
        await speak(rig, words, 0.8)
        rig.packets.clear()
        await rig.run(4)
        assert rig.words == whole(*then_heard)
        assert words in [item.text for item in rig.call.conversation.items]


async def test_a_short_yes_is_judged_by_where_the_voice_stood_when_it_was_said():
    async with talking(delay=lambda: 3) as rig:
        rig.tell("say", text="400 500 600?" + "".join(LONG_REPLY))
        await rig.run(0.96)
        await speak(rig, "Yes", 0.18, then=8)
        assert transcripts(rig) == ["Yes"]


async def test_a_yes_before_the_replys_first_sound_is_a_turn():
    async with talking() as rig:
        rig.engine.ready.clear()
        await speak(rig, "Let me see", 0.8, then=0.6)
        await speak(rig, "Yes", 0.3, then=1)
        assert transcripts(rig) == ["Let me see", "Yes"]


async def test_on_a_line_that_sends_no_silence_an_old_backchannel_stays_out_of_the_next_turn():
    async with talking() as rig:
        rig.tell("say", text="".join(LONG_REPLY))
        await rig.run(0.5)
        for word in ("yeah", "w1"):
            await speak(rig, word, 0.4, then=0.06)
            await rig.run(9, level=0)
        assert transcripts(rig) == ["w1"]


async def refuse(*_):
    raise TranscriptionError("it is down")


async def test_a_turn_is_answered_though_a_noise_after_it_cannot_be_transcribed():
    async with talking(delay=lambda: 2) as rig:
        await speak(rig, "w1", 0.8, then=0.8)
        rig.ear.transcribe = refuse
        await speak(rig, "(coughs)", 0.1, then=4)
        assert (told(rig), rig.words) == (["w1"], whole(400, 500))


async def test_a_reply_that_is_heard_after_a_notice_runs_its_tool():
    async with talking(GOODBYE) as rig:
        rig.tell("say", text="".join(LONG_REPLY), interruptible=False)
        await speak(rig, "Book it", 0.8, then=1.5)
        rig.model.script = ["400"]
        await speak(rig, "for two", 1, then=7)
        assert (rig.words[20:], len(rig.of("agent.tool_call"))) == (whole(900, 1000, 400), 1)


async def test_a_reply_that_is_heard_after_a_hang_up_runs_its_tool():
    async with talking(GOODBYE) as rig:
        rig.may_end = True
        await speak(rig, "Bye", 0.8, then=0.6)
        rig.tell("hangup")
        await rig.run(2)
        assert rig.story.endswith("agent.tool_call completed hangup")


@pytest.mark.parametrize("late_s", [0, 0.9])
async def test_a_hang_up_for_a_tool_is_withdrawn_though_the_goodbye_is_over(late_s):
    async with talking(["900", ToolCall("c1", "book", "{}"), ToolCall("c2", "end", "{}")]) as rig:
        await speak(rig, "Book it, bye", 0.8, then=1)
        rig.model.script = ["400"]
        await speak(rig, "Wait", late_s)
        rig.tell("hangup")
        await speak(rig, "Wait", 1, then=2)
        rig.tell("tool_result", id="c1", output="booked")
        await rig.run(20)
        assert (rig.call.state, rig.of("error")) == ("active", [])
        assert "booked" in rig.model.prompts[-1].messages[-1].text


async def test_speech_over_the_goodbye_that_cannot_be_transcribed_withdraws_the_hang_up():
    async with talking() as rig:
        rig.ear.transcribe = refuse
        rig.tell("say", text="900 1000")
        rig.tell("hangup")
        await speak(rig, "Wait", 1, then=2)
        assert rig.call.state == "active"


async def test_endless_noise_does_not_keep_a_call_from_ending():
    async with talking() as rig:
        rig.may_end = True
        rig.tell("say", text="900 1000")
        rig.tell("hangup")
        for _ in range(33):
            await speak(rig, "[music]", 0.8, then=0.2)
        assert rig.call.state == "ended"


async def test_a_draft_is_dropped_if_the_agent_no_longer_answers_turns():
    async with talking() as rig:
        await speak(rig, "Well", 0.8, then=0.4)
        assert rig.model.prompts
        rig.call.configure(Configure(), AgentConfig(rig.model, answers_turns=False))
        rig.tell("say", text="900")
        await rig.run(2)
        assert rig.words == whole(900)
