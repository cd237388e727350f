"""Tiny models for the mock hub to serve, and someone to download them."""

import json
import subprocess
import time

import gguf
import numpy as np
import safetensors.numpy
import tokenizers
from huggingface_hub import scan_cache_dir
from mock_hub import COMMIT, blob_name

REPO = "org/repo"
WEIGHTS = "model.safetensors"
SUPPORT = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
RUN = ["--raw", "ab", "--max-tokens", "2", "--temperature", "0", "--quantize", "none"]
VOCABULARY = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ab"]
WIDTH = 128
TEMPLATE = "{{ messages[0].content }}"


def tiny_tensors():
    """A Llama of one layer, with square matrices."""
    shapes = {"model.embed_tokens": (len(VOCABULARY), WIDTH), "model.norm": (WIDTH,)}
    shapes |= {f"model.layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    shapes |= {f"model.layers.0.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {f"model.layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    random = np.random.default_rng(0)
    return {f"{name}.weight": random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}


def folder_files():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(VOCABULARY)}, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "vocab_size": len(VOCABULARY),
    }
    return {
        "README.md": b"not needed",
        "config.json": json.dumps(config).encode(),
        "consolidated.safetensors": b"the same weights in another layout",
        "generation_config.json": b"{}",
        WEIGHTS: safetensors.numpy.save(tiny_tensors()),
        "onnx/model.safetensors": b"not needed either",
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps({"chat_template": TEMPLATE}).encode(),
    }


def gguf_files(folder, name, architecture="llama", padding=0, template=TEMPLATE, **options):
    """`padding` bytes follow the tensors, to make a file much longer than its header."""
    writer = gguf.GGUFWriter(folder / name, architecture, **options)
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(VOCABULARY)
    writer.add_token_merges(["a b"])
    if template:
        writer.add_chat_template(template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    for tensor, values in tiny_tensors().items():
        writer.add_tensor(names.get_name(tensor, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {
        path.name: path.read_bytes() + bytes(padding) for path in sorted(folder.glob(name.removesuffix(".gguf") + "*"))
    }


class User:
    """Someone with an empty cache and no token."""

    def __init__(self, caravan, hub, home):
        self.caravan, self.hub, self.home = caravan, hub, home
        self.cache = home / "hub"
        self.snapshot = self.cache / "models--org--repo" / "snapshots" / COMMIT
        self.blobs = self.cache / "models--org--repo" / "blobs"
        unset = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"]
        self.env = dict.fromkeys([*unset, "HF_HUB_OFFLINE"], "")
        self.env |= {"HF_HOME": str(home), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1,localhost", "TERM": "xterm"}
        self.env |= {"HOME": str(home), "CARAVAN_HOME": str(home / "caravan"), "OLLAMA_MODELS": ""}
        self.python = {"cache_dir": self.cache, "endpoint": hub.url, "token": False}

    def run(self, name=REPO, *flags, status=0, **env):
        return self.caravan("run", name, *RUN, *flags, env=self.env | env, status=status)

    def call(self, *args, status=0, **env):
        return self.caravan(*args, env=self.env | env, status=status)

    def json(self, *args, **env):
        return self.caravan.json(*args, env=self.env | env)

    def refusal(self, *args, **env):
        return self.call(*args, status=1, **env).stderr

    def listed(self):
        return [(model["name"], model["store"], model["state"]) for model in self.json("list")["models"]]

    def scanned(self):
        """The files of each revision, as huggingface_hub sees them in a cache that it finds sound."""
        scan = scan_cache_dir(self.cache)
        assert scan.warnings == []
        revisions = [revision for repo in scan.repos for revision in repo.revisions]
        return {revision.commit_hash: sorted(file.file_name for file in revision.files) for revision in revisions}

    def error(self, name=REPO, **env):
        return self.run(name, status=1, **env).stderr

    def tokenize(self, name=REPO):
        return self.caravan.json("tokenize", name, stdin="ab", env=self.env)["ids"]

    def start(self, name=REPO, **options):
        command, env = [self.caravan.binary, "pull", name], self.caravan.environment | self.env
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=env, text=True, **pipes, **options)

    def wait_for_a_tenth(self, name=WEIGHTS):
        tenth, deadline = len(self.hub.files[name]) // 10, time.monotonic() + 30
        while not (self.partial(name).exists() and self.partial(name).stat().st_size == tenth):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return tenth

    def partial(self, name=WEIGHTS):
        return self.blobs / (blob_name(name, self.hub.files[name]) + ".caravan.incomplete")

    def has_weights(self):
        return (self.snapshot / WEIGHTS).exists() and (self.snapshot / WEIGHTS).read_bytes() == self.hub.files[WEIGHTS]
