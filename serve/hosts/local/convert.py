"""SmolVLM2's published weights as the two GGUF files that llama-server reads, without torch.

The text model stays in float32. With 8-bit weights, llama.cpp rounds the activations too in a batch of under
32 tokens, so a probability would move by up to 0.05 with what was cached. A frame is always one large
batch, so the vision model can be Q8_0.
"""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# Neither package is fully typed.
gguf: Any = import_module("gguf")
safetensors: Any = import_module("safetensors")

SOURCES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
TEXT, VISION = "model-F32.gguf", "mmproj-Q8_0.gguf"

_VISION_BLOCKS, _VISION_FEED_FORWARD = 12, 3072
"""Defaults of the architecture, which the model's config leaves out."""


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    text = config["text_config"]

    writer = gguf.GGUFWriter(target / TEXT, "llama")
    _describe_text(writer, text)
    _add_vocabulary(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, text["num_hidden_layers"])
    heads = {"q_proj": text["num_attention_heads"], "k_proj": text["num_key_value_heads"]}
    for name, tensor in _tensors(source, vision=False):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows; the original pairs each head's two halves.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(_renamed(names, name.replace("text_model.", "")), tensor)
    _save(writer, gguf.LlamaFileType.ALL_F32)

    writer = gguf.GGUFWriter(target / VISION, "clip")
    _describe_vision(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, _VISION_BLOCKS)
    for name, tensor in _tensors(source, vision=True):
        if tensor.ndim == 2 and "position_embedding" not in name:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(_renamed(names, name), gguf.quantize(tensor, kind), raw_dtype=kind)
        else:
            writer.add_tensor(_renamed(names, name), tensor)
    _save(writer, gguf.LlamaFileType.MOSTLY_Q8_0)


def _tensors(source: Path, *, vision: bool) -> Iterator[tuple[str, Any]]:
    with safetensors.safe_open(source / "model.safetensors", "numpy") as weights:
        for name in weights.keys():  # noqa: SIM118 (it is no dict)
            if vision == ("vision_model" in name or "connector" in name):
                yield name, weights.get_tensor(name).astype(np.float32, copy=False)


def _renamed(names: Any, name: str) -> str:
    return names.get_name(name, try_suffixes=(".weight", ".bias"))


def _describe_text(writer: Any, text: dict[str, Any]) -> None:
    writer.add_block_count(text["num_hidden_layers"])
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_feed_forward_length(text["intermediate_size"])
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(text["num_key_value_heads"])
    writer.add_rope_freq_base(text["rope_theta"])
    writer.add_rope_dimension_count(text["head_dim"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    writer.add_vocab_size(text["vocab_size"])


def _add_vocabulary(writer: Any, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()} | added
    numbers = range(len(tokens))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types([gguf.TokenType.CONTROL if n in added else gguf.TokenType.NORMAL for n in numbers])
    writer.add_add_space_prefix(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def _describe_vision(writer: Any, config: dict[str, Any]) -> None:
    """No preprocessing size is given: with one, llama.cpp enlarges each frame and cuts it into tiles."""
    vision = config["vision_config"]
    writer.add_type("mmproj")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_block_count(_VISION_BLOCKS)
    writer.add_vision_feed_forward_length(_VISION_FEED_FORWARD)
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    writer.add_vision_attention_layernorm_eps(1e-6)


def _save(writer: Any, file_type: int) -> None:
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
