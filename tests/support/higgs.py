"""A shrunken Higgs Audio v2 with random weights. `python -m tests.support.higgs FOLDER` writes it.

The codec has the published strides, kernels and dilations, so it looks as far as the real one.
Random weights would never stop talking, so a few of the LLM's are wired by hand: they count the
frames in the first codebook, and end every piece after `FRAMES`.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from sayline_core.hub import ModelSource
from tts_engine.models.higgs.codec import Codec, network_class
from tts_engine.models.higgs.delay import BEGIN, CANDIDATES, CODEBOOKS, CODES, END
from tts_engine.models.higgs.vocoder import FrameStream, vocode
from tts_engine.nn.placement import Placement

CPU = Placement(torch.device("cpu"), torch.float32)
FRAMES = 32
CONTROLS = (
    "<|begin_of_text|> <|eot_id|> <|start_header_id|> <|end_header_id|> <|scene_desc_start|> "
    "<|scene_desc_end|> <|audio_out_bos|> <|audio_eos|> <|AUDIO_OUT|> <|reserved_special_token_6|>"
)
# The wired channels of the residual stream: one for each count, and one for each codebook's end.
_COUNTS = FRAMES + 1
_WIRED = _COUNTS + CODEBOOKS


@dataclass
class TinyHiggs:
    model: Path
    codec: Path

    @property
    def flags(self):
        return ["--engine", "higgs", "--model", str(self.model), "--codec", str(self.codec)]

    @property
    def sources(self):
        return ModelSource(str(self.model)), ModelSource(str(self.codec))


def write_checkpoint(folder):
    tiny = TinyHiggs(Path(folder) / "model", Path(folder) / "codec")
    tokenizer = _tokenizer()
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        _llm(tokenizer).save_pretrained(tiny.model)
        random_codec().save_pretrained(tiny.codec)
    tokenizer.save(str(tiny.model / "tokenizer.json"))
    return tiny


@torch.no_grad()
def random_codec(*, shrunken=True):
    strides = [8, 5, 4, 2, 3]
    acoustic = {"model_type": "dac", "downsampling_ratios": strides, "upsampling_ratios": strides}
    semantic = {"model_type": "hubert"}
    if shrunken:
        acoustic |= {"encoder_hidden_size": 2, "decoder_hidden_size": 64, "hidden_size": 16}
        semantic |= {"hidden_size": 16, "intermediate_size": 16, "conv_dim": [8] * 7}
        semantic |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.HiggsAudioV2TokenizerConfig(
        target_bandwidths=[0.5, 1, 1.5, 2],
        codebook_dim=8 if shrunken else 64,
        acoustic_model_config=acoustic,
        semantic_model_config=semantic,
    )
    network = network_class()(config).eval()
    # As initialised, the codebooks are zero, and a layer passes on almost nothing of its input.
    for name, module in network.named_modules():
        if name.endswith("codebook"):
            module.embed.normal_()
        elif isinstance(module, torch.nn.ConvTranspose1d):
            module.weight.normal_(0, (2 * module.in_channels) ** -0.5)
        elif isinstance(module, torch.nn.Conv1d | torch.nn.Linear) and "semantic_model" not in name:
            module.weight.normal_(0, module.weight[0].numel() ** -0.5)
    last = network.acoustic_decoder.conv2
    audio = Codec(network).decode(random_frames(FRAMES)[None])
    gain = 0.1 / float(audio.std())
    last.weight *= gain
    last.bias.copy_((last.bias - float(audio.mean())) * gain)
    return network


def random_frames(count, seed=0):
    return np.random.default_rng(seed).integers(CODES, size=(count, CODEBOOKS))


def stream_chunks(codec, frames, first_chunk_frames=None):
    stream, chunks = FrameStream(first_chunk_frames), []
    for frame in frames:
        stream.add(frame)
        chunks += vocode(codec, [stream]).values()
    stream.close()
    return chunks + list(vocode(codec, [stream]).values())


def seam_errors_db(codec, frames, first_chunk_frames=None):
    """For each seam, the error in the 40 ms on each side, against the whole decode's level."""
    whole = codec.decode(frames[None])[0]
    chunks = stream_chunks(codec, frames, first_chunk_frames)
    error = np.concatenate(chunks) - whole
    seams = np.cumsum([len(chunk) for chunk in chunks[:-1]])
    levels = [np.sqrt(np.mean(error[at - 960 : at + 960] ** 2)) / whole.std() for at in seams]
    return 20 * np.log10(np.maximum(levels, 1e-10))


def _tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS.split())
    return tokenizer


def _llm(tokenizer):
    ids = {
        "bos_token_id": tokenizer.token_to_id("<|begin_of_text|>"),
        "eos_token_id": tokenizer.token_to_id("<|eot_id|>"),
        "pad_token_id": tokenizer.token_to_id("<|eot_id|>"),
    }
    config = transformers.HiggsAudioV2Config(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=96,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        codebook_size=CANDIDATES,
        initializer_range=0.15,
        audio_token_id=tokenizer.token_to_id("<|AUDIO_OUT|>"),
        audio_bos_token_id=tokenizer.token_to_id("<|audio_out_bos|>"),
        audio_delay_token_id=tokenizer.token_to_id("<|reserved_special_token_6|>"),
        **ids,
    )
    network = transformers.HiggsAudioV2ForConditionalGeneration(config)
    network.generation_config = transformers.GenerationConfig(
        ras_win_len=7, ras_win_max_num_repeat=2, **ids
    )
    for name, weight in network.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[:_WIRED] = 0
    shape = (CODEBOOKS, CANDIDATES, -1)
    reads = network.model.embed_audio_tokens.embed_audio_tokens.weight.view(shape)
    writes = network.audio_lm_head.weight.view(shape)
    reads[..., :_WIRED] = writes[..., :_WIRED] = 0
    # The first codebook's codes come in bands, and each band is followed by the next.
    reads[0, BEGIN, 0] = 1
    for count, band in enumerate(torch.arange(CODES).chunk(FRAMES)):
        writes[0, band, count] = 100
        reads[0, band, count + 1] = 1
    writes[:, [BEGIN, END], :_WIRED] = -100
    writes[0, END, FRAMES] = 100
    # Each codebook ends a row after the one before it.
    for codebook in range(CODEBOOKS):
        reads[codebook, END, _COUNTS + codebook] = 1
        writes[codebook + 1 : codebook + 2, END, _COUNTS + codebook] = 2000
    return network


if __name__ == "__main__":
    print(*write_checkpoint(sys.argv[1]).flags)
