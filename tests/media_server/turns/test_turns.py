from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from media_server.turns.detector import (
    MAX_PAUSED_MS,
    MAX_PRESS_MS,
    TurnAction,
    TurnDetector,
)
from media_server.turns.phrases import Phrases
from media_server.turns.settings import BACKCHANNELS, STOP_WORDS, TurnSettings

LETTERS = {
    TurnAction.PAUSE: "",
    TurnAction.RESUME: "",
    TurnAction.STARTED: "<",
    TurnAction.INTERRUPT: "X",
    TurnAction.STOPPED: ">",
    TurnAction.TRANSCRIBE: "?",
}


def make(transcribes=False, **options):
    return TurnDetector(TurnSettings(**options), first_sign_ms=100, transcribes=transcribes)


def trace(turns, sounds, interruptible=True):
    """For each 100 ms: its actions, or else whether the voice is paused."""
    steps = []
    for sound in sounds:
        actions = turns.feed(
            {"#": 1, "+": 0.93, "~": 0.7, ".": 0}[sound], 100, interruptible=interruptible
        )
        steps.append("".join(map(LETTERS.get, actions)) or ("-" if turns.paused else "."))
    return " ".join(steps)


@pytest.mark.parametrize(
    ("sounds", "options", "expected"),
    [
        ("##.....", {}, "- - - - - . ."),
        ("##..##....", {}, "- - - - - - - - - ."),
        ("####.....", {}, "- - <X X - - - . >"),
        ("###.#..", {}, "- - <X - X - -"),
        ("###....#....", {"end_of_turn_ms": 2000}, "- - <X - - - . - - - - ."),
        ("###..", {"end_of_turn_ms": 200}, "- - <X - >"),
        ("##", {"sensitivity": 1}, "- <X"),
        ("####", {"sensitivity": 0}, "- - - <X"),
        ("####.....", {"barge_in": False}, "< . . . . . . . >"),
        ("####.....", {"push_to_talk": True}, ". . . . . . . . ."),
    ],
)
def test_over_the_voice(sounds, options, expected):
    assert trace(make(**options), sounds) == expected


@pytest.mark.parametrize("transcribes", [False, True])
def test_in_silence_the_shortest_word_is_a_turn(transcribes):
    assert trace(make(transcribes), "#.....", interruptible=False) == "< - - - . >"


def test_a_click_is_no_sign():
    turns = TurnDetector(TurnSettings(), first_sign_ms=200, transcribes=False)
    assert trace(turns, "#.#.#.") == ". . . . . ."


@pytest.mark.parametrize(
    ("scores", "options", "windows"),
    [
        ([0.75], {}, 1),
        ([0.65, 0.6], {}, 2),
        ([0.55, 0.55, 0.65], {}, 3),
        ([0.51] * 4, {}, 4),
        ([0.65, 0.4, 0.65, 0.4, 0.55, 0.55], {}, None),
        ([0.75, 0.75], {"may_echo": True}, 2),
    ],
)
def test_the_surer_the_detector_the_sooner_the_voice_is_held(scores, options, windows):
    turns, held = TurnDetector(TurnSettings(), 64, transcribes=False, graded=True), []
    for score in scores:
        turns.feed(score, 32, interruptible=True, **options)
        held.append(turns.paused)
    assert (held.index(True) + 1 if any(held) else None) == windows


@pytest.mark.parametrize("score", [0.51, 1])
def test_in_silence_a_turn_starts_at_the_same_time_however_sure_the_detector(score):
    turns = TurnDetector(TurnSettings(), 64, transcribes=False, graded=True)
    assert [turns.feed(score, 32, interruptible=False) for _ in range(2)] == [
        [],
        [TurnAction.PAUSE, TurnAction.STARTED],
    ]


def test_noise_that_keeps_coming_back_stops_holding_the_voice_but_speech_still_ends_it():
    turns = make()
    assert trace(turns, "#....." * 30).count("-") * 100 == MAX_PAUSED_MS
    assert trace(turns, "#" + "." * 20 + "#") == ". " * 21 + "-"
    trace(turns, "#....." * 30)
    assert trace(turns, "###") == ". . <X"


@pytest.mark.parametrize(
    ("sounds", "words", "interrupts"),
    [
        ("####", "Mm-hmm.", False),
        ("####", "Yeah, okay!", False),
        ("####", "Yeah, but", True),
        ("####", "", True),
        ("####", "Okay, stop.", True),
        ("#", "Wait!", True),
        ("#", "Bye.", False),
        ("#", "Waiter", False),
    ],
)
def test_the_words_decide_a_short_burst(sounds, words, interrupts):
    turns = make(transcribes=True)
    assert trace(turns, sounds + "...") == "- " * len(sounds) + "- ? -"
    assert turns.request.length_ms == 100 * len(sounds) + 200
    assert turns.answer(turns.request, words) == [
        TurnAction.STARTED,
        TurnAction.INTERRUPT,
    ] * interrupts + [TurnAction.RESUME]
    assert not turns.paused


@pytest.mark.parametrize("heeds_words", [False, True])
@pytest.mark.parametrize(
    ("words", "interrupts"),
    [("Seven.", True), (None, True), ("Achoo!", False), ("(sneezes)", False), ("", False)],
)
def test_what_the_detector_is_not_sure_of_must_have_words(heeds_words, words, interrupts):
    turns = make(transcribes=True)
    turns.heeds_words = heeds_words
    assert trace(turns, "~~~~..") == "- - - - - ?"
    assert turns.answer(turns.request, words) == [
        TurnAction.STARTED,
        TurnAction.INTERRUPT,
    ] * interrupts + [TurnAction.RESUME]
    assert not turns.paused


@pytest.mark.parametrize(
    ("words", "interrupts"),
    [
        ("(coughing)", False),
        ("[Laughter].", False),
        ("", True),
        ("Oh", True),
        ("[coughs] Seven.", True),
        ("(speaking in foreign language)", True),
        ("[inaudible]", True),
    ],
)
def test_what_is_probably_speech_ends_the_voice_unless_the_noise_is_named(words, interrupts):
    turns = make(transcribes=True)
    turns.heeds_words = False
    assert trace(turns, "~++~..") == "- - - - - ?"
    assert turns.answer(turns.request, words) == [
        TurnAction.STARTED,
        TurnAction.INTERRUPT,
    ] * interrupts + [TurnAction.RESUME]


def test_a_laugh_holds_the_voice_until_it_turns_into_words():
    turns = make(transcribes=True)
    assert trace(turns, "~" * 10) == "- " * 7 + "? - -"
    assert turns.answer(turns.request, "Ha ha ha!") == []
    assert trace(turns, "~" * 6) == "- " * 5 + "?"
    assert turns.answer(turns.request, "Ha ha, but") == [TurnAction.STARTED, TurnAction.INTERRUPT]
    assert trace(turns, "~..") == "X - -"


@pytest.mark.parametrize(
    ("transcribes", "sounds"), [(False, "~~~"), (True, "~" * 9 + "#"), (True, "~" * 16)]
)
def test_it_waits_for_no_words_that_are_needless_or_late(transcribes, sounds):
    assert trace(make(transcribes), sounds).endswith("- <X")


def test_where_the_word_lists_are_not_heeded_plain_speech_and_short_noise_are_not_asked_about():
    turns = make(transcribes=True)
    turns.heeds_words = False
    assert trace(turns, "#....###") == "- - - - . - - <X"


@pytest.mark.parametrize(
    ("score", "words", "interrupts"),
    [(0.87, "Six.", True), (0.87, "(coughs)", False), (0.87, "Bye.", False)],
)
def test_a_clipped_word_is_asked_about_in_any_call(score, words, interrupts):
    turns = make(transcribes=True)
    turns.heeds_words = False
    for heard in (score, score, 0, 0):
        turns.feed(heard, 100, interruptible=True)
    assert (TurnAction.INTERRUPT in turns.answer(turns.request, words)) == interrupts


def test_faint_talk_ends_the_voice_only_once_it_is_over():
    turns = make()
    actions = [
        action for _ in range(9) for action in turns.feed(1, 100, interruptible=True, faint=True)
    ]
    assert actions == [TurnAction.PAUSE]
    assert trace(turns, ".....") == "- - - <X >"


def test_a_verdict_on_a_pause_holds_for_that_pause_alone():
    turns = make()
    trace(turns, "###.", interruptible=False)
    turns.end_silence_ms = 1000
    assert ">" not in trace(turns, "........#....", interruptible=False)
    assert trace(turns, ".") == ">"
    assert (turns.turn.speech_ms, turns.turn.age_ms) == (400, 1800)


def test_long_speech_needs_no_words():
    assert trace(make(transcribes=True), "#" * 8) == "- " * 7 + "<X"


def test_without_an_answer_the_sound_decides():
    assert trace(make(transcribes=True), "#" + "." * 8) == "- - ? - - - - - ."
    assert trace(make(transcribes=True), "###" + "." * 15).endswith("- - <X>")


def test_a_stop_word_that_comes_after_the_voice_has_gone_on_still_ends_it():
    turns = make(transcribes=True)
    assert trace(turns, "#" + "." * 10).endswith("- . . .")
    assert turns.answer(turns.request, "Stop.") == [TurnAction.STARTED, TurnAction.INTERRUPT]


def test_an_answer_about_a_burst_that_has_gone_on_is_ignored():
    turns = make(transcribes=True)
    trace(turns, "###..")
    request = turns.request
    assert trace(turns, "#..") == "- - ?"
    assert (turns.answer(request, "Yeah"), turns.paused) == ([], True)


def test_push_to_talk():
    turns = make(push_to_talk=True)
    assert turns.press(True) == [TurnAction.PAUSE, TurnAction.STARTED, TurnAction.INTERRUPT]
    assert trace(turns, "..") == "X X"
    assert (turns.press(False), turns.press(False), turns.paused) == (
        [TurnAction.STOPPED, TurnAction.RESUME],
        [],
        False,
    )
    turns.press(True)
    assert turns.feed(False, MAX_PRESS_MS, interruptible=True) == [
        TurnAction.STOPPED,
        TurnAction.RESUME,
    ]
    turns.press(True)
    assert turns.configure(TurnSettings()) == [TurnAction.STOPPED, TurnAction.RESUME]


def test_sensitivity_moves_the_threshold_and_a_run_may_dip_below_it():
    assert [make(sensitivity=s).min_score for s in (0, 0.5, 1)] == pytest.approx([0.8, 0.5, 0.2])
    trace(turns := make(), "#")
    assert turns.min_score == pytest.approx(0.35)


@pytest.mark.parametrize(
    ("text", "agrees", "stops"),
    [
        ("Mhm", True, False),
        ("Mmmm, hmm... O.K.", True, False),
        ("Uh huh, I see", True, False),
        ("Uh-uh, no", False, True),
        ("HOLD ON", False, True),
        ("I know nothing", False, False),
        ("...", False, False),
        ("嗯嗯，好的。", True, False),
        ("请等一下吧", False, True),
    ],
)
def test_phrases_are_found_however_they_are_written(text, agrees, stops):
    assert Phrases([*BACKCHANNELS, "嗯", "好的"]).make_up(text) == agrees
    assert Phrases([*STOP_WORDS, "等一下"]).occur_in(text) == stops


EVENTS = st.one_of(
    st.tuples(
        st.just("sound"),
        st.sampled_from([0, 0, 0.55, 0.7, 0.93, 1]),
        st.integers(1, 30),
        st.booleans(),
    ),
    st.tuples(
        st.just("answer"),
        st.sampled_from(["yeah", "stop", "ha", "[coughs]", None, "what"]),
        st.integers(0, 9),
    ),
    st.tuples(st.just("press"), st.booleans()),
    st.tuples(st.just("set"), st.sampled_from(["barge_in", "push_to_talk"]), st.booleans()),
    st.tuples(st.just("set"), st.just("sensitivity"), st.floats(0, 1)),
    st.tuples(st.just("set"), st.just("end_of_turn_ms"), st.integers(100, 5000)),
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.booleans(), st.booleans(), st.lists(EVENTS, max_size=60))
def test_in_any_order_turns_alternate_and_no_hold_lasts(transcribes, graded, events):
    turns = TurnDetector(TurnSettings(), 64, transcribes=transcribes, graded=graded)
    requests, marks, pauses, held_ms = [], [], [], 0

    def note(actions):
        nonlocal held_ms
        for action in actions:
            if action is TurnAction.TRANSCRIBE:
                requests.append(turns.request)
            elif action is TurnAction.INTERRUPT:
                assert turns.settings.barge_in and marks[-1] == "<"
                held_ms = 0
            elif action in (TurnAction.PAUSE, TurnAction.RESUME):
                pauses.append(action)
            else:
                marks.append(LETTERS[action])
        assert len(pauses) % 2 == turns.paused

    for event in [*events, ("set", "push_to_talk", False), ("sound", False, 160, True)]:
        match event:
            case "sound", score, windows, interruptible:
                for _ in range(windows):
                    held_ms = held_ms + 32 if turns.paused and interruptible else 0
                    note(turns.feed(score, 32, interruptible=interruptible))
                    assert held_ms <= MAX_PAUSED_MS + 32
            case "answer", words, age if requests:
                note(turns.answer(requests[-1 - age % len(requests)], words))
            case "press", pressed if turns.settings.push_to_talk:
                note(turns.press(pressed))
            case "set", name, value:
                note(turns.configure(replace(turns.settings, **{name: value})))
    assert pauses == [TurnAction.PAUSE, TurnAction.RESUME] * (len(pauses) // 2)
    assert "".join(marks) == "<>" * (len(marks) // 2)
    assert not turns.paused
