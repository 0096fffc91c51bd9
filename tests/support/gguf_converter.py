"""Downloads a Llama-shaped model from Hugging Face and writes it as an 8-bit GGUF file.

llama.cpp's own converter needs PyTorch, a far larger install than the model. This script runs in an
environment of its own (see `llama.py`): python gguf_converter.py REPOSITORY SCRATCH_FOLDER OUTPUT_FILE
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0


def describe_network(writer, config):
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


def describe_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    text_by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    tokens = [text_by_id[number] for number in range(len(text_by_id))]
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)  # the chat template too


def as_float32(tensor):
    """NumPy has no bfloat16, which is the upper half of a float32."""
    assert tensor["dtype"] == "BF16", f"expected bfloat16 weights, found {tensor['dtype']}"
    upper_halves = np.frombuffer(tensor["data"], "<u2").astype(np.uint32)
    return (upper_halves << 16).view(np.float32).reshape(tensor["shape"])


def pair_rotary_rows(weights, head_size):
    """Hugging Face rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    head, row = np.divmod(np.arange(len(weights)), head_size)
    return weights[head * head_size + row // 2 + row % 2 * (head_size // 2)]


def add_weights(writer, source, config):
    gguf_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in sorted(safetensors.deserialize((source / "model.safetensors").read_bytes())):
        layer = gguf_names[name.removesuffix(".weight")]
        weights = as_float32(tensor)
        if layer.endswith((".attn_q", ".attn_k")):
            weights = pair_rotary_rows(weights, head_size)
        if layer.endswith("_norm"):
            writer.add_tensor(f"{layer}.weight", weights)
        else:
            writer.add_tensor(f"{layer}.weight", gguf.quantize(weights, EIGHT_BIT), raw_dtype=EIGHT_BIT)


def convert(repository, source, target):
    for name in FILES:
        hf_hub_download(repository, name, local_dir=source)
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, arch="llama")
    describe_network(writer, config)
    describe_tokenizer(writer, source)
    add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
