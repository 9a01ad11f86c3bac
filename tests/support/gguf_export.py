"""Writes a Hugging Face Llama as the GGUF file that llama.cpp loads."""

import json

import gguf
import numpy as np
from safetensors.torch import load_file

_TYPES = gguf.GGMLQuantizationType


def to_gguf(folder, path):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    _add_shape(writer, config)
    _add_vocabulary(writer, config, json.loads((folder / "tokenizer.json").read_text()))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        array = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:
            array = _pair_neighbours(array, config["head_dim"])
        # The tied embedding is read whole for every token, so its size sets the tests' pace.
        kind = _TYPES.Q8_0 if "embed_tokens" in name else _TYPES.F32
        name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.add_tensor("rope_freqs.weight", _rope_divisors(config))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(writer, config, tokenizer):
    kinds = gguf.TokenType
    tokens = {id: (text, kinds.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    texts, types = zip(*(tokens[id] for id in range(config["vocab_size"])), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(texts)
    writer.add_token_types(types)
    writer.add_token_merges(["a b"])  # one is required, and prompts come as ids
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def _pair_neighbours(weight, head_dim):
    """transformers rotates row i of a head with row i + half; llama.cpp, with its neighbour."""
    halves = weight.reshape(-1, 2, head_dim // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def _rope_divisors(config):
    """Llama 3's scaling, as what each frequency is divided by."""
    scaling, head_dim = config["rope_scaling"], config["head_dim"]
    frequency = config["rope_theta"] ** -(np.arange(0, head_dim, 2) / head_dim)
    turns = frequency * scaling["original_max_position_embeddings"] / (2 * np.pi)
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return (1 / (kept + (1 - kept) / scaling["factor"])).astype(np.float32)
