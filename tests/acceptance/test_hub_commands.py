"""pull, list, show and rm; aliases; and Ollama's store."""

import hashlib
import json
import os
from pathlib import Path

import pexpect
import pytest
from hub_user import REPO, RUN, SUPPORT, TEMPLATE, WEIGHTS, gguf_files, tiny_tensors
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from mock_hub import COMMIT

NEWER = "beef" * 10
LLAMA = "bartowski/Llama-3.2-1B-Instruct-GGUF"


@pytest.fixture
def ggufs(hub, tmp_path):
    """Makes every repository one of GGUF files."""
    hub.files = gguf_files(tmp_path, "m-Q4_K_M.gguf") | gguf_files(tmp_path, "m-Q8_0.gguf", padding=32)
    return hub.files


def edit_config(hub, **changes):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | changes).encode()


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def add_to_ollama(store, manifest, **layers):
    """Returns the path of the weights."""
    listed = []
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, content in layers.items():
        digest = hashlib.sha256(content).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(content)
        media = f"application/vnd.ollama.image.{kind}"
        listed.append({"mediaType": media, "digest": f"sha256:{digest}", "size": len(content)})
    path = store / "manifests" / manifest
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))
    return store / "blobs" / listed[0]["digest"].replace(":", "-")


def keep_a_copy(user, name):
    user.call("run", name, *RUN, "--quantize", "auto")
    assert "copy" in [store for _, store, _ in user.listed()]


def test_pull_asks_for_a_newer_revision_and_run_does_not(user, hub):
    assert user.json("pull", REPO) == {"name": REPO, "path": str(user.snapshot), "fits": True}
    assert "is ready" in user.call("pull", REPO).stdout
    hub.commit, hub.files["generation_config.json"] = NEWER, b"{ }"
    hub.requests.clear()
    user.run()
    user.run("ORG/Repo")
    assert hub.requests == []

    assert user.json("pull", REPO)["path"].endswith(NEWER)
    assert hub.fetched() == ["generation_config.json"]
    assert NEWER in hf_hub_download(REPO, WEIGHTS, local_files_only=True, **user.python)
    assert [model["bytes"] for model in user.json("list")["models"]] == [len(hub.files[WEIGHTS])]
    user.call("rm", REPO)
    assert user.scanned() == {}


def test_a_failed_update_leaves_the_old_revision_in_use(user, hub):
    user.call("pull", REPO)
    hub.commit, hub.faults = NEWER, ["wrong byte"]
    hub.files[WEIGHTS] = hub.files[WEIGHTS][:-1] + b"\0"
    assert "arrived damaged" in user.refusal("pull", REPO)
    hub.requests.clear()
    user.run()
    assert hub.requests == []
    assert COMMIT in hf_hub_download(REPO, WEIGHTS, local_files_only=True, **user.python)


def test_pull_warns_of_a_model_too_large_for_memory_and_run_refuses_it(user, hub):
    edit_config(hub, intermediate_size=1 << 18, hidden_size=1 << 15, num_attention_heads=256, num_hidden_layers=100)
    assert "does not fit in memory" in user.error()
    assert WEIGHTS not in hub.fetched()
    pulled = user.call("pull", REPO, "--json")
    assert "does not fit in memory" in pulled.stderr
    assert not json.loads(pulled.stdout)["fits"]
    assert user.has_weights()


def test_pull_refuses_what_cannot_run_before_its_weights(user, hub, tmp_path):
    edit_config(hub, model_type="xlm-roberta", architectures=["XLMRobertaModel"])
    assert "bert" in user.refusal("pull", REPO).lower()
    assert hub.fetched() == SUPPORT
    hub.requests.clear()
    hub.files = gguf_files(tmp_path, "m-F32.gguf", "mamba", padding=20 << 20)
    assert "mamba" in user.refusal("pull", "org/gguf").lower()
    hub.files = {"llama.pte": b"", "params.json": b"{}"}
    assert "ExecuTorch" in user.refusal("pull", "org/phone")
    assert (hub.fetched(), user.listed()) == ([], [])


def test_show_describes_a_folder_without_its_weights(user, hub):
    parameters = sum(values.size for values in tiny_tensors().values())
    expected = {"name": REPO, "family": "llama", "parameters": parameters, "bytes": 4 * parameters, "types": ["f32"]}
    expected |= {"trained_context": 256, "chat_template": TEMPLATE, "licence": "apache-2.0"}
    expected |= {"path": str(user.snapshot)}
    assert user.json("show", REPO) == expected | {"downloaded": False}
    assert (hub.fetched(), user.listed()) == (SUPPORT, [])
    user.call("pull", REPO)
    hub.close()
    assert user.json("show", REPO) == expected | {"downloaded": True}
    assert f"licence   apache-2.0\npath      {user.snapshot}\n" in user.call("show", REPO).stdout


@pytest.mark.parametrize("faults", [[], ["no ranges"]])
def test_show_reads_only_the_headers_of_a_gguf_set(user, hub, tmp_path, faults):
    hub.files, hub.faults = gguf_files(tmp_path, "m-Q8_0.gguf", padding=20 << 20, split_max_tensors=6), list(faults)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    shown = user.json("show", f"{REPO}:q8_0", TMPDIR=str(scratch))
    assert (shown["parameters"], shown["chat_template"]) == (sum(t.size for t in tiny_tensors().values()), TEMPLATE)
    assert (hub.fetched(), list(scratch.iterdir()), user.cache.exists()) == ([], [], False)


def test_list_shows_the_language_models_of_every_tool(user, hub, tmp_path):
    assert "llama3.2:3b" in user.call("list").stderr
    snapshot_download(REPO, **user.python)
    edit_config(hub, model_type="xlm-roberta", architectures=["XLMRobertaModel"])
    snapshot_download("org/encoder", **user.python)
    hub.files = gguf_files(tmp_path, "m-Q6_K.gguf", split_max_tensors=6) | gguf_files(tmp_path, "m-Q4_K_M.gguf")
    hf_hub_download("org/gguf", "m-Q6_K-00001-of-00002.gguf", **user.python)
    hf_hub_download(LLAMA, "m-Q4_K_M.gguf", **user.python)
    hub.close()
    assert user.listed() == [
        ("llama3.2:1b", "hub", "ready"),
        ("org/gguf:Q6_K", "hub", "partial"),
        (REPO, "hub", "ready"),
    ]
    shown = user.call("list")
    assert [line.split()[0] for line in shown.stdout.splitlines()] == ["NAME", "llama3.2:1b", "org/gguf:Q6_K", REPO]
    assert "1 more here" in shown.stderr
    assert "org/encoder" in user.call("list", "--verbose").stderr
    user.run("llama3.2:1b")


def test_rm_deletes_our_download_and_its_copies_without_asking(user, hub):
    keep_a_copy(user, REPO)
    assert user.json("rm", REPO, "--copies")["copies"] == 1
    assert user.listed() == [(REPO, "hub", "ready")]
    assert "no quantized copies" in user.refusal("rm", REPO, "--copies")

    keep_a_copy(user, REPO)
    held = sum(model["bytes"] for model in user.json("list")["models"]) + sum(len(hub.files[n]) for n in SUPPORT)
    assert user.json("rm", REPO) == {"name": REPO, "freed_bytes": held, "copies": 1}
    assert (user.listed(), user.blobs.parent.exists(), contents(user.home / "caravan")) == ([], False, {})
    assert "not downloaded" in user.refusal("rm", REPO)
    user.run()


def test_rm_asks_before_deleting_another_tools_files(user, hub):
    del hub.files["onnx/model.safetensors"]
    user.call("pull", REPO)
    (user.snapshot / WEIGHTS).resolve().unlink()
    snapshot_download(REPO, **user.python)
    before = contents(user.cache)
    message = user.refusal("rm", REPO)
    assert ("--yes" in message, WEIGHTS in message, "config.json" in message) == (True, True, False)
    for answer, status in [("", 1), ("y", 0)]:
        assert contents(user.cache) == before
        with pexpect.spawn(user.caravan.binary, ["rm", REPO], env=user.caravan.environment | user.env) as child:
            child.expect(r"\[y/N\]")
            child.sendline(answer)
            child.expect(pexpect.EOF)
        assert child.exitstatus == status
    assert (user.scanned(), user.blobs.parent.exists()) == ({}, False)


def test_rm_keeps_other_branches_and_other_programs_weights(user, hub):
    snapshot_download(REPO, **user.python)
    hub.commit = NEWER
    tagged = hf_hub_download(REPO, WEIGHTS, revision="v1", **user.python)
    user.call("rm", REPO, "--yes")
    assert user.scanned() == {COMMIT: sorted(["README.md", *SUPPORT, WEIGHTS]), NEWER: [WEIGHTS]}
    assert (user.snapshot / "onnx" / WEIGHTS).exists()
    assert not (user.snapshot / WEIGHTS).exists()
    with open(tagged, "rb") as weights:
        assert weights.read() == hub.files[WEIGHTS]


def test_rm_keeps_other_types_and_the_blobs_that_they_share(user, hub, ggufs):
    ggufs["m-Q5_K_M.gguf"] = ggufs["m-Q8_0.gguf"]
    for kind in ("Q4_K_M", "Q8_0", "Q5_K_M"):
        user.call("pull", f"{REPO}:{kind}")
    assert user.json("rm", REPO)["freed_bytes"] == len(ggufs["m-Q4_K_M.gguf"])
    assert "one of Q5_K_M, Q8_0" in user.refusal("rm", REPO)
    assert user.json("rm", f"{REPO}:q8_0")["freed_bytes"] == 0
    assert user.scanned() == {COMMIT: ["m-Q5_K_M.gguf"]}
    user.run(f"{REPO}:Q5_K_M", HF_HUB_OFFLINE="1")


def test_rm_frees_a_file_in_the_shared_store_with_its_last_repository(user, hub, ggufs):
    size, stored = len(ggufs["m-Q4_K_M.gguf"]), user.cache / "blobs" / "ab" / ("ab" * 32)
    for repo in (REPO, "org/twin"):
        blob = os.path.realpath(hf_hub_download(repo, "m-Q4_K_M.gguf", **user.python))
        assert publish_blob_to_shared_store(
            blob_path=blob, xet_hash="ab" * 32, cache_dir=user.cache, expected_size=size
        )
    assert user.json("rm", "org/twin", "--yes")["freed_bytes"] == 0
    user.run(HF_HUB_OFFLINE="1")
    assert user.json("rm", REPO, "--yes")["freed_bytes"] == size
    assert (stored.exists(), user.scanned()) == (False, {})


def test_rm_deletes_a_stopped_download(user, hub):
    hub.faults = ["stall"]
    with user.start() as process:
        user.wait_for_a_tenth()
        process.kill()
    user.call("rm", REPO)
    assert not user.blobs.parent.exists()


def test_rm_never_deletes_a_users_own_files(user, hub, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    for name in [*SUPPORT, WEIGHTS]:
        (folder / name).write_bytes(hub.files[name])
    before = contents(folder)
    assert "your own" in user.refusal("rm", folder, "--yes")
    keep_a_copy(user, folder)
    assert "your own" in user.refusal("rm", tmp_path)
    assert user.json("rm", folder / "config.json")["copies"] == 1
    assert (contents(folder), user.listed()) == (before, [])

    keep_a_copy(user, folder)
    folder.rename(tmp_path / "moved")
    assert user.listed() == [(str(folder), "copy", "stale")]
    user.call("rm", folder)
    assert user.listed() == []


def test_an_alias_is_one_model_in_every_spelling(user, hub, ggufs):
    assert user.json("pull", "Llama-3.2-1B")["name"] == "llama3.2:1b"
    assert (hub.repos(), set(hub.fetched())) == ({LLAMA}, {"m-Q4_K_M.gguf"})
    user.call("pull", "llama3.2:1b-instruct-q8_0")
    hub.requests.clear()
    for name in [
        "llama3.2:1b",
        "llama3.2-1b",
        LLAMA,
        f"hf.co/{LLAMA}:Q8_0",
        f"{hub.url}/{LLAMA}/blob/main/m-Q8_0.gguf",
    ]:
        user.run(name)
    assert hub.requests == []
    assert user.listed() == [("llama3.2:1b", "hub", "ready"), ("llama3.2:1b-q8_0", "hub", "ready")]
    user.call("rm", "llama3.2:1b")
    assert user.listed() == [("llama3.2:1b-q8_0", "hub", "ready")]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lama3.2:1b", "Did you mean llama3.2:1b"),
        ("llama3.2:7b", "Did you mean llama3.2:3b, llama3.2:1b?"),
        ("llama3.2-vision:11b", "is a vision model"),
        ("llava", "nearest model that works is mistral:7b"),
        ("deepseek-r1:671b", "nearest model that works is deepseek-r1:70b"),
        ("models/llama3.2.gguf", "There is no file or folder"),
    ],
)
def test_a_name_that_cannot_run_is_refused_without_connecting(user, hub, name, words):
    assert words in user.error(name)
    assert hub.requests == []


@pytest.mark.parametrize("named", [False, True])
def test_ollamas_models_run_in_place(user, hub, ggufs, tmp_path, named):
    store = tmp_path / "elsewhere" if named else user.home / ".ollama" / "models"
    user.env["OLLAMA_MODELS"] = str(store) if named else ""
    weights, library = ggufs["m-Q8_0.gguf"], "registry.ollama.ai/library"
    blob = add_to_ollama(store, f"{library}/llama3.2/1b", model=weights, license=b"\n  A LICENCE\r\nIts terms")
    add_to_ollama(store, f"{library}/mine/latest", model=weights)
    add_to_ollama(store, "hf.co/org/repo/Q8_0", model=weights)
    add_to_ollama(store, f"{library}/tuned/latest", model=weights, adapter=b"lora")
    add_to_ollama(store, f"{library}/gone/latest", model=b"deleted").unlink()
    (store / "manifests" / ".DS_Store").write_bytes(b"\0")
    before = contents(store)

    for name in ["llama-3.2-1b", "mine", "Mine:latest", f"{REPO}:q8_0"]:
        assert "from Ollama's store" in user.run(name).stderr
    assert user.json("pull", "llama3.2:1b") == {"name": "llama3.2:1b", "path": str(blob), "fits": True}
    assert user.json("show", "llama3.2:1b")["licence"] == "A LICENCE"
    assert user.listed() == [
        (name, "ollama", "ready") for name in ("hf.co/org/repo:Q8_0", "llama3.2:1b", "mine:latest")
    ]
    assert "LoRA adapter" in user.error("tuned")
    assert "`ollama rm mine:latest`" in user.refusal("rm", "mine", "--yes")
    assert (hub.requests, contents(store)) == ([], before)

    user.call("pull", LLAMA)
    assert (f"{LLAMA}:Q4_K_M", "hub", "ready") in user.listed()
    assert f"caravan rm {LLAMA}:Q4_K_M" in user.refusal("rm", "llama3.2:1b")


@pytest.mark.parametrize(
    ("go_template", "prompt"),
    [
        ("<start_of_turn>user\n{{ .Prompt }}", "<start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\n"),
        ("[INST] {{ .Prompt }} [/INST]", "[INST] S\n\nU [/INST]"),
        ("[INST] <<SYS>>{{ .System }}<</SYS>>", "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]"),
        (
            "<|im_start|>user\n{{ .Prompt }}",
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n",
        ),
    ],
    ids=["gemma", "mistral", "llama2", "chatml"],
)
def test_an_ollama_file_with_only_a_go_template_still_chats(user, tmp_path, go_template, prompt):
    weights = gguf_files(tmp_path, "m.gguf", template=None)["m.gguf"]
    store = user.home / ".ollama" / "models"
    add_to_ollama(store, "registry.ollama.ai/library/mine/latest", model=weights, template=go_template.encode())
    chat = json.dumps({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]})
    assert user.caravan.json("tokenize", "mine", "--chat", stdin=chat, env=user.env)["text"] == prompt


def test_a_new_revision_replaces_the_old_ones_copy(user, hub):
    keep_a_copy(user, REPO)
    hub.commit, hub.files["generation_config.json"] = NEWER, b"{ }"
    user.call("pull", REPO)
    keep_a_copy(user, REPO)
    assert [store for _, store, _ in user.listed()].count("copy") == 1


def test_a_repository_with_an_adapter_beside_its_model_is_refused(user, hub):
    hub.files |= {"adapter_config.json": b"{}", "adapter_model.safetensors": b"x"}
    assert "LoRA" in user.error()
    assert hub.fetched() == []


def test_quantize_makes_its_checks_before_it_downloads(user, hub, tmp_path):
    assert "folder" in user.refusal("quantize", REPO, tmp_path, "--type", "q8_0")
    assert WEIGHTS not in hub.fetched()
    edit_config(hub, model_type="llava")
    assert "LLaVA" in user.refusal("quantize", "org/other", tmp_path / "m.gguf", "--type", "q8_0")
    assert WEIGHTS not in hub.fetched()


def test_quantize_does_not_write_over_a_shared_download(user, ggufs, tmp_path):
    path = user.json("pull", f"{REPO}:Q8_0")["path"]
    assert "other programs share" in user.refusal("quantize", tmp_path / "m-Q4_K_M.gguf", path, "--type", "q4_0")
    assert Path(path).read_bytes() == ggufs["m-Q8_0.gguf"]
