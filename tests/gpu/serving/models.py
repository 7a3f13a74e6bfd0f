"""Small models with random weights. vLLM's dummy ones are equal on all ranks, and hide a sum's order."""

import json
import math
import struct

VOCABULARY, HIDDEN, KEYS, LAYERS = 8192, 2048, 512, 2
COMMON = {
    "hidden_size": HIDDEN,
    "vocab_size": VOCABULARY,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HIDDEN // 128,
    "num_key_value_heads": KEYS // 128,
    "max_position_embeddings": 8192,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "torch_dtype": "bfloat16",
    "tie_word_embeddings": False,
}
MODELS = {
    "dense": {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "intermediate_size": 4096},
    "experts": {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "intermediate_size": 1024,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
    "routed": {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "head_dim": 128,
        "intermediate_size": 1024,
        "moe_intermediate_size": 1024,
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "norm_topk_prob": True,
    },
}


def shapes(config):
    up, down = (config["intermediate_size"], HIDDEN), (HIDDEN, config["intermediate_size"])
    layer = {"input_layernorm": (HIDDEN,), "post_attention_layernorm": (HIDDEN,)}
    layer |= {f"self_attn.{part}_proj": (KEYS if part in "kv" else HIDDEN, HIDDEN) for part in "qkvo"}
    mlp = {"gate_proj": up, "up_proj": up, "down_proj": down}
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.gate"] = experts, HIDDEN
        for expert in range(experts):
            layer |= {f"block_sparse_moe.experts.{expert}.w{n}": down if n == 2 else up for n in (1, 2, 3)}
    elif experts := config.get("num_experts"):
        layer |= {"mlp.gate": (experts, HIDDEN), "self_attn.q_norm": (128,), "self_attn.k_norm": (128,)}
        layer |= {f"mlp.experts.{n}.{name}": shape for n in range(experts) for name, shape in mlp.items()}
    else:
        layer |= {f"mlp.{name}": shape for name, shape in mlp.items()}
    ends = {
        "model.embed_tokens": (VOCABULARY, HIDDEN),
        "lm_head": (VOCABULARY, HIDDEN),
        "model.norm": (HIDDEN,),
    }
    return ends | {f"model.layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}


def write_weights(path, tensors):
    import numpy  # vLLM brings it, and the check must be able to skip without

    header, end, random = {}, 0, numpy.random.default_rng(0)
    for name, shape in tensors.items():
        start, end = end, end + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in tensors.values():
            values = random.standard_normal(shape, numpy.float32) * 0.02 + (len(shape) == 1)
            file.write((values.view(numpy.uint32) >> 16).astype("<u2").tobytes())


def write_all(top, configs=MODELS, weights=True):
    words = {"type": "WordLevel", "vocab": {f"t{n}": n for n in range(VOCABULARY)}, "unk_token": "t0"}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": words,
    }
    for name, config in configs.items():
        folder = top / name
        if (folder / "config.json").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        if weights:
            write_weights(folder / "model.safetensors", shapes(config))
        files = {
            "tokenizer": tokenizer,
            "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "t2"},
            "config": COMMON | config,
        }
        for stem, contents in files.items():
            (folder / f"{stem}.json").write_text(json.dumps(contents))
