"""Runners on inference servers, against doubles. The real llama.cpp has a file of its own."""

import asyncio
import logging
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import pytest

from sayline_core import model_server as endpoint
from sayline_core.errors import EngineError, ModelError, Overloaded, Unavailable
from tests.support import inference_servers as doubles
from tests.support.doubles import until
from tests.support.token_streams import FRAMES, LAYOUT, follow, ids_of, opened, request, speak
from tts_engine.runners import pace, streamed
from tts_engine.runners.interface import NoFrame
from tts_engine.runners.remote import connect

KINDS = {
    doubles.Vllm: "vllm",
    doubles.TrtllmServe: "trtllm-serve",
    doubles.Sglang: "sglang",
    doubles.IncrementalSglang: "sglang",
}
WHOLE = [*FRAMES, NoFrame.STOPPED]
on_each_server = pytest.mark.parametrize("double", KINDS)


@asynccontextmanager
async def connected(double=doubles.Vllm, **options):
    async with (
        double(**options).serving() as server,
        opened(connect, KINDS[double], server.url, LAYOUT) as runner,
    ):
        server.log.clear()
        yield server, runner


async def refusal(kind, url, **options):
    with pytest.raises(ModelError) as raised:
        await asyncio.to_thread(connect, kind, url, LAYOUT, **options)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@on_each_server
async def test_every_frame_comes_and_then_the_stop(double, caplog):
    async with connected(double) as (server, runner):
        assert runner.context == (server.context or 8192)
        assert await speak(runner, request()) == WHOLE
    assert "aborted" not in server.log
    assert "penalty" not in caplog.text


@on_each_server
async def test_running_out_of_tokens_is_no_stop(double):
    async with connected(double) as (server, runner):
        assert await speak(runner, request(max_frames=3)) == FRAMES[:3]
        server.script[:0] = [42] * 7
        assert await speak(runner, request(max_frames=3)) == [*FRAMES[:2], NoFrame.CUT_OFF]


@pytest.mark.parametrize("double", [doubles.Vllm, doubles.Sglang])
async def test_the_model_may_not_stop_before_min_frames(double):
    async with connected(double) as (server, runner):
        server.script.insert(7, LAYOUT.stop_id)
        assert await speak(runner, request()) == [FRAMES[0], NoFrame.STOPPED]
        assert await speak(runner, request(min_frames=2)) == WHOLE
        assert await speak(runner, request(min_frames=9, max_frames=4)) == FRAMES[:4]


@on_each_server
async def test_sampling_means_the_same_everywhere(double):
    usual = {"temperature": 0.6, "top_p": 0.8, "top_k": 0, "repetition_penalty": 1.1, "seed": 5}
    greedy = {"temperature": 1, "top_p": 1, "top_k": 1}
    wide = {"top_k": 30, "seed": 2**63 - 1}
    async with connected(double) as (server, runner):
        for asked, meant in [({}, {}), ({"temperature": 0}, greedy), ({"top_p": 0}, greedy)]:
            assert await speak(runner, request(max_frames=1, **asked)) == FRAMES[:1]
            assert server.sampling == usual | {"min_p": 0} | meant
        await speak(runner, request(max_frames=1, **wide))
        assert server.sampling == usual | {"min_p": 0} | wide


async def test_stray_ids_shift_nothing_and_a_stop_may_come_in_mid_frame():
    async with connected() as (server, runner):
        a, b, c = (ids_of([frame]) for frame in FRAMES[2:5])
        server.script = [128261, 128257, *a, *b[:3], b[2], *b[3:], *c[:2], LAYOUT.stop_id]
        assert await speak(runner, request()) == [*FRAMES[2:4], NoFrame.STOPPED]


async def test_sglang_may_repeat_a_long_output_in_each_event():
    async with connected(doubles.Sglang) as (server, runner):
        server.script[:0] = [42] * 5000
        assert await speak(runner, request(max_frames=1000)) == WHOLE


@on_each_server
@pytest.mark.parametrize("how", ["abort", "close"])
async def test_each_server_is_aborted_in_its_own_way(double, how):
    async with connected(double) as (server, runner):
        server.stall_at(21)
        runner.add(asked := request())
        assert await follow(runner, [asked], frames=3) == [FRAMES[:3]]
        assert runner.step([asked]) == [NoFrame.NOT_YET]
        if how == "close":
            await asyncio.to_thread(runner.close)
        runner.abort(asked)
        await until(lambda: "hung up" in server.log)
    assert server.log == ["aborted"] * (KINDS[double] == "sglang") + ["hung up"]


async def test_more_requests_than_a_usual_pool_of_connections_run_at_once():
    async with connected() as (server, runner):
        server.stall_at(7)
        requests = [request() for _ in range(150)]
        for asked in requests:
            runner.add(asked)
        assert await follow(runner, requests, frames=1) == [FRAMES[:1]] * 150
        assert not server.log
        for asked in requests:
            runner.abort(asked)
        await until(lambda: len(server.log) == 150)


async def test_requests_aborted_at_once_leave_the_runner_sound():
    async with connected(doubles.Sglang) as (_, runner):
        for index in range(30):
            runner.add(asked := request())
            await asyncio.sleep(index % 3 / 1000)
            runner.abort(asked)
        assert await speak(runner, request()) == WHOLE
    assert "token streams" not in [thread.name for thread in threading.enumerate()]


def sending(data):
    return lambda _, response: response.write(data)


async def dropping(http_request, _):
    http_request.transport.close()


def choice(**fields):
    return doubles.event({"choices": [fields]})


@pytest.mark.parametrize(
    ("mishap", "kind", "words"),
    [
        (dropping, endpoint.Lost, "was lost"),
        (sending(b""), Unavailable, "broke off"),
        (sending(b"data: [DONE]\r\n\r\n"), Unavailable, "broke off"),
        (sending(choice(token_ids=[], finish_reason="abort")), Unavailable, "(abort)"),
        (sending(doubles.event({"error": {"message": "full", "code": 429}})), Overloaded, "full"),
        (sending(doubles.event({"error": "it broke"})), EngineError, "it broke"),
        (sending(b"data: {no\n\n"), EngineError, "malformed"),
        (sending(b"data: \xff\n\n"), EngineError, "malformed"),
        (sending(b"data: [1]\n\n"), EngineError, "malformed"),
        (sending(choice(token_ids=["1"])), EngineError, "unknown form"),
        (sending(doubles.event({})), EngineError, "unknown form"),
        (sending(b"data: " + b"x" * 2**21), EngineError, "over-long"),
    ],
)
async def test_a_failure_follows_the_frames_that_came_and_spares_the_rest(mishap, kind, words):
    async with connected() as (server, runner):
        server.mishap_at, server.mishap = 15, mishap
        runner.add(failing := request())
        runner.add(short := request(max_frames=2))
        (*frames, error), spared = await follow(runner, [failing, short])
        assert (frames, spared, type(error)) == (FRAMES[:2], FRAMES[:2], kind)
        assert words in str(error)
        server.mishap = None
        assert await speak(runner, request()) == WHOLE


async def test_an_abort_by_sglang_itself_is_a_failure():
    about = {"completion_tokens": 15, "finish_reason": {"type": "abort"}}
    async with connected(doubles.IncrementalSglang) as (server, runner):
        server.mishap_at = 15
        server.mishap = sending(doubles.event({"output_ids": [1], "meta_info": about}))
        *frames, error = await speak(runner, request())
    assert (frames, type(error)) == (FRAMES[:2], Unavailable)


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "synthesis_failed"), (401, "unavailable"), (429, "overloaded"), (503, "unavailable")],
)
async def test_an_http_error_fails_one_request(status, code):
    async with connected() as (server, runner):
        server.statuses = [status]
        assert [error.code for error in await speak(runner, request())] == [code]
        assert await speak(runner, request()) == WHOLE


async def test_a_silent_server_is_given_up_on(monkeypatch):
    async with connected(doubles.Sglang) as (server, runner):
        server.stall_at(14)
        runner.add(asked := request())
        assert await follow(runner, [asked], frames=2) == [FRAMES[:2]]
        monkeypatch.setattr(streamed, "_SILENCE_S", 0.2)
        assert [type(error) for error in (await follow(runner, [asked]))[0]] == [Unavailable]
        await until(lambda: server.log == ["aborted", "hung up"])


async def test_requests_work_again_once_the_server_is_back():
    server = doubles.Vllm()
    async with server.serving():
        runner = await asyncio.to_thread(connect, "vllm", server.url, LAYOUT)
    async with opened(lambda: runner):
        (error,) = await speak(runner, request())
        assert type(error) is Unavailable
        assert "127.0.0.1" not in str(error)
        async with server.serving(server.port):
            assert await speak(runner, request()) == WHOLE


@pytest.mark.parametrize("tokens", [0, 7])
async def test_no_more_is_allowed_while_a_request_lags(tokens, monkeypatch):
    monkeypatch.setattr(pace, "_LONG_WAIT_S", 0.1)
    monkeypatch.setattr(pace, "_WINDOW_S", 0.1)
    async with connected() as (server, runner):
        assert runner.allows(1000, now=0)
        server.stall_at(tokens)
        runner.add(asked := request())
        await until(lambda: not runner.allows(2, now=0))
        runner.abort(asked)
        await until(lambda: runner.allows(2, now=0))


@pytest.mark.parametrize(
    ("prefix", "suffix"), [("", "/"), ("", "/v1"), ("/team/tts", ""), ("/team/tts", "/v1/")]
)
async def test_a_url_may_be_given_in_any_usual_form(prefix, suffix):
    async with (
        doubles.Sglang(prefix=prefix).serving() as server,
        opened(connect, "sglang", server.url + suffix, LAYOUT) as runner,
    ):
        assert runner.context == server.context


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://[::1]?k=v"]
)
async def test_a_malformed_url_is_refused(url):
    assert "http://HOST:PORT" in await refusal("vllm", url)


@pytest.mark.parametrize(
    ("login", "key", "header"),
    [
        ("", "hush\n", "Bearer hush"),
        ("me:hush@", None, "Basic bWU6aHVzaA=="),
        ("me:hush@", "hush", "Bearer hush"),
    ],
)
async def test_credentials_are_sent_and_never_shown(login, key, header, caplog):
    caplog.set_level(logging.DEBUG)
    async with doubles.Vllm(key=header).serving() as server:
        url = server.url.replace("//", f"//{login}")
        async with opened(connect, "vllm", url, LAYOUT, key=key) as runner:
            server.statuses = [500, 500]  # whose message repeats the header
            (error,) = await speak(runner, request())
        shown = f"{error} {await refusal('vllm', url, key=key)}"
        server.key = "Bearer another"
        shown += await refusal("vllm", url, key=key)
    assert "***" in shown
    assert shown.endswith("--runner-key.")
    assert not any(secret in shown + caplog.text for secret in ("hush", header.split()[1]))


async def test_a_key_of_two_lines_is_refused():
    assert "one line" in await refusal("vllm", "http://127.0.0.1:1", key="a\nb")


async def test_a_server_that_is_not_there_is_named():
    async with doubles.Vllm().serving() as server:
        assert "404" in await refusal("vllm", f"{server.url}/elsewhere")
    message = await refusal("vllm", server.url)
    assert message.startswith(f"Cannot use vllm at {server.url}: ")
    assert "cannot be reached. Start it" in message


async def test_a_loading_server_is_waited_for_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(endpoint, "_ASK_AGAIN_S", 0.01)
    async with doubles.Vllm().serving() as server:
        server.statuses = [503] * 3
        async with opened(connect, "vllm", server.url, LAYOUT):
            assert not server.statuses
        monkeypatch.setattr(endpoint, "_LOADING_TIMEOUT_S", 0.05)
        server.statuses = [503] * 1000
        assert "once it has loaded" in await refusal("vllm", server.url)


@on_each_server
async def test_a_server_of_another_kind_is_told_apart(double):
    async with double().serving() as server:
        assert f"Give --runner {KINDS[double]}." in await refusal("llama.cpp", server.url)


@on_each_server
async def test_a_server_that_streams_only_text_is_too_old(double):
    async with double(gives_ids=False).serving() as server:
        assert "too old" in await refusal(KINDS[double], server.url)


async def test_a_model_that_writes_text_is_refused(monkeypatch):
    monkeypatch.setattr(doubles, "recite", lambda *_, **__: ([9906, 11, 1917], "length"))
    async with doubles.Vllm().serving() as server:
        assert "no audio ids" in await refusal("vllm", server.url)


async def test_a_sampler_that_ignores_the_penalty_is_warned_of(caplog):
    async with connected(doubles.TrtllmServe, applies_penalty=False):
        assert "sampler_type: TRTLLMSampler" in caplog.text


def test_importing_the_runners_loads_no_model_or_media_library():
    code = "import sys, tts_engine.runners.remote, tts_engine.runners.trtllm; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert not {"torch", "tensorrt_llm", "av", "aiortc"} & set(loaded)
