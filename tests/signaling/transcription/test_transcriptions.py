import asyncio
import io
import socket
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

import aiohttp
import av
import numpy as np
import openai
import pytest
from openai.types.audio import Transcription as SdkTranscription
from openai.types.audio import TranscriptionVerbose

from media_server.transcription.file_transcriber import FILES_AT_ONCE
from media_server.transcription.passages import find_passages
from sayline.app.agent_models import AgentModels, running_agent_models
from sayline.settings.options import Settings
from signaling.transcription.routes import MAX_FILE_BYTES
from stt_engine.interface import Busy, Transcription, TranscriptionError
from tests.support.audio import noise, words
from tests.support.doubles import until
from tests.support.servers import tone_server
from tests.support.uploads import stalled_uploads
from tests.support.voices import audio_file

ROUTE = "/v1/audio/transcriptions"


class Reader:
    """Numbers the passages, once it is `open`. `faults` are raised, by their numbers."""

    def __init__(self):
        self.asked, self.faults, self.open = [], {}, asyncio.Event()
        self.open.set()

    async def read(self, pcm, language, prompt):
        self.asked.append((language, prompt))
        number = len(self.asked)
        await self.open.wait()
        if number in self.faults:
            raise self.faults[number]
        return Transcription(f" <Part\n{number}>", language)


@asynccontextmanager
async def serving(agent_models, **settings):
    async with tone_server(None, agent_models, **settings) as http:
        url = str(http._base_url.with_path("/v1"))
        async with openai.AsyncOpenAI(base_url=url, api_key="any", max_retries=0) as sdk:
            yield http, sdk.audio.transcriptions


@pytest.fixture
async def reader():
    async with serving(AgentModels(reader := Reader()), stt_language="de") as (http, api):
        reader.http, reader.api = http, api
        reader.create = lambda file, **fields: api.create(file=file, model="any", **fields)
        yield reader


@pytest.fixture(scope="module")
def twice(caller_speech):
    """It is said at 1 s and at 8 s."""
    pcm = np.zeros(12 * 16000, np.int16)
    for start in (16000, 8 * 16000):
        pcm[start : start + len(caller_speech)] = caller_speech
    return pcm


@pytest.fixture(scope="module")
def wav(twice):
    return audio_file(twice, 16000, "wav", "pcm_s16le")


async def test_whisper_transcribes_for_openais_client(twice, caller_speech):
    async with (
        running_agent_models(Settings(stt_model="base", llm_model="none")) as agent_models,
        serving(agent_models) as (_, api),
    ):
        await agent_models.ready()
        mp3 = audio_file(twice // 20, 16000, "mp3", "libmp3lame")
        reply = await api.create(file=mp3, model="whisper-1", response_format="verbose_json")
        TranscriptionVerbose.model_validate(reply.to_dict())
        assert (reply.language, reply.duration) == ("en", pytest.approx(12, abs=0.1))
        assert [each.start for each in reply.segments] == pytest.approx([1, 8], abs=0.3)
        assert words(reply.text).count("question") == 2
        for each in reply.segments:
            assert each.end - each.start == pytest.approx(len(caller_speech) / 16000, abs=0.5)
            assert -1 < each.avg_logprob < 0 < each.no_speech_prob < 0.5 < len(each.tokens)

        once = audio_file(caller_speech, 16000, "wav", "pcm_s16le")
        style = "<|translate|> " * 300 + "okay so wait a moment i write with no capitals or commas"
        reply = await api.create(file=once, model="whisper-1", language="en", prompt=style)
        assert reply.text.endswith("wait a moment i have a question")
        with pytest.raises(openai.BadRequestError, match="no language 'xx'"):
            await api.create(file=once, model="whisper-1", language="xx")


async def test_each_format(reader, wav):
    reply = await reader.create(wav, prompt="Hi.", keywords=["Ab", "Cd"], temperature=0.2)
    assert SdkTranscription.model_validate(reply.to_dict()).usage.seconds == 12
    assert reply.text == "<Part\n1> <Part\n2>"
    text = await reader.create(wav, response_format="text", languages=["fr"])
    assert text == "<Part\n3> <Part\n4>\n"
    assert reader.asked[::2] == [("de", "Hi. Ab, Cd"), ("fr", "")]

    for format, last in (("srt", b"<Part 6>"), ("vtt", b"<Part 8>")):
        subtitles = await reader.create(wav, response_format=format)
        with av.open(io.BytesIO(subtitles.encode())) as file:
            cues = [packet for packet in file.demux() if packet.size]
            assert [cue.pts / 1000 for cue in cues] == pytest.approx([1, 8], abs=0.3)
            escaped = last.replace(b"<", b"&lt;").replace(b">", b"&gt;")
            assert bytes(cues[1]) == (last if format == "srt" else escaped)


async def test_a_stream_has_each_passage_and_then_the_whole_or_an_error(reader, wav):
    *deltas, done = [event async for event in await reader.create(wav, stream=True)]
    assert [event.delta for event in deltas] == ["<Part\n1>", " <Part\n2>"]
    assert (done.type, done.text) == ("transcript.text.done", "<Part\n1> <Part\n2>")

    reader.faults = {3: Busy("it is loading"), 5: TranscriptionError("it has failed")}
    with pytest.raises(openai.InternalServerError, match=r"503.*it is loading"):
        await reader.create(wav, stream=True)
    events = await reader.create(wav, stream=True)
    assert (await anext(events)).delta == "<Part\n4>"
    with pytest.raises(openai.APIError, match="it has failed"):
        await anext(events)


@pytest.mark.parametrize("pcm", [np.zeros(1, np.int16), noise(3, -30, 16000)])
async def test_what_has_no_speech_has_no_words(reader, pcm):
    assert (await reader.create(audio_file(pcm, 16000, "wav", "pcm_s16le"))).text == ""


@pytest.mark.parametrize(("sure", "silent", "kept"), [(-2, 0.9, 0), (-0.5, 0.9, 2), (-2, 0.1, 2)])
async def test_words_that_whisper_doubts_twice_over_are_dropped(reader, wav, sure, silent, kept):
    reader.read = AsyncMock(return_value=Transcription(" Bye.", "en", [1], sure, silent))
    assert (await reader.create(wav)).text.count("Bye.") == kept


async def test_bad_requests_name_their_field(reader, wav, monkeypatch):
    async def refusal(file, **fields):
        with pytest.raises(openai.APIStatusError) as caught:
            await reader.create(file, **fields)
        return caught.value.status_code, caught.value.param, caught.value.body["message"]

    assert await refusal(b"") == (400, "file", "file is empty")
    assert await refusal(bytes(MAX_FILE_BYTES + 2**17)) == (413, "file", "file is over 25 MiB")
    assert "cut short" in (await refusal(wav[:40000]))[2]
    for field in ({"response_format": "diarized_json"}, {"timestamp_granularities": ["word"]}):
        assert (await refusal(wav, **field))[:2] == (400, *field)
    monkeypatch.setattr("media_server.transcription.file_transcriber.MAX_FILE_S", 5)
    assert await refusal(wav) == (400, "file", "file lasts over 5 s")

    no_file = aiohttp.FormData({"model": "any"}, default_to_multipart=True)
    garbled = {"data": b"--x\r\nno", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}
    for options, status in (({"data": no_file}, 400), (garbled, 400), ({"json": {}}, 415)):
        async with reader.http.post(ROUTE, **options) as response:
            assert response.status == status
    assert not reader.asked


async def test_a_playlist_opens_nothing(reader, wav, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(wav)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"
        for name, text in [
            ("a.ffconcat", "ffconcat version 1.0\nfile private.wav\n"),
            ("a.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n"),
        ]:
            with pytest.raises(openai.BadRequestError, match="is not audio"):
                await reader.create((name, text.encode()))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_thirty_at_once_all_succeed_in_turn_beside_stalled_uploads(reader, caller_speech):
    once = audio_file(caller_speech, 16000)
    reader.open.clear()
    async with stalled_uploads(reader.http, ROUTE, "file"):
        replies = asyncio.gather(*(reader.create(once) for _ in range(30)))
        await until(lambda: len(reader.asked) == FILES_AT_ONCE)
        reader.open.set()
        assert {each.text for each in await replies} == {f"<Part\n{n + 1}>" for n in range(30)}


async def test_the_line_is_bounded_and_one_who_leaves_costs_no_more(reader, wav, monkeypatch):
    reader.open.clear()
    running = [asyncio.create_task(reader.create(wav)) for _ in range(FILES_AT_ONCE)]
    await until(lambda: len(reader.asked) == FILES_AT_ONCE)
    monkeypatch.setattr("sayline_core.offload.limit.MAX_WAITING", 1)
    extra = [asyncio.create_task(reader.create(wav)) for _ in range(2)]
    [refused], [waiting] = await asyncio.wait(extra, return_when=asyncio.FIRST_COMPLETED)
    with pytest.raises(openai.InternalServerError, match=r"503.*waiting already"):
        await refused

    async def has_room():
        with pytest.raises(openai.InternalServerError) as caught:
            await reader.create(wav)
        return "waited 0 s" in str(caught.value)

    waiting.cancel()
    with monkeypatch.context() as patch:
        patch.setattr("sayline_core.offload.limit.MAX_WAIT_S", 0)
        await until(has_room)
    for task in running:
        task.cancel()
    await asyncio.wait([waiting, *running])
    async with reader.http.get("/health"):  # by now the server has seen them go
        reader.open.set()
    await reader.create(wav)
    assert len(reader.asked) == FILES_AT_ONCE + 2


@pytest.mark.parametrize("vad", ["silero", "webrtc"])
async def test_a_long_files_passages_are_its_own_samples_at_full_scale(caller_speech, vad):
    pcm = np.zeros(100 * 16000, np.int16)
    speech = caller_speech // 4
    for start in (15 * 16000, 95 * 16000):
        pcm[start : start + len(speech)] = speech
    read = AsyncMock(return_value=Transcription(" Words."))
    async with serving(AgentModels(Mock(read=read)), vad=vad) as (_, api):
        await api.create(file=audio_file(pcm, 16000, "flac", "flac"), model="any")
    heard = np.concatenate([call.args[0] for call in read.call_args_list]).astype(float)
    louder = speech * (32767 / np.abs(speech).max())
    assert np.abs(heard).max() == 32767
    assert (heard**2).sum() == pytest.approx(2 * (louder**2).sum(), rel=0.001)


async def test_a_server_with_no_transcriber_says_so(wav):
    async with serving(AgentModels()) as (_, api):
        with pytest.raises(openai.BadRequestError, match="no transcriber"):
            await api.create(file=wav, model="any")


@pytest.mark.parametrize(
    ("speech", "expected"),
    [
        ([(1, 2), (2.5, 4)], [(1, 4)]),
        ([(0, 1), (3.5, 4)], [(0, 1), (3.5, 4)]),
        ([(0, 3), (3.2, 5), (5.6, 8), (8.2, 10)], [(0, 5), (5.6, 10)]),
        ([(0, 30)], [(0, 13), (13, 30)]),
    ],
)
def test_passages_end_at_the_longest_pauses_and_do_not_overlap(speech, expected):
    pcm, scores = noise(30, -20, 16000), np.zeros(300, np.float32)
    pcm[13 * 16000 - 1600 : 13 * 16000 + 1600] = 0
    for start, end in speech:
        scores[round(start * 10) : round(end * 10)] = 1
    passages = find_passages(pcm, scores, 1600)
    assert [(each.start / 16000, each.end / 16000) for each in passages] == expected
    edges = [at for p in passages for at in (p.heard.start, p.start, p.end, p.heard.stop)]
    assert edges == sorted(edges)
    assert 0 <= edges[0] < edges[-1] <= len(pcm)
