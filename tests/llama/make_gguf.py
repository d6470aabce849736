"""Writes Hugging Face's SmolLM2-135M-Instruct in llama.cpp's format. Its conda package has no converter."""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download


def read(name: str) -> bytes:
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


config, tokenizer = json.loads(read("config.json")), json.loads(read("tokenizer.json"))
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(config["num_attention_heads"])
writer.add_head_count_kv(config["num_key_value_heads"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])

vocabulary = tokenizer["model"]["vocab"]
special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
tokens = sorted(vocabulary, key=vocabulary.get)
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(json.loads(read("tokenizer_config.json"))["chat_template"])

weights = read("model.safetensors")
header_end = 8 + int.from_bytes(weights[:8], "little")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
heads_of = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
for name, entry in json.loads(weights[8:header_end]).items():
    if name == "__metadata__":
        continue
    start, end = (header_end + offset for offset in entry["data_offsets"])
    # A bfloat16 is the upper half of a float32.
    upper_halves = numpy.frombuffer(weights[start:end], "<u2").astype(numpy.uint32) << 16
    tensor = upper_halves.view(numpy.float32).reshape(entry["shape"])
    if heads := heads_of.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, and Hugging Face its two halves.
        tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    precision = numpy.float16 if tensor.ndim == 2 else numpy.float32
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.astype(precision))

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
