"""The rules of turn-taking: pause first, then decide. No I/O, no clock.

Time is the length of the audio that is fed in. A burst is a stretch of what may be speech, up to a
pause. It pauses the voice at its first sign, and then either interrupts it or lets it resume.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from media_server.turns.gate import Window
from media_server.turns.noises import MIN_SPEECH_MS, fits, spoken_words
from media_server.turns.phrases import Phrases
from media_server.turns.settings import TurnSettings
from stt_engine.interface import describes_noise

# An unbroken run this long is speech, at the usual sensitivity. Few coughs last so long, and few
# words are shorter.
_CONFIRM_MS = 224
# Speech leaps over the VAD's threshold, where noise hovers about it. So a run pauses the voice
# once its scores are over by this much in all, be it in one window.
_TELLING_EXCESS = 0.2
# Once a run is a sign, the VAD may doubt it by this share without breaking it.
_HYSTERESIS = 0.7
# Most sentences soon score this much. A cough or a laugh, which may last as long, seldom does; but
# nor does a lone word, or a poor line, and so the transcriber is asked.
_SURE_SCORE = 0.97
# Below this score, a sound is speech only if the transcriber finds words in it. From this score on,
# it is speech unless the transcriber names a noise.
_LIKELY_SCORE = 0.9
# The VAD's score takes time to climb, so for a sound as short as one word this score means as much.
_LIKELY_WORD_SCORE, _WORD_MS = 0.85, 450
# Longer than a gap between two words.
_RESUME_MS = 400
# A burst with more speech in it than this is no backchannel. If the VAD is still not sure of
# it, the transcriber is asked about it each time that it has grown by as much.
_BACKCHANNEL_MS = 700
# How much quiet ends a burst for the transcriber, and how much is allowed for its answer.
_ASK_MS = 160
_ANSWER_MS = 1500
# After what is probably a noise the voice goes on sooner. Nobody is then kept waiting, so the
# transcriber is given longer, and any words that it finds still end the voice.
_NOISE_PAUSE_MS = 750
LATE_ANSWER_MS = 10_000
# Noise that goes on and on, or keeps coming back, may pause the voice for this long in all. After
# that only speech stops it, until there has been a calm.
MAX_PAUSED_MS = 4000
_CALM_MS = 2000
# A release that never comes must not silence the call for good.
MAX_PRESS_MS = 120_000
# After this, the next gap between two words ends a turn, so that its transcript stays bounded.
MAX_TURN_MS = 240_000


class TurnAction(Enum):
    # The voice is to fall silent and keep its place, until `RESUME`.
    PAUSE = auto()
    RESUME = auto()
    STARTED = auto()
    # Given for as long as the speech goes on, so that a reply which comes meanwhile is ended too.
    INTERRUPT = auto()
    STOPPED = auto()
    # Find the words of `TurnDetector.request`, and give them to `TurnDetector.answer`.
    TRANSCRIBE = auto()


@dataclass(frozen=True, eq=False)
class TranscriptRequest:
    """Asks for the words in this much of the latest audio."""

    length_ms: int
    # Whether the sound had yet to end.
    early: bool = False


@dataclass
class Turn:
    """From `STARTED` to `STOPPED`."""

    # Since its first sound, which may have been some time before `STARTED`.
    age_ms: int = 0
    speech_ms: int = 0
    quiet_ms: int = 0
    # Whether any of it has lasted as only speech does, or the caller has vouched for it.
    confirmed: bool = False


@dataclass
class _Run:
    """Windows in a row that the VAD took for speech."""

    ms: int = 0
    # Of their scores over the threshold, summed.
    excess: float = 0.0
    is_sign: bool = False


@dataclass
class _Burst:
    age_ms: int
    speech_ms: int
    # Whether it has lasted as only speech does.
    confirmed: bool = False
    top_score: float = 0.0
    # The burst's `speech_ms` at the last early request.
    asked_ms: int = 0
    # Whether it has sounded while there was something to interrupt.
    overlapped: bool = False
    # Whether all of it has been much fainter than the caller. It may then be the room's, which
    # shows by going on, and so it can end the voice only once it is over.
    faint: bool = True
    interrupts: bool = False
    request: TranscriptRequest | None = None

    @property
    def is_likely(self) -> bool:
        return self.top_score >= (
            _LIKELY_SCORE if self.speech_ms > _WORD_MS else _LIKELY_WORD_SCORE
        )


class TurnDetector:
    def __init__(
        self, settings: TurnSettings, first_sign_ms: int, *, transcribes: bool, graded: bool = False
    ) -> None:
        """`graded`: whether the VAD's scores say how sure it is, and not only yes or no."""
        self.settings = settings
        self._transcribes = transcribes
        self._graded = graded
        # Whether words are also matched against the settings' lists, and not only told from noise.
        self.heeds_words = transcribes
        self.in_turn = False
        # True from a `PAUSE` until its `RESUME`.
        self.paused = False
        # The turn under way, or else the last.
        self.turn = Turn()
        # How much quiet ends the turn this time, if not `end_of_turn_ms`. A sound resets it.
        self.end_silence_ms: int | None = None
        self._first_sign_ms = first_sign_ms
        self._burst: _Burst | None = None
        self._run = _Run()
        self._quiet_ms = self._paused_ms = self._pressed_ms = 0

    @property
    def request(self) -> TranscriptRequest | None:
        return self._burst.request if self._burst else None

    @property
    def quiet_ms(self) -> int:
        """Since the caller's last sound."""
        return self._quiet_ms

    @property
    def sound_age_ms(self) -> int:
        """Since the caller's present sound began, or 0."""
        return self._burst.age_ms if self._burst else 0

    @property
    def open_ms(self) -> int:
        """Since the turn or the sound that is under way began, or 0."""
        return max(self.turn.age_ms * self.in_turn, self.sound_age_ms, self._run.ms)

    @property
    def min_score(self) -> float:
        """What the VAD must give its next window, for that to count as speech."""
        threshold = 0.8 - 0.6 * self.settings.sensitivity
        return threshold * (_HYSTERESIS if self._run.is_sign else 1)

    @property
    def _confirm_ms(self) -> float:
        return _CONFIRM_MS * (1.5 - self.settings.sensitivity)

    def configure(self, settings: TurnSettings) -> list[TurnAction]:
        changes_mode = settings.push_to_talk != self.settings.push_to_talk
        self.settings = settings
        return self.finish() if changes_mode else self._with_pause([])

    def finish(self) -> list[TurnAction]:
        """End the turn now. A burst that is still undecided becomes one, as it may hold words."""
        is_undecided = self._burst and self._burst.overlapped and not self._burst.interrupts
        actions = self._start() if is_undecided else []
        self._burst, self._run = None, _Run()
        return self._with_pause(actions + self._stop())

    def feed(
        self,
        score: float,
        ms: int,
        *,
        interruptible: bool,
        may_echo: bool = False,
        faint: bool = False,
    ) -> list[TurnAction]:
        """`interruptible`: whether an utterance that the caller may end is playing, or coming.

        `faint`: whether the sound is much fainter than the caller has been.
        """
        is_speech = score >= self.min_score
        if self.settings.push_to_talk:
            self._pressed_ms += ms
            self.turn.age_ms += ms * self.in_turn
            held_down = self.in_turn and self._pressed_ms < MAX_PRESS_MS
            actions = [] if held_down and self.turn.age_ms < MAX_TURN_MS else self._stop()
            return self._with_pause(actions + (self._interrupt() if held_down else []))
        over_voice = interruptible and self.settings.barge_in
        self._paused_ms += ms * (over_voice and self.paused)
        if is_speech:
            self._lengthen_run(score, ms, over_voice, may_echo)
        elif self._run.ms:
            self._run = _Run()
        if self._burst:
            self._burst.age_ms += ms
        self.turn.age_ms += ms * self.in_turn
        if self._run.is_sign:
            return self._with_pause(self._on_sound(score, ms, over_voice, faint))
        self._quiet_ms += ms
        self.turn.quiet_ms += ms * self.in_turn
        return self._with_pause([] if is_speech else self._on_quiet(over_voice))

    def revise(self, windows: Sequence[Window], *, interruptible: bool) -> list[TurnAction]:
        """Whatever is under way gives place to the speech in these, the latest windows."""
        self._burst, self._run, self.end_silence_ms = None, _Run(), None
        spoken = [index for index, window in enumerate(windows) if window.near_score]
        if not spoken:
            return self._with_pause(self._stop())
        over_voice = interruptible and self.settings.barge_in
        speech_ms = sum(windows[index].ms for index in spoken)
        self._quiet_ms = sum(window.ms for window in windows[spoken[-1] + 1 :])
        self._run = _Run() if self._quiet_ms else _Run(windows[-1].ms, is_sign=True)
        self._burst = _Burst(
            sum(window.ms for window in windows[spoken[0] :]),
            speech_ms,
            confirmed=speech_ms >= self._confirm_ms,
            top_score=max(window.near_score for window in windows),
            overlapped=over_voice,
            faint=False,
        )
        if self.in_turn:
            self.turn = self._new_turn()
        return self._with_pause([] if over_voice else self._start())

    def answer(
        self, request: TranscriptRequest, words: str | None, *, is_answer: bool = False
    ) -> list[TurnAction]:
        """`words` is None for a failure. An answer to an outdated request changes nothing.

        `is_answer`: whether the words answer the voice, so that even "yes" is no backchannel.
        """
        burst = self._burst
        if burst is None or request is not burst.request:
            return []
        burst.request = None
        interrupts = _is_speech(words, burst)
        if words and self.heeds_words:
            interrupts &= is_answer or not Phrases(self.settings.backchannels).make_up(words)
            interrupts |= Phrases(self.settings.stop_words).occur_in(words)
        if not request.early:
            return self._with_pause(self._settle(interrupts=interrupts))
        burst.interrupts = interrupts
        return self._with_pause(self._interrupt() if interrupts else [])

    def press(self, pressed: bool) -> list[TurnAction]:
        """The push-to-talk button was pressed or released."""
        self._pressed_ms = 0
        return self._with_pause(self._interrupt() if pressed else self._stop())

    def _with_pause(self, actions: list[TurnAction]) -> list[TurnAction]:
        """Adds a `PAUSE` before the actions, or a `RESUME` after them, if either is due."""
        if self._should_pause() == self.paused:
            return actions
        self.paused = not self.paused
        return [TurnAction.PAUSE, *actions] if self.paused else [*actions, TurnAction.RESUME]

    def _should_pause(self) -> bool:
        if self.settings.push_to_talk:
            return self.settings.barge_in and self.in_turn
        if not (self.settings.barge_in and self._burst) or self._paused_ms >= MAX_PAUSED_MS:
            return False
        return self._burst.confirmed or self._quiet_ms < _NOISE_PAUSE_MS

    def _lengthen_run(self, score: float, ms: int, over_voice: bool, may_echo: bool) -> None:
        run = self._run
        run.ms += ms
        run.excess += score - self.min_score
        if not (over_voice and self._graded):
            run.is_sign |= run.ms >= self._first_sign_ms
        elif run.excess < _TELLING_EXCESS:
            run.is_sign |= run.ms >= 2 * self._first_sign_ms
        else:  # one window of an echo is often too little to know it by
            run.is_sign |= run.ms >= self._first_sign_ms or not may_echo

    def _on_sound(self, score: float, ms: int, over_voice: bool, faint: bool) -> list[TurnAction]:
        self._quiet_ms, self.end_silence_ms = 0, None
        burst = self._burst = self._burst or _Burst(self._run.ms, self._run.ms - ms)
        burst.speech_ms += ms
        burst.overlapped |= over_voice
        burst.faint &= faint
        burst.top_score = max(burst.top_score, score)
        burst.confirmed |= self._run.ms >= self._confirm_ms
        if self.in_turn:
            self.turn.speech_ms += ms
            self.turn.quiet_ms = 0
            self.turn.confirmed |= burst.confirmed
        if burst.request and not burst.request.early:
            burst.request = None
        if burst.faint:
            return [] if over_voice else self._start()
        is_due = burst.overlapped and burst.speech_ms - burst.asked_ms > _BACKCHANNEL_MS
        is_overdue = is_due and burst.request is not None
        if burst.interrupts or (burst.confirmed and (is_overdue or not self._wants_words(burst))):
            burst.interrupts, burst.request = True, None
            return self._interrupt()
        if burst.confirmed and is_due:
            burst.request = TranscriptRequest(burst.age_ms, early=True)
            burst.asked_ms = burst.speech_ms
            return [TurnAction.TRANSCRIBE]
        # In silence nothing is at stake, and the shortest "yes" is a turn.
        return [] if over_voice else self._start()

    def _wants_words(self, burst: _Burst) -> bool:
        if not burst.confirmed:
            may_be_word = burst.is_likely and burst.speech_ms >= MIN_SPEECH_MS
            return self.heeds_words or (self._transcribes and may_be_word)
        if burst.top_score < _SURE_SCORE:
            return self._transcribes
        return self.heeds_words and burst.speech_ms <= _BACKCHANNEL_MS

    def _on_quiet(self, over_voice: bool) -> list[TurnAction]:
        actions, burst, quiet_ms, asks = [], self._burst, self._quiet_ms, False
        end_silence_ms = (
            self.settings.end_of_turn_ms if self.end_silence_ms is None else self.end_silence_ms
        )
        if quiet_ms >= _CALM_MS:
            self._paused_ms = 0
        if burst:
            # A turn is transcribed anyway, so within one only the voice can be at stake.
            in_doubt = (
                burst.overlapped and not burst.interrupts and (over_voice or not self.in_turn)
            )
            asks = in_doubt and self._wants_words(burst)
            has_asked = burst.request and not burst.request.early
            ask_ms = _RESUME_MS if burst.faint else _ASK_MS
            if not in_doubt:  # a reply to the turn that has ended must not be held up
                timeout_ms = min(_RESUME_MS, end_silence_ms)
            elif not asks:
                timeout_ms = _RESUME_MS
            else:
                timeout_ms = _ANSWER_MS if burst.confirmed or self.in_turn else LATE_ANSWER_MS
            if quiet_ms >= timeout_ms:
                actions, asks = self._settle(interrupts=in_doubt and burst.confirmed), False
            elif asks and quiet_ms >= ask_ms and not has_asked:
                burst.request = TranscriptRequest(burst.age_ms)
                actions = [TurnAction.TRANSCRIBE]
        if self.in_turn and self.turn.age_ms >= MAX_TURN_MS:
            self._burst = None  # or the next turn would start out as old as this one
            return actions + self._stop()
        return actions + (self._stop() if quiet_ms >= end_silence_ms and not asks else [])

    def _settle(self, *, interrupts: bool) -> list[TurnAction]:
        actions = self._interrupt() if interrupts else []
        self._burst = None
        return actions

    def _interrupt(self) -> list[TurnAction]:
        self._paused_ms = 0
        return self._start() + [TurnAction.INTERRUPT] * self.settings.barge_in

    def _start(self) -> list[TurnAction]:
        if self.in_turn:
            return []
        self.in_turn, self.turn = True, self._new_turn()
        return [TurnAction.STARTED]

    def _new_turn(self) -> Turn:
        if burst := self._burst:
            return Turn(burst.age_ms, burst.speech_ms, self._quiet_ms, burst.confirmed)
        return Turn(confirmed=True)

    def _stop(self) -> list[TurnAction]:
        was_in_turn, self.in_turn, self.end_silence_ms = self.in_turn, False, None
        return [TurnAction.STOPPED] if was_in_turn else []


def _is_speech(words: str | None, burst: _Burst) -> bool:
    """Words alone prove nothing, as a transcriber finds some in many a cough."""
    if words is None:
        return burst.confirmed
    spoken = spoken_words(words)
    if not burst.confirmed:
        return burst.is_likely and bool(spoken) and fits(spoken, burst.speech_ms)
    return not describes_noise(words) if burst.is_likely else bool(spoken)
