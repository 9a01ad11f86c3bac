"""A double of faster-qwen3-tts 0.5.4, of the part of `qwen_tts` that it hands on, and of the GPU.

Like the package, it has one static cache and draws from one global generator. It speaks in tones:
each frame's pitch depends on the cache and on a draw, and its loudness on the frame before.

`python -m tests.support.qwen3_double FOLDER` makes FOLDER/model, and the modules that a worker
finds with PYTHONPATH=FOLDER.
"""

import json
import sys
import zlib
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from operator import setitem
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import torch

FRAME = 1920
FRAMES_PER_CHAR = 0.8
LANGUAGES = ["auto", "chinese", "english", "french", "german", "italian", "japanese", "korean"]
LANGUAGES += ["portuguese", "russian", "spanish"]
_CODEBOOKS = 16
_FILES = """
    generation_config.json merges.txt model.safetensors preprocessor_config.json vocab.json
    tokenizer_config.json speech_tokenizer/config.json speech_tokenizer/model.safetensors
    speech_tokenizer/preprocessor_config.json
"""
_CUDA = {
    "is_available": lambda: True,
    "get_device_capability": lambda: (8, 9),
    "get_device_name": lambda: "Double",
    "mem_get_info": lambda: (20 << 30, 24 << 30),
    "manual_seed": torch.default_generator.manual_seed,
    "get_rng_state": torch.get_rng_state,
    "set_rng_state": torch.set_rng_state,
}


@dataclass
class VoiceClonePromptItem:
    ref_code: torch.Tensor | None
    ref_spk_embedding: torch.Tensor
    x_vector_only_mode: bool
    icl_mode: bool
    ref_text: str | None = None


class _Qwen3TTSModel:
    def __init__(self, tts):
        self._tts = tts

    def get_supported_languages(self):
        return LANGUAGES

    @torch.inference_mode()
    def create_voice_clone_prompt(self, ref_audio, ref_text=None, x_vector_only_mode=False):
        audio, rate = ref_audio
        assert self._tts.warmed_up, "this could have run during the capture of a graph"
        assert (audio.dtype, audio.ndim, rate) == (np.float32, 1, 24000) and abs(audio).max() <= 1
        if not (x_vector_only_mode or ref_text):
            raise ValueError("ref_text is required when x_vector_only_mode=False")
        self._tts.on_clone()
        self._tts.cloned.append((audio, ref_text))
        mark = zlib.crc32(audio.tobytes()) % 2048
        codes = (
            None if x_vector_only_mode else torch.full((-(-len(audio) // FRAME), _CODEBOOKS), mark)
        )
        embedding = torch.tensor([float(mark)])
        return [
            VoiceClonePromptItem(codes, embedding, x_vector_only_mode, codes is not None, ref_text)
        ]


class _SpeechTokenizer:
    def __init__(self):
        self.longest_window = 0

    def decode(self, encoded):
        (codes,) = encoded["audio_codes"].numpy()
        assert len(codes) and codes.shape[1] == _CODEBOOKS
        self.longest_window = max(self.longest_window, len(codes))
        cycles = 10 + codes[:, :1] % 23
        level = 0.2 + np.concatenate([[[0]], codes[:-1, :1] + 1]) / 8192
        audio = level * np.sin(2 * np.pi * cycles * np.arange(FRAME) / FRAME)
        return [audio.astype(np.float32).ravel()], 24000


class _TalkerGraph:
    """Keys and values are [1, heads, positions, head size]."""

    def __init__(self, max_seq_len):
        self.max_seq_len, self._used = max_seq_len, torch.tensor(0)
        with torch.inference_mode():
            self.static_cache = _cache_of(torch.zeros(max_seq_len))
        self.static_cache.get_seq_length = lambda: self._used

    def prefill_kv(self, past_key_values):
        used = past_key_values.layers[0].keys.shape[2]
        if used > self.max_seq_len:
            raise RuntimeError("Input is too long")
        for own, given in zip(self.static_cache.layers, past_key_values.layers, strict=True):
            own.keys.zero_()[:, :, :used] = given.keys
            own.values.zero_()[:, :, :used] = given.values
        self._used.fill_(used)
        return used

    def append(self, number, history):
        """The real graph would go on with another sequence's cache, and make nonsense."""
        for own, due in zip(self.static_cache.layers, _cache_of(history).layers, strict=True):
            for tensor, wanted in (own.keys, due.keys), (own.values, due.values):
                assert torch.equal(tensor[:, :, : self._used], wanted), "another sequence's cache"
        history = torch.cat([history, torch.tensor([number])])
        self.prefill_kv(_cache_of(history))
        return history


def _cache_of(numbers):
    rows = numbers.view(1, 1, -1, 1)
    return SimpleNamespace(layers=[SimpleNamespace(keys=rows + n, values=n - rows) for n in (1, 2)])


class FasterQwen3TTS:
    """`latest` was loaded last. Its hooks, pace and records are for tests."""

    latest = None

    def __init__(self, dtype, max_seq_len):
        self.dtype, self.warmed_up = dtype, False
        self.model, self.speech_tokenizer = _Qwen3TTSModel(self), _SpeechTokenizer()
        self.predictor_graph, self.talker_graph = object(), _TalkerGraph(max_seq_len)

        self.frames_per_char = FRAMES_PER_CHAR
        self.on_clone = self.on_frame = lambda: None
        self.cloned, self.generations = [], []
        FasterQwen3TTS.latest = self

    @classmethod
    def from_pretrained(
        cls,
        model_name,
        device="cuda",
        dtype=torch.bfloat16,
        attn_implementation="sdpa",
        max_seq_len=2048,
    ):
        if not device.startswith("cuda") or not torch.cuda.is_available():
            raise ValueError("CUDA graphs require CUDA device")
        for name in _FILES.split():
            if not (Path(model_name) / name).read_bytes():
                raise OSError("Error while deserializing header: header too small")
        return cls(dtype, max_seq_len)

    def warmup(self, prefill_len=100):
        self.warmed_up = True

    def _prepare_generation(
        self,
        text,
        ref_audio=None,
        ref_text="",
        language="English",
        xvec_only=False,
        non_streaming_mode=False,
        append_silence=True,
        voice_clone_prompt=None,
        instruct=None,
    ):
        assert ref_audio is None, "that is a file, whose prompt the package keeps for ever"
        assert torch.is_inference_mode_enabled()
        if language.lower() not in LANGUAGES:
            raise NotImplementedError(f"Language {language} not implemented")
        (item,) = voice_clone_prompt
        positions = 9 + (language.lower() != "auto") + (len(item.ref_code) if item.icl_mode else 0)
        mark = (zlib.crc32(text.encode()) + int(item.ref_spk_embedding)) % 2048
        prompt, mask = torch.full((1, positions, 1), float(mark)), torch.ones(1, positions)
        asked = SimpleNamespace(text=text, language=language, frames=0, is_open=False)
        return self.model, self, "config", prompt, mask, asked, "padding", item.ref_code


@torch.inference_mode()
def fast_generate_streaming(
    talker,
    talker_input_embeds,
    attention_mask,
    trailing_text_hiddens,
    tts_pad_embed,
    config,
    predictor_graph,
    talker_graph,
    max_new_tokens=2048,
    min_new_tokens=2,
    temperature=0.9,
    top_k=50,
    top_p=1.0,
    do_sample=True,
    repetition_penalty=1.05,
    chunk_size=12,
):
    """Nothing happens before the first `next`, and nothing tells why it has ended."""
    tts, asked, history = talker, trailing_text_hiddens, talker_input_embeds.flatten()
    assert (tts_pad_embed, config, predictor_graph) == ("padding", "config", tts.predictor_graph)
    assert attention_mask.shape == (1, len(history))
    if do_sample and not torch.isfinite(torch.tensor(30.0) / temperature):
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0")
    asked.sampling = (do_sample and temperature, top_k, top_p, repetition_penalty)
    tts.generations.append(asked)
    talker_graph.prefill_kv(_cache_of(history))
    frames = max(min_new_tokens, round(len(asked.text) * tts.frames_per_char))
    chunk, asked.is_open = [], True
    try:
        for _ in range(min(frames, max_new_tokens)):
            tts.on_frame()
            code = (int(history.sum()) + (int(torch.randint(2048, ())) if do_sample else 0)) % 2048
            chunk.append(torch.full((_CODEBOOKS,), code))
            asked.frames += 1
            if len(history) >= talker_graph.max_seq_len - 1:
                break
            history = talker_graph.append(code, history)
            if len(chunk) >= chunk_size:
                yield torch.stack(chunk), {"chunk_steps": len(chunk), "is_final": False}
                chunk = []
        if chunk:
            yield torch.stack(chunk), {"chunk_steps": len(chunk), "is_final": True}
    finally:
        asked.is_open = False


def install(set_item=setitem, set_attribute=setattr):
    """Give it monkeypatch's methods, to have it undone."""
    modules = {
        "faster_qwen3_tts": {"__version__": "0.5.4", "FasterQwen3TTS": FasterQwen3TTS},
        "faster_qwen3_tts.streaming": {"fast_generate_streaming": fast_generate_streaming},
        "qwen_tts": {},
    }
    for name, contents in modules.items():
        module = ModuleType(name)
        vars(module).update(contents, __spec__=ModuleSpec(name, None))
        set_item(sys.modules, name, module)
    for name, stand_in in _CUDA.items():
        set_attribute(torch.cuda, name, stand_in)


def write_model(folder, **config):
    (folder / "speech_tokenizer").mkdir(parents=True, exist_ok=True)
    for name in _FILES.split():
        (folder / name).write_text("{}")
    config = {"model_type": "qwen3_tts", "tts_model_type": "base"} | config
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def write_modules(folder):
    """Returns what a process must have in its environment to import them."""
    root = str(Path(__file__).parents[2])
    source = f"import sys\nsys.path.append({root!r})\n"
    source += "from tests.support.qwen3_double import install\ninstall()\n"
    for name in ("faster_qwen3_tts", "qwen_tts"):
        (folder / f"{name}.py").write_text(source)
    return {"PYTHONPATH": str(folder)}


if __name__ == "__main__":
    write_model(Path(sys.argv[1]) / "model")
    write_modules(Path(sys.argv[1]))
