"""Downloads from a mock hub, with huggingface_hub as the judge of the shared cache."""

import io
import json
import resource
import shutil
import signal
import time
from pathlib import Path

import pexpect
import pytest
import safetensors.numpy
import sentencepiece
import torch
from checkpoints import write_export, write_meta
from hub_user import REPO, RUN, SUPPORT, WEIGHTS, gguf_files, tiny_tensors
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from mock_hub import COMMIT, MockHub, blob_name
from tiny_models import tiny_llama


def test_fetches_only_what_is_needed_and_huggingface_hub_finds_it(user, hub):
    answer = user.run().stdout
    assert hub.fetched() == sorted([*SUPPORT, WEIGHTS])
    hub.requests.clear()
    assert user.run().stdout == answer
    assert hub.requests == []

    for name in [*SUPPORT, WEIGHTS]:
        assert hf_hub_download(REPO, name, local_files_only=True, **user.python) == str(user.snapshot / name)
        assert (user.snapshot / name).readlink().as_posix() == f"../../blobs/{blob_name(name, hub.files[name])}"
    assert snapshot_download(REPO, local_files_only=True, **user.python) == str(user.snapshot)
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
    assert "tokenizer.json" in user.error()
    assert "tokenizer.json" in user.refusal("pull", REPO)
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


def as_pytorch():
    saved = io.BytesIO()
    torch.save({name: torch.from_numpy(values) for name, values in tiny_tensors().items()}, saved)
    return saved.getvalue()


def test_fetches_pytorch_files_only_where_there_are_no_safetensors(user, hub):
    hub.files |= {"pytorch_model.bin": as_pytorch(), "training_args.bin": b"no", "tokenizer.model": b"no"}
    answer = user.run().stdout
    assert hub.fetched() == sorted([*SUPPORT, WEIGHTS])
    del hub.files[WEIGHTS]
    hub.requests.clear()
    assert user.run("org/older").stdout == answer
    assert hub.fetched() == sorted([*SUPPORT, "pytorch_model.bin"])


@pytest.mark.parametrize("layout", ["meta", "llama2.c"])
def test_fetches_a_checkpoint_with_its_tokenizer(user, hub, tmp_path, layout):
    folder = tmp_path / "published"
    folder.mkdir()
    with (folder / "tokenizer.model").open("wb") as file:
        prose, options = Path(__file__).with_name("prose.txt"), {"byte_fallback": True, "minloglevel": 2}
        options |= {"model_type": "bpe", "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
        sentencepiece.SentencePieceTrainer.train(input=prose, model_writer=file, vocab_size=400, **options)
    model = tiny_llama(vocab_size=400)
    local = write_meta(folder, model, shards=2) if layout == "meta" else write_export(folder / "stories.bin", model, 0)
    needed = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.files = needed | {"stories.pt": b"another form", "checklist.chk": b""}

    user.call("pull", REPO)
    assert hub.fetched() == sorted(needed)
    hub.close()
    assert user.run().stdout == user.run(local).stdout
    [(name, _, state)] = user.listed()
    assert state == "ready"
    user.call("rm", name)
    assert user.scanned() == {}


def test_a_second_form_of_the_weights_is_not_fetched(user, hub):
    hub.files["pytorch_model.bin"] = as_pytorch()
    snapshot_download(REPO, ignore_patterns=["*.safetensors"], **user.python)
    hub.requests.clear()
    user.run()
    user.call("pull", REPO)
    assert hub.fetched() == []


def test_fetches_the_one_gguf_or_split_set_of_a_type(user, hub, tmp_path):
    parts = {f"big one/{n}": data for n, data in gguf_files(tmp_path, "m-F32.gguf", split_max_tensors=4).items()}
    assert len(parts) == 3
    hub.files = gguf_files(tmp_path, "m-Q4_K_M.gguf") | parts | {"m-Q8_0.gguf": b"not asked for"}
    hub.files["mmproj-m-Q4_K_M.gguf"] = b"a vision encoder"
    assert user.tokenize() == [256]
    answer = user.run().stdout
    assert set(hub.fetched()) == {"m-Q4_K_M.gguf"}
    assert user.run(f"{REPO}:f32").stdout == answer
    assert set(hub.fetched()) == {*parts, "m-Q4_K_M.gguf"}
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
    assert user.listed() == [(REPO, "hub", "partial")]
    assert user.scanned() == {COMMIT: SUPPORT}
    user.run()
    assert user.listed() == [(REPO, "hub", "ready")]
    assert hub.store_offsets() == [0, tenth]
    assert user.has_weights()
    assert not user.partial().exists()


def test_a_connection_that_keeps_failing_is_resumed_by_the_next_try(user, hub):
    hub.faults = ["cut"]
    hub.refused_part, hub.refusals = WEIGHTS, [None, *[(503, {"Retry-After": "0"})] * 3]
    assert "The next try resumes" in user.refusal("pull", REPO)
    user.call("pull", REPO)
    assert hub.store_offsets() == [0, len(hub.files[WEIGHTS]) // 10]
    assert user.has_weights()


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
    assert not user.partial().exists()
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


@pytest.mark.parametrize(("large", "fetched"), [("tokenizer.json", []), (WEIGHTS, SUPPORT)])
def test_disk_space_is_checked_first(user, hub, large, fetched):
    hub.listed_sizes[large] = 200 << 40
    assert "needs 200 TiB of disk space" in user.refusal("pull", REPO)
    assert hub.fetched() == fetched
    hub.listed_sizes.clear()
    user.call("pull", REPO)
    assert user.has_weights()


def test_a_disk_that_fills_keeps_what_arrived(user, hub):
    room = len(hub.files[WEIGHTS]) // 3
    with user.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))) as process:
        message = process.stderr.read()
    assert process.returncode == 1
    assert f"cannot write {user.partial()}" in message
    assert "The next try resumes" in message
    user.call("pull", REPO)
    assert hub.store_offsets() == [0, room]
    assert user.has_weights()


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
        (WEIGHTS, 401, {}, "set HF_TOKEN"),
        (WEIGHTS, 429, {"Retry-After": "900"}, "try again in 900 s"),
        (WEIGHTS, 404, {}, "cannot get model.safetensors of org/repo"),
    ],
)
def test_a_refusal_says_what_to_do_and_blocks_nothing(user, hub, part, status, headers, words):
    hub.refused_part, hub.refusals = part, [(status, headers)]
    assert words in user.refusal("pull", REPO)
    assert not list(user.home.rglob("*.incomplete"))
    assert user.listed() == []
    user.run()
    assert user.has_weights()


@pytest.mark.parametrize(
    ("status", "headers", "token"),
    [(401, {"X-Error-Code": "GatedRepo"}, ""), (403, {"X-Error-Code": "GatedRepo"}, "hf_a"), (403, {}, "")],
)
def test_a_gated_model_names_its_licence_the_token_and_an_open_alias(user, hub, status, headers, token):
    gated = "meta-llama/Llama-3.2-1B-Instruct"
    hub.refused_part, hub.refusals = "/resolve/", [(status, headers)]
    message = user.refusal("pull", gated, HF_TOKEN=token)
    assert [
        words for words in (f"{hub.url}/{gated}", "licence", "HF_TOKEN", "llama3.2:1b") if words not in message
    ] == []
    user.run(gated, HF_TOKEN="hf_granted")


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


def test_reads_every_page_of_a_listing(user, hub):
    hub.files = {f"notes/{number}.md": b"" for number in range(30)} | hub.files
    user.call("pull", REPO)
    assert sum("/tree/" in request.path for request in hub.requests) == 13
    assert user.has_weights()


@pytest.mark.parametrize(("in_file", "store_host"), [(False, "localhost"), (True, "127.0.0.1")])
def test_the_token_goes_to_the_hub_alone(user, hub, in_file, store_host):
    hub.store_url = hub.store_url.replace("127.0.0.1", store_host)
    user.home.mkdir()
    (user.home / "token").write_bytes(b"hf_filed\r\n")
    user.run(HF_TOKEN="" if in_file else "hf_set")
    sent = {(request.server, request.token) for request in hub.requests}
    assert sent == {("hub", "Bearer hf_filed" if in_file else "Bearer hf_set"), ("store", None)}


def test_names_cannot_climb_out_of_the_cache(user, hub, tmp_path):
    honest = hub.files
    for name in ["../../../../../m-Q4_K_M.gguf", f"{tmp_path}/m-Q4_K_M.gguf"]:
        hub.files = {name: b"GGUF"}
        assert "outside the cache" in user.error()
    hub.commit = "../../.."
    assert "names the commit" in user.error()
    assert (hub.fetched(), list(tmp_path.iterdir())) == ([], [])

    shard = "../../../../../out.safetensors"
    index = json.dumps({"weight_map": {"model.norm.weight": shard}}).encode()
    hub.files = {name: honest[name] for name in SUPPORT} | {f"{WEIGHTS}.index.json": index, shard: b"x"}
    hub.commit = "a" * 40
    assert "outside the cache" in user.refusal("pull", REPO)
    assert list(tmp_path.iterdir()) == [user.home]
    hub.files, hub.commit = honest, COMMIT
    user.run()
    assert user.has_weights()


def test_offline_and_without_a_network(user, hub):
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert hub.requests == []
    for name in ["config.json", "tokenizer.json", WEIGHTS]:
        hf_hub_download(REPO, name, **user.python)
    hub.close()
    assert "Using the cached files" in user.run().stderr
    assert "could not be checked" in user.call("pull", REPO, HF_HUB_OFFLINE="1").stderr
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
