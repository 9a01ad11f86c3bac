import pytest
import torch

from tests.support.higgs import CPU, write_checkpoint
from tts_engine.models.higgs import checkpoint
from tts_engine.models.higgs.codec import Codec
from tts_engine.models.higgs.loader import assemble
from tts_engine.models.higgs.prompt import Prompter


@pytest.fixture(scope="session")
def tiny_higgs(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("higgs"))


@pytest.fixture(scope="session")
def higgs(tiny_higgs):
    """With two slots, and batched as on a GPU."""
    backend = assemble(*tiny_higgs.sources, 2, CPU, batched=True)
    backend.headroom = None
    return backend


@pytest.fixture(scope="session")
def codec(tiny_higgs):
    return Codec(checkpoint.load_codec(tiny_higgs.sources[1], CPU.device))


@pytest.fixture(scope="session")
def prompter(tiny_higgs):
    return Prompter(tiny_higgs.sources[0])


@pytest.fixture(scope="session")
def processor(tiny_higgs):
    """transformers' own, without the constructor that insists on torchaudio."""
    from transformers import HiggsAudioV2Processor

    processor = object.__new__(HiggsAudioV2Processor)
    processor.audio_tokenizer = checkpoint.load_codec(tiny_higgs.sources[1], CPU.device)
    processor.audio_stream_bos_id, processor.audio_stream_eos_id = 1024, 1025
    processor.audio_token = "<|AUDIO_OUT|>"
    processor.audio_delay_token = "<|reserved_special_token_6|>"
    return processor


@pytest.fixture(scope="session")
def generate(tiny_higgs):
    """The rows that transformers' own greedy `generate` gives for a prompt, the first included."""
    from transformers import HiggsAudioV2ForConditionalGeneration

    own = HiggsAudioV2ForConditionalGeneration.from_pretrained(tiny_higgs.model)

    def generate(prompt, network=own):
        ids, rows = torch.tensor([prompt.ids[:-1]]), torch.from_numpy(prompt.rows[None, :-1])
        known = rows.shape[1]
        recording = {
            "audio_input_ids": rows,
            "audio_input_ids_mask": torch.ones(1, known, dtype=torch.bool),
        }
        return network.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            **(recording if known else {}),
            do_sample=False,
            ras_win_len=None,
            max_new_tokens=60,
        )[0, known:].numpy()

    return generate
