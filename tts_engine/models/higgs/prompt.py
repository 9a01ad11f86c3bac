"""From a speaker and a text to the conversation that Higgs was trained on."""

import unicodedata
from dataclasses import dataclass

import numpy as np

from sayline_core.hub import ModelSource, reading
from tts_engine.models.higgs.delay import BEGIN, CODEBOOKS, DELAY_ROWS, Codes, to_rows
from tts_engine.models.tokenizer import read_tokenizer
from tts_engine.text import tidy

# The tags that Sayline's other models use, and Higgs's names for those sounds.
SOUNDS = {
    "<laugh>": "Laughter",
    "<cough>": "Cough",
    "<applause>": "Applause",
    "<cheering>": "Cheering",
    "<music>": "Music",
}
# Its authors' own script gives it Western punctuation only.
_PUNCTUATION = str.maketrans("，。：；？！“”‘’「」『』、", ',.:;?!""\'\'"""",')
# Goes on both sides of a control token. `tidy` takes it out of all text that is not ours.
_CONTROL = "\0"

_AUDIO, _DELAYED_AUDIO = "<|AUDIO_OUT|>", "<|reserved_special_token_6|>"
_AUDIO_START, _AUDIO_END = "<|audio_out_bos|>", "<|audio_eos|>"
_SCENE_START, _SCENE_END = "<|scene_desc_start|>", "<|scene_desc_end|>"
_ROLE_START, _ROLE_END = "<|start_header_id|>", "<|end_header_id|>"
_START, _TURN_END = "<|begin_of_text|>", "<|eot_id|>"


@dataclass(frozen=True, eq=False)
class Speaker:
    """Who is to speak. With no `frames`, the model makes up a new person every time."""

    description: str = ""
    # A recording of them, and what they say in it.
    frames: Codes | None = None
    transcript: str = ""


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: list[int]
    # One for each audio token in `ids`. The last is the first row of the reply, which is known.
    rows: Codes


class Prompter:
    """Writes what the published chat template does, but text cannot turn into control tokens."""

    def __init__(self, source: ModelSource) -> None:
        self._tokenizer, self._controls = read_tokenizer(source)
        with reading(source.file("tokenizer.json")):
            # A prompt with a recording has every token that is needed.
            trial = self.build(Speaker(frames=np.zeros((1, CODEBOOKS), np.int64)), "Hello.")
        self.highest_id: int = max(*trial.ids, self._tokenizer.get_vocab_size() - 1)

    def build(self, speaker: Speaker, text: str) -> Prompt:
        scene, example = "Audio is recorded from a quiet room.", ""
        rows = np.full((1, CODEBOOKS), BEGIN)
        if speaker.description:
            scene += f"\n\nSPEAKER0: {tidy(speaker.description)}"
        if speaker.frames is not None:
            recorded = to_rows(speaker.frames)
            rows = np.concatenate([recorded, rows])
            tokens = [_AUDIO] * (len(recorded) - DELAY_ROWS) + [_DELAYED_AUDIO] * DELAY_ROWS
            audio = _control(_AUDIO_START, *tokens, _AUDIO_END)
            if tidy(speaker.transcript):
                example = _turn("user", self._spoken(speaker.transcript))
                example += _turn("assistant", audio)
            else:
                scene += f"\n\nSPEAKER0: {audio}"
        scene = f"{_control(_SCENE_START)}\n{scene}\n{_control(_SCENE_END)}"
        conversation = (
            _control(_START)
            + _turn("system", f"Generate audio following instruction.\n\n{scene}")
            + example
            + _turn("user", self._spoken(text))
            + _header("assistant")
            + _control(_AUDIO_START, _AUDIO)
        )
        return Prompt(self._encode(conversation), rows)

    def _spoken(self, text: str) -> str:
        text = tidy(text).translate(_PUNCTUATION)
        if unicodedata.category(text[-1])[0] in "LMN":
            text += "."
        start, end = (_control(tag) if tag in self._controls else tag for tag in ("<SE>", "</SE>"))
        for tag, sound in SOUNDS.items():
            text = text.replace(tag, f"{start}[{sound}]{end}")
        return text

    def _encode(self, conversation: str) -> list[int]:
        ids = []
        for index, part in enumerate(conversation.split(_CONTROL)):
            if index % 2:
                ids.append(self._controls[part])
            elif part:
                ids += self._tokenizer.encode(part, add_special_tokens=False).ids
        return ids


def _control(*tokens: str) -> str:
    return "".join(_CONTROL + token + _CONTROL for token in tokens)


def _header(role: str) -> str:
    return f"{_control(_ROLE_START)}{role}{_control(_ROLE_END)}\n\n"


def _turn(role: str, content: str) -> str:
    return _header(role) + content + _control(_TURN_END)
