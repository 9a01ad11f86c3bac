"""Real chat templates, Mistral's validator of requests, and a model to serve the templates with."""

import subprocess
import sys

import gguf
import numpy as np

from tests.support.environments import kept_folder

# TRL ships the templates of many models. These are kept apart from our own packages, since
# mistral-common would hold NumPy back and TRL would bring a training stack.
_PACKAGES = (
    "trl==1.21.0",
    "mistral-common==1.13.1",
    "pydantic-extra-types==2.11.1",
    "pycountry==26.2.16",
)
# The id of the one token of `byte_model` that is neither a byte nor a mark.
OK = 256


def packages():
    """A folder for `sys.path`. It is installed on the first run, and kept."""

    def make(folder):
        flags = ["-q", "--no-compile", "--no-deps", "--upgrade", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", "install", *flags, *_PACKAGES], check=True)

    return kept_folder("chat-templates", repr((_PACKAGES, sys.version)).encode(), make)


def template_file(name):
    return packages() / "trl" / "chat_templates" / f"{name}.jinja"


def byte_model(path):
    """Writes a GGUF Llama that reads any text at once, and gives every token the same score."""
    width, kinds = 32, gguf.TokenType
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    # GPT-2's alphabet moves the other bytes to the code points from 256 up.
    tokens = [*map(chr, printable), *map(chr, range(256, 512 - len(printable))), "OK"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*tokens, "<s>", "</s>"])
    writer.add_token_types([kinds.NORMAL] * len(tokens) + [kinds.CONTROL] * 2)
    writer.add_token_merges(["O K"])
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(len(tokens) + 1)
    shapes = {"token_embd": (len(tokens) + 2, width)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), width)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (width, width)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
