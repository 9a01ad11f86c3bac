import asyncio

from media_server.audio.vad import WebRtcVad
from media_server.call.call import Call
from media_server.call.messages import Configure, Say
from media_server.turns.listener import ListenerConfig
from tests.support.doubles import BenchLeg
from tts_engine.engine.engine import Engine


async def test_pronounce_changes_what_is_heard_and_not_what_is_reported(piper, whisper):
    parts = ["Please ask Ngu", "yen about the Dr.", " X on the table."]
    async with Engine(piper).running() as engine, asyncio.timeout(120):
        call = Call(leg := BenchLeg(), engine, ListenerConfig(WebRtcVad))
        running = asyncio.create_task(call.run(60))
        call.connected()
        terms = {"Nguyen": "my sister", "Dr. X": "yellow book"}
        call.configure(Configure(pronounce=terms, word_events=True))
        for part in parts:
            call.say(Say(id="a", text=part, more=True))
            await asyncio.sleep(0.005)
        call.say(Say(id="a"))
        while not leg.of("speech.ended"):
            await leg.play(0.1)
        call.end("hangup")
        await running
    heard = " ".join(whisper(leg.audio, leg.sample_rate))
    assert heard == "please ask my sister about the yellow book on the table"
    captions = "".join(event["text"] for event in leg.of("speech.word"))
    assert captions == leg.of("speech.ended")[0]["heard_text"] == "".join(parts)
