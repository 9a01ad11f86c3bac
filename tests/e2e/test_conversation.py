"""The demo page's conversation, in real Chromium, with stand-ins for the models."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from sayline.app.agent_models import AgentModels
from tests.support.agent import ScriptedEar, ScriptedResponder
from tests.support.browser import (
    browse,
    connect,
    hurry,
    in_background,
    picture,
    sent,
    wait_for_level,
    without_udp,
)
from tests.support.servers import tone_server

QUESTION = "Is <b>this</b> bold?"
STORY = "No, <img src=x> stays text. " + "And then it goes on and on. " * 40


@contextmanager
def agent_server(script, *, demo=False, **settings):
    chat_model = ScriptedResponder(script)
    chat_model.is_demo = demo
    agent_models = AgentModels(ScriptedEar(QUESTION), chat_model)
    with in_background(tone_server(None, agent_models, **settings)) as http:
        yield str(http._base_url), chat_model


@pytest.fixture
def question(caller_speech):
    return np.concatenate([np.zeros(16000 * 2, np.int16), caller_speech[:14000]])


def heard_answer(page):
    answer = page.locator("li.voice", has=page.locator(".heard", has_text="No,")).first
    expect(answer).to_be_attached()
    return answer


def test_one_press_then_a_spoken_turn_and_a_typed_one_that_cuts_its_answer_off(question):
    def script(prompt):
        return ["Yes."] if prompt.messages[-1].text == "Done?" else [STORY]

    with agent_server(script, demo=True) as (url, chat_model), browse(url, question) as page:
        expect(page.locator("#demo")).to_contain_text("--llm-url")
        expect(page.get_by_label("Instructions")).to_have_value(re.compile("friendly"))
        page.get_by_label("Instructions").fill("Be brief.")
        picture(page, "welcome")
        connect(page, "Start talking")

        answer = heard_answer(page)
        expect(page.locator("li.caller p").first).to_have_text(QUESTION)
        assert chat_model.prompts[-1].messages[0].text == "Be brief."
        stages = [int(text[:-3]) for text in answer.locator(".timing dd").all_text_contents()]
        assert len(stages) == 4
        assert stages[0] >= 200
        expect(answer.locator(".timing strong")).to_have_text(f"{sum(stages)} ms")
        widths = [part.bounding_box()["width"] for part in answer.locator(".bar i").all()]
        assert (widths[0] - 2) / (sum(widths) - 8) == pytest.approx(stages[0] / sum(stages), 0.05)

        # The recording comes round again, and talks over the answer.
        expect(answer).to_contain_text("You talked over it")
        expect(answer.locator("p")).to_have_text(STORY)
        expect(answer.locator(".unheard")).to_have_css("text-decoration-line", "line-through")
        page.get_by_role("switch", name="Push to talk").check()
        expect(page.locator("#caller-state")).to_have_text("Silent")
        page.get_by_label("Your message").fill("Done?")
        page.get_by_label("Your message").press("Enter")
        expect(page.locator("li.caller p", has_text="Done?")).to_be_visible()
        expect(page.locator("li[data-state=completed] p")).to_have_text("Yes.")
        expect(page.get_by_label("Your message")).to_be_empty()

        page.get_by_role("radio", name="Type to speak").check()
        expect(page.get_by_label("What to say")).to_have_value(re.compile("long story"))
        expect(page.get_by_label("Instructions")).to_be_hidden()
        assert sent(page, "configure")[-1] == {"agent": False}


def test_with_a_token_and_no_udp_it_falls_back_and_then_survives_a_drop(question):
    phone = {"viewport": {"width": 360, "height": 760}, "color_scheme": "dark"}
    settings = {"api_key": ("sesame",), "greeting": "Hi."}
    with (
        agent_server([STORY], **settings) as (url, chat_model),
        browse(f"{url}/#token=sl_stale", question, **phone) as page,
        without_udp(page),
    ):
        expect(page.get_by_role("alert")).to_contain_text("This link no longer works")
        key = {"Authorization": "Bearer sesame"}
        issued = page.request.post(f"{url}/v1/tokens", headers=key, data={"control": True})
        token = issued.json()["token"]
        page.goto(f"{url}/#token={token}")
        expect(page.get_by_role("status")).to_have_text("Not connected")
        expect(page.locator("#demo")).to_be_hidden()
        hurry(page)
        connect(page, "Start talking")
        expect(page.get_by_role("alert")).to_contain_text("Using a WebSocket instead of WebRTC")
        expect(page.locator("#transport")).to_have_text("WebSocket")

        answer = heard_answer(page)
        wait_for_level(page, "voice")
        expect(answer).to_contain_text("You talked over it")
        page.get_by_label("Instructions").fill("Be brief.")
        page.get_by_label("Instructions").blur()

        page.evaluate("[...lines].at(-1).close()")
        expect(page.locator("li.note")).to_contain_text("The connection dropped, and is back")
        expect(page.get_by_role("status")).to_have_text("Connected")
        expect(page.locator("li.note ~ li.voice .timing").first).to_be_attached()
        expect(answer).to_be_attached()
        assert chat_model.prompts[-1].messages[0].text == "Be brief."
        calls = page.request.get(f"{url}/v1/calls", headers=key).json()["data"]
        assert [call["transport"] for call in calls] == ["websocket"]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        picture(page, "fallback")
