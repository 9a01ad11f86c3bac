"""Settings, items and responses."""

import asyncio

import pytest

from chat_engine.interface import ChatError, Finish, ToolCall
from media_server.agent.history import MAX_ITEMS
from tests.support.agent import STALL
from tests.support.audio import pitch
from tests.support.doubles import until
from tests.support.realtime import COUNT, WEATHER, check_standard, message, realtime_server
from tests.support.speech import samples

TEXT = {"output_modalities": ["text"]}
CALL = ToolCall("call_1", "weather", '{"city": "Oslo"}')


@pytest.mark.parametrize(
    "event",
    [
        {"type": "speech.started"},
        {"type": "conversation.item.deleted"},
        {"type": "conversation.item.deleted", "item_id": "a", "extra": 1},
        {"type": "input_audio_buffer.speech_started", "item_id": "a", "audio_start_ms": "1"},
        {"type": "response.done", "response": {"usage": {"words": 1}}},
    ],
)
def test_the_judge_of_events_is_strict(event):
    with pytest.raises((ValueError, AssertionError)):
        check_standard({"event_id": "a", **event})


async def test_updates_merge_and_null_turns_off(client):
    assert client.session["audio"]["input"]["turn_detection"]["type"] == "server_vad"
    await client.update(instructions="Be brief.", audio={"output": {"voice": {"id": "1000"}}})
    await client.update(tools=[WEATHER], tracing="auto", audio={"output": {"speed": 1.25}})
    await client.update(instructions=None, audio={"input": {"turn_detection": None}})
    session = client.session
    assert (session["instructions"], session["tools"]) == ("Be brief.", [WEATHER])
    assert session["audio"]["input"]["turn_detection"] is None
    assert [session["audio"]["output"][name] for name in ("voice", "speed")] == ["1000", 1.25]
    await client.update(**session)
    assert client.session == session


async def test_bad_events_are_refused_and_change_nothing(server, client):
    def update(**session):
        return "session.update", {"session": {"instructions": "Changed.", **session}}

    def create(item, **fields):
        return "conversation.item.create", {"item": item, **fields}

    await client.write("Hello.")
    known = (await client.next("conversation.item.added"))["item"]["id"]
    before, truncate = client.session, {"content_index": 0, "audio_end_ms": 0}
    image = {"type": "message", "role": "user", "content": [{"type": "input_image"}]}
    result = {"type": "function_call_output", "call_id": "nothing", "output": ""}
    pcm = {"format": {"type": "audio/pcm", "rate": 16000}}
    long_call = {"type": "function_call", "name": "weather", "arguments": "1" * 32_001}
    long_input = {"input": [message("a" * 32_000)] * 9}
    long_tools = {"tools": [WEATHER | {"description": "a" * 200_000}]}
    for (type, fields), code, param in [
        (("say", {"text": "Hi."}), "invalid_event", "type"),
        (("session.update", {}), "missing_required_parameter", "session"),
        (update(modalities=["text"]), "unknown_parameter", "session.modalities"),
        (update(prompt={"id": "stored"}), "unknown_parameter", "session.prompt"),
        (update(type="transcription"), "invalid_value", "session.type"),
        (update(tools=[{"type": "mcp"}]), "invalid_value", "session.tools.0.type"),
        (update(tools=[WEATHER | {"description": "a" * 200_000}]), "invalid_value", "session"),
        (update(tool_choice={"type": "function", "name": "x"}), "invalid_value", "tool_choice"),
        (update(audio={"input": pcm}), "invalid_value", "session.audio.input.format.rate"),
        (update(audio={"output": {"speed": 2}}), "invalid_value", "session.audio.output.speed"),
        (update(audio={"output": {"voice": "nobody"}}), "invalid_request", "voice"),
        (("input_audio_buffer.append", {"audio": "not base64"}), "invalid_value", "audio"),
        (("input_audio_buffer.append", {"audio": "éééé"}), "invalid_value", "audio"),
        (("input_audio_buffer.commit", {}), "input_audio_buffer_commit_empty", None),
        (create(message("Hi.", id=known)), "item_create_duplicate_item_id", "item.id"),
        (create(message("Hi."), previous_item_id="x"), "item_not_found", "previous_item_id"),
        (create(long_call), "invalid_value", "item.arguments"),
        (("response.create", {"response": long_input}), "invalid_value", "response.input"),
        (("response.create", {"response": long_tools}), "invalid_value", "response"),
        (("response.cancel", dict.fromkeys(map(str, range(99)), 0)), "invalid_value", None),
        (create(image), "invalid_value", "item.content.0"),
        (create(result), "invalid_tool_call_id", "item.call_id"),
        (
            ("conversation.item.retrieve", {"item_id": "x"}),
            "item_retrieve_invalid_item_id",
            "item_id",
        ),
        (("conversation.item.delete", {"item_id": "x"}), "item_delete_invalid_item_id", "item_id"),
        (
            ("conversation.item.truncate", {"item_id": known, **truncate}),
            "unsupported_content_type",
            "item_id",
        ),
        (("response.cancel", {}), "response_cancel_not_active", None),
        (
            ("response.create", {"response": {"audio": {"output": {"voice": "nobody"}}}}),
            "invalid_request",
            "voice",
        ),
    ]:
        error = await client.refusal(type, **fields)
        assert (error["code"], error["param"]) == (code, param), error
    for text in ["", "[]", '{"type": NaN}', '{"type": "\\ud800"}', "[" * 9999, "[0" + ",0" * 10**6]:
        await client.socket.send_str(text)
        assert (await client.next("error"))["error"]["code"] == "invalid_json"
    await client.update()
    assert client.session == before
    await client.respond(**TEXT)
    assert server.asked() == [("user", "Hello.")]


async def test_text_only(server, client):
    await client.update(**TEXT, max_output_tokens=7)
    response = await client.respond(metadata={"topic": "tests"})
    assert [each["delta"] for each in client.of("response.output_text.delta")] == ["Hi ", "you."]
    assert response["output"][0]["content"] == [{"type": "output_text", "text": "Hi you."}]
    assert (await client.next("response.created"))["response"]["metadata"] == {"topic": "tests"}
    assert server.mind.prompts[0].max_tokens == 7
    assert not server.spoken() and not any("audio" in type for type in client.types())


async def test_items_are_placed_and_deleted(server, client):
    await client.send("conversation.item.create", item=message("Two.", id="two"))
    await client.send("conversation.item.create", item=message("Gone.", id="gone"))
    await client.write("One.", "assistant", previous_item_id="root")
    await client.write("Three.", "assistant", previous_item_id="two")
    await client.send("conversation.item.delete", item_id="gone")
    assert (await client.next("conversation.item.deleted"))["item_id"] == "gone"
    previous = [each["previous_item_id"] for each in client.of("conversation.item.added")]
    assert previous == [None, "two", None, "two"]
    await client.respond(**TEXT)
    assert server.asked() == [("assistant", "One."), ("user", "Two."), ("assistant", "Three.")]


async def test_the_client_is_told_of_what_the_history_drops(client):
    for number in range(MAX_ITEMS + 1):
        await client.send("conversation.item.create", item=message("Hi.", id=f"n{number}"))
    assert (await client.next("conversation.item.deleted"))["item_id"] == "n0"


async def test_a_long_item_is_cut_short_and_one_that_was_dropped_can_still_be_named(server, client):
    await client.send("conversation.item.create", item=message("é" * 64_000, "system", id="chat"))
    text = (await client.retrieve("chat"))["content"][0]["text"]
    assert (len(text), text.lstrip("é")) == (32_000, " [The rest was cut off.]")
    await client.write("Hello.", "assistant")
    await client.write("Look it up.")
    assert (await client.next("conversation.item.deleted"))["item_id"] == "chat"
    call = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "1," * 50_000}
    for item in (call, result):
        await client.send("conversation.item.create", item=item)
    await client.respond(**TEXT)
    assert server.asked()[0] == ("user", "Look it up.")
    assert server.asked()[-1] == ("tool", "1," * 15_988 + " [The rest was cut off.]")

    await client.write("First.", previous_item_id="chat")
    await client.send("conversation.item.truncate", item_id="chat", content_index=0, audio_end_ms=0)
    await client.next("conversation.item.truncated")
    await client.send("conversation.item.delete", item_id="chat")
    await client.update()
    assert [each["item_id"] for each in client.of("conversation.item.deleted")].count("chat") == 2
    assert not client.of("error")
    again = await client.refusal("conversation.item.delete", item_id="chat")
    assert again["code"] == "item_delete_invalid_item_id"


async def test_a_tool_call_comes_at_the_end_and_its_result_starts_nothing(server, client):
    server.mind.script = ["Wait.", CALL]
    await client.update(tools=[WEATHER], tool_choice={"type": "function", "name": "weather"})
    response = await client.respond()
    assert server.mind.prompts[0].tool_choice.name == "weather"
    assert [item["type"] for item in response["output"]] == ["message", "function_call"]
    assert client.types()[-7:] == [
        "response.output_item.added",
        "conversation.item.added",
        "response.function_call_arguments.delta",
        "response.function_call_arguments.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ]
    call = await client.next("response.function_call_arguments.done")
    assert ToolCall(call["call_id"], call["name"], call["arguments"]) == CALL

    server.mind.script = ["Sunny."]
    result = {"type": "function_call_output", "call_id": "call_1", "output": "sunny"}
    await client.send("conversation.item.create", item=result)
    await client.respond(**TEXT, tool_choice="none")
    assert server.asked() == [("assistant", "Wait."), ("tool", "sunny")]
    assert [prompt.tool_choice for prompt in server.mind.prompts[1:]] == ["none"]


async def test_out_of_band_responses_run_beside_the_conversation(server, client):
    gate = asyncio.Event()
    server.mind.script = lambda prompt: ["Aside."] if "Sort" in str(prompt) else ["Main.", gate]
    await client.send("conversation.item.create", item=message("One.", id="one"))
    await client.write("Two.")
    await client.send("response.create", response=TEXT)
    error = await client.refusal("response.create")
    assert error["code"] == "conversation_already_has_active_response"
    given = [{"type": "item_reference", "id": "one"}, message("Three.")]
    aside = await client.respond(**TEXT, conversation="none", instructions="Sort.", input=given)
    assert (aside["conversation_id"], aside["output"][0]["content"][0]["text"]) == (None, "Aside.")
    assert server.asked() == [("user", "One. Three.")]
    gate.set()
    await client.next("response.done")
    await client.respond(**TEXT)
    assert server.asked() == [("user", "One. Two."), ("assistant", "Main.")]
    assert len(client.of("conversation.item.added")) == 4


@pytest.mark.parametrize("how", ["cancel", "clear", "truncate", "delete"])
async def test_a_client_can_stop_a_response(server, client, how):
    server.mind.script = [COUNT, STALL]
    await client.send("response.create")
    await client.hear(0.1)
    item_id = client.of("response.output_item.added")[0]["item"]["id"]
    type, fields = {
        "cancel": ("response.cancel", {}),
        "clear": ("output_audio_buffer.clear", {}),
        "truncate": (
            "conversation.item.truncate",
            {"item_id": item_id, "content_index": 0, "audio_end_ms": 0},
        ),
        "delete": ("conversation.item.delete", {"item_id": item_id}),
    }[how]
    await client.send(type, **fields)
    done = await client.next("response.done")
    assert done["response"]["status_details"] == {"type": "cancelled", "reason": "client_cancelled"}
    await until(lambda: not (server.mind.open or server.backend.held))
    await client.update()
    assert not {"response.output_audio.delta", "error"} & set(client.types(since=done))


async def test_a_failure_or_a_limit_is_the_status_of_the_response():
    async with realtime_server(fallback_text="Sorry.") as server, server.connect() as client:
        server.mind.script = [ChatError("it is down")]
        response = await client.respond()
        assert response["status_details"]["error"]["message"] == "it is down"
        assert response["output"][0]["content"][0]["transcript"] == "Sorry."

        async def cut_short(_):
            yield "Once upon"
            yield Finish(cut_short=True)

        server.mind.respond = cut_short
        response = await client.respond(**TEXT)
        assert response["status_details"] == {"type": "incomplete", "reason": "max_output_tokens"}
        assert not client.of("error")


async def test_a_session_is_not_given_the_servers_greeting():
    async with realtime_server(greeting="Welcome.") as server, server.connect() as client:
        response = await client.respond()
        assert server.spoken() == ["Hi you."]
        assert client.audio() == client.audio(response["id"])
        assert len(client.of("response.created")) == 1


async def test_voices_and_speed(server, client):
    server.mind.script = ["Twelve chars"]
    await client.update(audio={"output": {"voice": "marin", "speed": 1.5}})
    for output, hz in [({}, 440), ({"voice": "1000"}, 1000)]:
        pcm = samples(client.audio((await client.respond(audio={"output": output}))["id"]))
        assert len(pcm) / 24000 == pytest.approx(0.4, abs=0.09)
        assert pitch(pcm) == pytest.approx(hz, abs=10)


async def test_what_a_back_end_says_reaches_a_socket_as_a_response(server, client):
    await server.http.post(f"/v1/calls/{client.session['id']}/say", json={"text": "Hold."})
    response = (await client.next("response.done"))["response"]
    assert response["output"][0]["content"][0]["transcript"] == "Hold."
    assert len(client.audio(response["id"])) / 48000 == pytest.approx(0.25, abs=0.08)
