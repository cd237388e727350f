"""A transformers Llama written out as Meta's code and llama2.c save theirs."""

import json
import struct

import torch

LAYER_NAMES = {
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
}


def meta_tensors(model, dtype=torch.float32):
    """Meta's RoPE pairs neighbouring rows of a head, where transformers pairs its two halves."""
    tensors = {}
    for name, tensor in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            tensor = tensor.unflatten(0, (-1, 2, model.config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        for ours, theirs in LAYER_NAMES.items():
            name = name.replace(ours, theirs)
        tensors[name.removeprefix("model.")] = tensor.to(dtype)
    return tensors


def meta_params(model, **changes):
    config = model.config
    return {
        "dim": config.hidden_size,
        "n_layers": config.num_hidden_layers,
        "n_heads": config.num_attention_heads,
        "n_kv_heads": config.num_key_value_heads,
        "vocab_size": config.vocab_size,
        "multiple_of": 32,
        "norm_eps": config.rms_norm_eps,
        "rope_theta": config.rope_parameters["rope_theta"],
    } | changes


def write_meta(folder, model, shards=1, embedding_axis=0, dtype=torch.float32, tensors=None, **params):
    """Pieces are saved as views, so those cut by column have gaps between their rows."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.json").write_text(json.dumps(meta_params(model, **params)))

    def piece(name, tensor, shard):
        if tensor.ndim == 1:
            return tensor
        axis = embedding_axis if "tok_" in name else int(".wo." in name or ".w2." in name)
        count = min(shards, model.config.num_key_value_heads) if ".wk." in name or ".wv." in name else shards
        return tensor.chunk(count, axis)[shard * count // shards]

    whole = tensors or meta_tensors(model, dtype)
    for shard in range(shards):
        pieces = {name: piece(name, tensor, shard) for name, tensor in whole.items()}
        torch.save(pieces, folder / f"consolidated.{shard:02}.pth")
    return folder


def write_trainer_checkpoint(path, model, prefix=""):
    """What llama2.c's train.py saves, with an optimizer that has taken a step."""
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.AdamW([weight])
    weight.sum().backward()
    optimizer.step()
    arguments = meta_params(model, max_seq_len=256, dropout=0.0)
    del arguments["norm_eps"], arguments["rope_theta"]
    checkpoint = {
        "model": {prefix + name: tensor for name, tensor in meta_tensors(model).items()},
        "optimizer": optimizer.state_dict(),
        "model_args": arguments,
        "iter_num": 298000,
        "best_val_loss": torch.tensor(1.07),
        "config": {"out_dir": "out", "learning_rate": 5e-4, "compile": True, "tokens": 2**70},
    }
    torch.save(checkpoint, path)
    return path


def write_export(path, model, version, context=256):
    """What llama2.c's export.py writes."""
    config, tensors = model.config, meta_tensors(model)
    tied = config.tie_word_embeddings
    vocabulary = config.vocab_size if tied or version > 0 else -config.vocab_size
    heads = (config.num_attention_heads, config.num_key_value_heads)
    sizes = (config.hidden_size, config.intermediate_size, config.num_hidden_layers, *heads, vocabulary, context)
    header = struct.pack("<7i", *sizes)
    attention = [f"attention.w{letter}" for letter in "qkvo"]
    feed_forward = [f"feed_forward.w{number}" for number in "123"]
    if version == 0:
        tensors["waves.weight"] = torch.zeros(2, context, config.head_dim // 2)
        order = ["tok_embeddings", "attention_norm", *attention, "ffn_norm", *feed_forward, "norm", "waves"]
    else:
        header = (struct.pack("<Ii", 0x616B3432, version) + header + bytes([tied])).ljust(256, b"\0")
        order = ["attention_norm", "ffn_norm", "norm", "tok_embeddings", *attention, *feed_forward]
    with path.open("wb") as file:
        file.write(header)
        for kind in order if tied else [*order, "output"]:
            layers = [f"layers.{layer}.{kind}" for layer in range(config.num_hidden_layers)]
            for name in [kind] if f"{kind}.weight" in tensors else layers:
                file.write(tensors[f"{name}.weight"].numpy().tobytes())
    return path
