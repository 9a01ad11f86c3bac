"""What a call asks of its transcriber while the caller talks, and from one turn to the next."""

from stt_engine.interface import Busy, Transcription
from tests.support.agent import Ear
from tests.support.audio import tone
from tests.support.pitches import rigged


class Counter(Ear):
    """Hears a word for each whole second, in the `language` that it is given to detect."""

    makes_partials = True

    def __init__(self):
        self.orders, self.language, self.is_busy = [], None, False

    async def recognize(self, pcm, order):
        self.orders.append(order)
        if self.is_busy and order.kind == "partial":
            raise Busy("not now")
        ids = list(range(len(pcm) // 16000))
        text = "".join(f" w{id}" for id in ids)
        return Transcription(text, self.language, ids, establishes_language=bool(self.language))


async def speak(rig, seconds):
    await rig.feed(tone(seconds, 16000, hz=2600))
    await rig.run(1)


def texts(rig, kind):
    return [event["text"] for event in rig.of(kind)]


async def test_words_come_while_the_caller_talks_and_each_transcript_is_the_next_ones_draft():
    async with rigged(ear := Counter()) as rig:
        rig.tell("configure", transcripts=True, word_events=True, end_of_turn_ms=500)
        await rig.feed(tone(3.4, 16000, hz=2600))
        assert texts(rig, "caller.partial") == ["w0", "w0 w1", "w0 w1 w2"]
        await rig.run(1)
        assert texts(rig, "caller.transcript") == ["w0 w1 w2"]
        assert (ear.orders[-1].kind, ear.orders[-1].draft) == ("turn", [0, 1, 2])


async def test_a_transcriber_with_no_time_for_partials_still_gives_the_turn():
    async with rigged(ear := Counter()) as rig:
        ear.is_busy = True
        rig.tell("configure", transcripts=True, end_of_turn_ms=500)
        await speak(rig, 2.2)
        assert (texts(rig, "caller.transcript"), rig.of("error")) == (["w0 w1"], [])


async def test_later_turns_are_told_the_language_and_the_vocabulary():
    async with rigged(ear := Counter()) as rig:
        rig.tell("configure", transcripts=True, end_of_turn_ms=500, vocabulary=["Nguyen"])
        usual = []
        for ear.language in ("de", None, "fr", None):
            await speak(rig, 1.2)
            usual.append(ear.orders[-1].hints.usual_language)
        assert usual == [None, "de", "de", "fr"]
        assert ear.orders[-1].hints.vocabulary == ("Nguyen",)
