"""Embedding models with random weights, saved as their makers save them, and what transformers makes of texts."""

import json
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

CONTEXT = 320  # more than one span of keys
PROSE = (Path(__file__).parent / "prose.txt").read_text()
SIZES = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
END = "<|endoftext|>"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The keys of Nomic's own repositories.
NOMIC_CONFIG = {
    "model_type": "nomic_bert",
    "architectures": ["NomicBertModel"],
    "n_embd": SIZES["hidden_size"],
    "n_layer": SIZES["num_hidden_layers"],
    "n_head": SIZES["num_attention_heads"],
    "n_inner": SIZES["intermediate_size"],
    "n_positions": 8192,
    "max_trained_positions": CONTEXT,
    "activation_function": "swiglu",
    "layer_norm_epsilon": 1e-12,
    "rotary_emb_base": 1000,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    "rotary_scaling_factor": None,
    **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}


def word_piece():
    letters = [chr(code) for code in range(33, 127)]
    words = sorted({word for word in PROSE.lower().split() if word.isalpha() and len(word) > 1})
    spellings = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters), *words]
    tokenizer = tokenizers.Tokenizer(models.WordPiece({text: id for id, text in enumerate(spellings)}))
    tokenizer.add_special_tokens(spellings[:4])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def closed_byte_level():
    """As Qwen3-Embedding's: the token that closes a text is not the one that its config calls the end."""
    spellings = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th", END, "<|im_end|>"]
    tokenizer = tokenizers.Tokenizer(models.BPE({text: id for id, text in enumerate(spellings)}, [("t", "h")]))
    tokenizer.add_special_tokens(spellings[-2:])
    tokenizer.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(tokenizers.Regex(QWEN_SPLIT), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    closing = processors.TemplateProcessing(single=f"$A {END}", special_tokens=[(END, spellings.index(END))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), closing])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def write_modules(folder, pooling, *more):
    names = ["Transformer", "Pooling", *more]
    modules = [
        {"path": f"{index}_{name}" if index else "", "type": f"sentence_transformers.models.{name}"}
        for index, name in enumerate(names)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


class Embedder:
    def __init__(self, folder, kind, tokenizer, pooling, declared, config=None, saving=None, **settings):
        self.folder, self.tokenizer, self.pooling = folder, tokenizer, pooling
        vocabulary = {"vocab_size": tokenizer.get_vocab_size()}
        torch.manual_seed(0)
        whole = kind(kind.config_class(**SIZES, **vocabulary, **settings, max_position_embeddings=CONTEXT)).eval()
        with torch.no_grad():
            for name, weights in whole.named_parameters():
                weights.normal_(1 if name.lower().endswith("norm.weight") else 0, 0.1)
        whole.save_pretrained(folder, **(saving or {}))
        self.model = whole.base_model
        if config:
            (folder / "config.json").write_text(json.dumps(config | vocabulary))
        tokenizer.save(str(folder / "tokenizer.json"))
        write_modules(folder, declared)

    def vector_of(self, ids):
        with torch.no_grad():
            rows = self.model(torch.tensor([ids])).last_hidden_state[0].numpy()
        pooled = {"mean": rows.mean(0), "first": rows[0], "last": rows[-1]}[self.pooling]
        return pooled / np.linalg.norm(pooled)

    def vectors(self, texts):
        return np.array([self.vector_of(self.tokenizer.encode(text).ids) for text in texts])


def make(name, folder):
    if name == "bert":  # with the heads of pre-training, and so under "bert."
        declared = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
        return Embedder(folder, transformers.BertForPreTraining, word_piece(), "first", declared)
    if name == "nomic":
        declared = {"pooling_mode_mean_tokens": True}
        return Embedder(folder, transformers.NomicBertModel, word_piece(), "mean", declared, NOMIC_CONFIG)
    if name == "nomic_in_transformers_names":
        return Embedder(
            folder,
            transformers.NomicBertModel,
            word_piece(),
            "mean",
            {"pooling_mode": "mean"},
            saving={"save_original_format": False},
            rope_parameters={"rope_type": "default", "rope_theta": 300.0},
        )
    tokenizer = closed_byte_level()
    settings = {"num_key_value_heads": 2, "head_dim": 32, "eos_token_id": tokenizer.token_to_id("<|im_end|>")}
    return Embedder(folder, transformers.Qwen3Model, tokenizer, "last", {"pooling_mode": "lasttoken"}, **settings)
