"""Tiny models with enough layers, heads and channels for eight nodes, and one whose answers spell out their ids."""

import copy
import re

import torch
from logits import reference_logits
from tiny_families import FORMS, FULL, SIZES, SLIDING, VOCABULARY, save_byte_tokenizer
from tiny_models import randomized
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

# Two KV heads, so that three nodes are already more. A head is one block of q8_0.
WIDE = {
    "vocab_size": 515,
    "hidden_size": 128,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "intermediate_size": 512,
}
CHANGES = {
    "qwen3 experts": {"num_experts": 16, "moe_intermediate_size": 64},
    "qwen3.5 experts": {"linear_num_key_heads": 4, "linear_num_value_heads": 8, "shared_expert_intermediate_size": 128},
    "gemma4 small": {
        "layer_types": [SLIDING, FULL] * 4,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": WIDE["vocab_size"],
    },
    "gemma4 experts": {"layer_types": [SLIDING, FULL] * 4},
    "gpt-oss": {"intermediate_size": 128},
}

PROMPT = "A caravan of 99 camels crossed the salt flats by night, and then"
ANSWER_TOKENS = 40


def wide_model(form, **changes):
    family, settings = FORMS[form]
    config = AutoConfig.for_model(family, **copy.deepcopy(SIZES | settings | WIDE | CHANGES.get(form, {}) | changes))
    return randomized(AutoModelForCausalLM.from_config(config, attn_implementation="eager"), torch.float16)


def save(model, folder):
    copy.deepcopy(model).half().save_pretrained(folder)
    return folder


def spoken_ids(text):
    return [int(number) for number in re.findall(r"<(\d+)>", text)]


class Speaker:
    """A random Llama that only ever says tokens written as <ID>, and never ends an answer."""

    def __init__(self, folder, answer_tokens=ANSWER_TOKENS, **changes):
        self.model = wide_model("llama", **changes)
        self.model.lm_head.weight.data[:VOCABULARY] = 0
        self.folder = save(self.model, folder)
        save_byte_tokenizer(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens([f"<{id}>" for id in range(VOCABULARY, WIDE["vocab_size"])])
        tokenizer.save_pretrained(folder)
        self.prompt_ids = tokenizer.encode(PROMPT)
        self.weight_bytes = (folder / "model.safetensors").stat().st_size
        self.answer = self.greedy_answer(answer_tokens)

    def greedy_answer(self, tokens):
        """By transformers. Its margins are too wide for the order of a sum to matter, and a lost token would show."""
        prompt = torch.tensor([self.prompt_ids])
        ids = self.model.generate(prompt, max_new_tokens=tokens, do_sample=False, pad_token_id=0)[0].tolist()
        best = torch.tensor(reference_logits(self.model, ids)[-tokens - 1 : -1]).topk(2).values
        assert (best[:, 0] - best[:, 1]).min() > 0.05
        assert len(set(ids[-tokens:])) > tokens // 2
        return ids[-tokens:]

    def chat(self, tokens=ANSWER_TOKENS):
        """The command under which every split gives `answer` to PROMPT."""
        exact = ("--quantize", "none", "--wire", "f32", "--temperature", 0)
        return ("run", self.folder, "--raw", "--context", 256, "--max-tokens", tokens, *exact)

    def question(self, tokens=ANSWER_TOKENS):
        return (*self.chat(tokens), PROMPT)
