"""Downloads from a mock hub, with huggingface_hub as the judge of the shared cache."""

import json
import shutil
import signal
import subprocess
import time

import gguf
import numpy as np
import pexpect
import pytest
import safetensors.numpy
import tokenizers
from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download
from mock_hub import COMMIT, MockHub, blob_name

REPO = "org/repo"
WEIGHTS = "model.safetensors"
SUPPORT = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
RUN = ["--raw", "ab", "--max-tokens", "2", "--temperature", "0", "--quantize", "none"]
VOCABULARY = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ab"]
WIDTH = 128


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
        "tokenizer_config.json": b'{"chat_template": "{{ messages[0].content }}"}',
    }


def gguf_files(folder, name, **options):
    writer = gguf.GGUFWriter(folder / name, "llama", **options)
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
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    for tensor, values in tiny_tensors().items():
        writer.add_tensor(names.get_name(tensor, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {path.name: path.read_bytes() for path in sorted(folder.glob(name.removesuffix(".gguf") + "*"))}


class User:
    """Someone with an empty cache and no token."""

    def __init__(self, caravan, hub, home):
        self.caravan, self.hub, self.home = caravan, hub, home
        self.cache = home / "hub"
        self.snapshot = self.cache / "models--org--repo" / "snapshots" / COMMIT
        self.blobs = self.cache / "models--org--repo" / "blobs"
        unset = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"]
        self.env = dict.fromkeys([*unset, "HF_HUB_OFFLINE"], "")
        self.env |= {"HF_HOME": str(home), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1", "TERM": "xterm"}
        self.python = {"cache_dir": self.cache, "endpoint": hub.url, "token": False}

    def run(self, name=REPO, *flags, status=0, **env):
        return self.caravan("run", name, *RUN, *flags, env=self.env | env, status=status)

    def error(self, name=REPO, **env):
        return self.run(name, status=1, **env).stderr

    def tokenize(self, name=REPO):
        return self.caravan.json("tokenize", name, stdin="ab", env=self.env)["ids"]

    def start(self):
        command, env = [self.caravan.binary, "run", REPO, *RUN], self.caravan.environment | self.env
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=env, text=True, **pipes)

    def wait_for_a_tenth(self):
        tenth, deadline = len(self.hub.files[WEIGHTS]) // 10, time.monotonic() + 30
        while not (self.partial().exists() and self.partial().stat().st_size == tenth):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return tenth

    def partial(self):
        return self.blobs / (blob_name(WEIGHTS, self.hub.files[WEIGHTS]) + ".caravan.incomplete")

    def has_weights(self):
        return (self.snapshot / WEIGHTS).exists() and (self.snapshot / WEIGHTS).read_bytes() == self.hub.files[WEIGHTS]


@pytest.fixture
def hub(monkeypatch):
    # Keeps huggingface_hub on loopback, whatever the environment says.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    hub = MockHub(folder_files())
    yield hub
    hub.close()


@pytest.fixture
def user(caravan, hub, tmp_path):
    return User(caravan, hub, tmp_path / "my modèls")


def test_fetches_only_what_is_needed_and_huggingface_hub_finds_it(user, hub):
    answer = user.run().stdout
    assert hub.fetched() == sorted([*SUPPORT, WEIGHTS])
    hub.requests.clear()
    assert user.run().stdout == answer
    assert hub.requests == []

    for name in [*SUPPORT, WEIGHTS]:
        assert hf_hub_download(REPO, name, local_files_only=True, **user.python) == str(user.snapshot / name)
        assert (user.snapshot / name).readlink().as_posix() == f"../../blobs/{blob_name(name, hub.files[name])}"
    scan = scan_cache_dir(user.cache)
    assert (scan.warnings, [repo.nb_files for repo in scan.repos]) == ([], [5])
    snapshot_download(REPO, allow_patterns=[*SUPPORT, WEIGHTS], **user.python)
    assert hub.store_offsets() == []


@pytest.mark.parametrize("form", ["whole", "file by file", "without links"])
def test_runs_what_huggingface_hub_fetched_without_connecting(user, hub, form):
    if form == "whole":
        snapshot_download(REPO, **user.python)
    else:
        for name in [*SUPPORT, WEIGHTS]:
            hf_hub_download(REPO, name, **user.python)
    if form == "without links":
        for path in user.snapshot.iterdir():
            path.resolve().replace(path)
        shutil.rmtree(user.blobs)
    hub.requests.clear()
    user.run()
    assert hub.requests == []


@pytest.mark.parametrize("absent", [WEIGHTS, "tokenizer_config.json", "generation_config.json"])
@pytest.mark.parametrize("listing_saved", [True, False])
def test_completes_a_partial_snapshot(user, hub, absent, listing_saved):
    snapshot_download(REPO, ignore_patterns=[absent], **user.python)
    if not listing_saved:
        shutil.rmtree(user.blobs.parent / "trees")
    hub.requests.clear()
    user.run()
    assert hub.fetched() == [absent]


def test_tokenize_fetches_no_weights(user, hub):
    assert user.tokenize() == [256]
    assert hub.fetched() == SUPPORT
    hub.requests.clear()
    assert user.tokenize() == [256]
    assert hub.requests == []


def test_a_tokenizer_that_cannot_load_costs_no_download(user, hub):
    del hub.files["tokenizer.json"]
    assert "no tokenizer.json" in user.error()
    assert WEIGHTS not in hub.fetched()


def test_fetches_the_shards_that_the_index_names(user, hub):
    tensors = tiny_tensors()
    shard_of = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        hub.files[shard] = safetensors.numpy.save({n: t for n, t in tensors.items() if shard_of[n] == shard})
    hub.files[f"{WEIGHTS}.index.json"] = json.dumps({"weight_map": shard_of}).encode()
    del hub.files[WEIGHTS]
    user.run()
    assert hub.fetched() == sorted({*SUPPORT, *shard_of.values(), f"{WEIGHTS}.index.json"})


def test_fetches_the_one_gguf_or_split_set_of_a_type(user, hub, tmp_path):
    parts = {f"big one/{n}": data for n, data in gguf_files(tmp_path, "m-F32.gguf", split_max_tensors=4).items()}
    assert len(parts) == 3
    hub.files = gguf_files(tmp_path, "m-Q4_K_M.gguf") | parts | {"m-Q8_0.gguf": b"not asked for"}
    assert user.tokenize() == [256]
    answer = user.run().stdout
    assert hub.fetched() == ["m-Q4_K_M.gguf"]
    assert user.run(f"{REPO}:f32").stdout == answer
    assert hub.fetched() == [*parts, "m-Q4_K_M.gguf"]
    assert "one of F32, Q4_K_M, Q8_0" in user.error(f"{REPO}:Q6_K")

    hub.requests.clear()
    user.run(f"{REPO}:F32")
    assert hub.requests == []
    for name, content in parts.items():
        with open(hf_hub_download(REPO, name, local_files_only=True, **user.python), "rb") as part:
            assert part.read() == content


@pytest.mark.parametrize(
    ("faults", "tenths"),
    [
        (["cut"] * 5, [0, 1, 2, 3, 4, 5]),
        (["cut", "no ranges"], [0, 1]),
        (["cut", "416"], [0, 1, 0]),
        (["cut", "wrong range"], [0, 1, 0]),
        (["403"], [0, 0]),
        (["stall"], [0, 1]),
    ],
)
def test_a_broken_transfer_goes_on(user, hub, faults, tenths):
    hub.faults = list(faults)
    user.run(HF_HUB_DOWNLOAD_TIMEOUT="1" if faults == ["stall"] else "1500000000")
    assert hub.store_offsets() == [len(hub.files[WEIGHTS]) // 10 * count for count in tenths]
    assert user.has_weights()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_download_resumes(user, hub, stop):
    hub.faults = ["stall"]
    with user.start() as process:
        tenth = user.wait_for_a_tenth()
        process.send_signal(stop)
    assert not (user.snapshot / WEIGHTS).exists()
    user.run()
    assert hub.store_offsets() == [0, tenth]
    assert user.has_weights()
    assert not user.partial().exists()


def test_a_damaged_partial_file_is_started_again(user, hub):
    user.blobs.mkdir(parents=True)
    user.partial().write_bytes(b"x" * 100)
    user.run()
    assert hub.store_offsets() == [100, 0]
    assert user.has_weights()


@pytest.mark.parametrize(("fault", "words"), [("wrong byte", "arrived damaged"), ("too long", "sent more than")])
def test_wrong_content_never_appears(user, hub, fault, words):
    hub.faults = [fault]
    assert words in user.error()
    assert not (user.snapshot / WEIGHTS).exists()
    user.run()
    assert user.has_weights()


def test_two_at_once_download_once(user, hub):
    hub.faults = ["stall"]
    with user.start() as first:
        user.wait_for_a_tenth()
        with user.start() as second:
            waited = any("Waiting for another program" in line for line in second.stderr)
            hub.released.set()
            assert (waited, first.wait(), second.wait()) == (True, 0, 0)
    assert hub.store_offsets() == [0]
    assert user.has_weights()


def test_disk_space_is_checked_first(user, hub):
    hub.listed_sizes["tokenizer.json"] = 200 << 40
    assert "needs 200 TiB of disk space" in user.error()
    assert hub.fetched() == []


@pytest.mark.parametrize(
    ("part", "status", "headers", "words"),
    [
        ("/api/", 401, {}, "check the spelling"),
        ("/api/", 404, {"X-Error-Code": "RepoNotFound"}, "check the spelling"),
        ("/api/", 403, {"X-Error-Message": "Access is disabled"}, "403: Access is disabled"),
        ("/api/", 429, {"RateLimit": '"api";r=0;t=900'}, "try again in 900 s"),
        ("/api/", 200, {"Content-Type": "text/html"}, "sent a web page"),
        ("/resolve/", 401, {"X-Error-Code": "GatedRepo"}, "/org/repo, set HF_TOKEN"),
        (WEIGHTS, 403, {"X-Error-Code": "GatedRepo"}, "accept its licence"),
        (WEIGHTS, 404, {}, "cannot get model.safetensors of org/repo"),
    ],
)
def test_a_refusal_says_what_to_do_and_blocks_nothing(user, hub, part, status, headers, words):
    hub.refused_part, hub.refusals = part, [(status, headers)]
    assert words in user.error()
    user.run()
    assert user.has_weights()


def test_a_gated_listing_has_no_hashes(user, hub):
    hub.masks_hashes, hub.refused_part, hub.refusals = True, WEIGHTS, [(403, {"X-Error-Code": "GatedRepo"})]
    assert "is gated" in user.error()
    assert "cannot be verified" in user.error()
    hub.masks_hashes = False
    user.run()
    assert user.has_weights()


@pytest.mark.parametrize("part", ["/api/", WEIGHTS])
def test_waits_for_a_busy_hub(user, hub, part):
    hub.refused_part, hub.refusals = part, [(503, {}), (429, {"RateLimit": '"api";r=0;t=0'})]
    assert "The hub is busy" in user.run().stderr


@pytest.mark.parametrize("in_file", [False, True])
def test_the_token_goes_to_the_hub_alone(user, hub, in_file):
    user.home.mkdir()
    (user.home / "token").write_bytes(b"hf_filed\r\n")
    user.run(HF_TOKEN="" if in_file else "hf_set")
    sent = {(request.server, request.token) for request in hub.requests}
    assert sent == {("hub", "Bearer hf_filed" if in_file else "Bearer hf_set"), ("store", None)}


def test_names_cannot_climb_out_of_the_cache(user, hub, tmp_path):
    for name in ["../../../../../m-Q4_K_M.gguf", f"{tmp_path}/m-Q4_K_M.gguf"]:
        hub.files = {name: b"GGUF"}
        assert "outside the cache" in user.error()
    hub.commit = "../../.."
    assert "names the commit" in user.error()
    assert (hub.fetched(), list(tmp_path.iterdir())) == ([], [])


def test_offline_and_without_a_network(user, hub):
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert hub.requests == []
    for name in ["config.json", "tokenizer.json", WEIGHTS]:
        hf_hub_download(REPO, name, **user.python)
    hub.close()
    assert "Using the cached files" in user.run().stderr
    assert "cannot reach 127.0.0.1" in user.error("org/other")


def test_uses_the_proxy_and_the_named_cache(user, hub, tmp_path):
    """The mock ignores the host in a request, so it also serves as a proxy for a port where nothing listens."""
    gone = MockHub({})
    gone.close()
    hub.url = gone.url
    env = {"HF_ENDPOINT": gone.url, "http_proxy": user.env["HF_ENDPOINT"], "no_proxy": "", "NO_PROXY": ""}
    user.caravan("tokenize", REPO, stdin="ab", env=user.env | env | {"HF_HUB_CACHE": str(tmp_path / "elsewhere")})
    assert (tmp_path / "elsewhere" / "models--org--repo" / "refs" / "main").read_text() == COMMIT


def test_progress_is_a_bar_on_a_terminal(user, hub):
    hub.faults = ["stall"]
    env = user.caravan.environment | user.env
    with pexpect.spawn(user.caravan.binary, ["run", REPO, *RUN], env=env, dimensions=(24, 100)) as child:
        user.wait_for_a_tenth()
        time.sleep(0.3)
        hub.released.set()
        child.expect(rb"\r\[=+ *\] +\d+% .*B/s .* left")
        child.expect(pexpect.EOF)
    assert child.exitstatus == 0


def test_progress_is_plain_in_a_pipe_and_absent_when_quiet(user):
    assert user.run(REPO, "--quiet").stderr == ""
    shutil.rmtree(user.cache)
    shown = user.run().stderr
    assert "Downloading org/repo (" in shown
    assert "\r" not in shown
