"""Models on lavapipe, whole and split, against transformers and the CPU. Any validation message is a failure."""

import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from cluster_models import PROMPT, save, spoken_ids, wide_model
from logits import caravan_logits, divergence, random_ids, reference_logits
from posed_gpu import PosedGpu, lavapipe
from served_models import EXACT, Machine, completion, speaker_in, text_of
from test_families import LIMIT, decisive_ids, model_of
from test_signals import LIMIT as SIGNAL_LIMIT
from test_signals import Case
from tiny_families import VOCABULARY, save_byte_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
}
MESSAGE = re.compile("Validation (Error|Warning|Performance)")
REAL_TOKENS = 12  # lavapipe takes half a second over each
# Forms, and their layers on the GPU. Between them they use every operation; the others differ only in what the CPU
# prepares. Split, Qwen3.5 leaves the GPU no attention, and Gemma 4 hands its embeddings over too.
FAMILIES = [
    ("granite code", 4),
    ("phi4 mini", 3),
    ("gemma2", 4),
    ("qwen3.5 experts", 4),
    ("qwen3.5 experts", 3),
    ("gemma4 small", 7),
    ("gemma4 small", 2),
    ("gpt-oss", 4),
]


class Validated:
    """Caravan on --device vulkan."""

    def __init__(self, caravan):
        self.caravan, self.env = caravan, lavapipe() | VALIDATION

    def __call__(self, *args, env=None):
        result = self.caravan(*args, "--device", "vulkan", env=self.env | (env or {}))
        assert not MESSAGE.search(result.stdout + result.stderr), result.stdout + result.stderr
        assert "device: vulkan:0" in result.stderr
        return result

    def json(self, *args):
        return json.loads(self(*args, "--json").stdout)

    @contextmanager
    def serve(self, home, *args):
        machine = Machine(self.caravan, home)
        with machine.serve(*args, "--device", "vulkan", **self.env) as client:
            yield client
            assert not MESSAGE.search(machine.process.stdout + machine.process.stderr), machine.process.stdout


@pytest.fixture(scope="module")
def gpu(caravan):
    return Validated(caravan)


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return speaker_in(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def real(caravan, smollm, tmp_path_factory):
    """Gives SmolLM2's logits for a text: from transformers in float32, or from a device."""
    scratch = tmp_path_factory.mktemp("real")
    ids = AutoTokenizer.from_pretrained(smollm).encode(Path(__file__).with_name("prose.txt").read_text())[:REAL_TOKENS]

    @functools.cache
    def logits(device=None, *options):
        if device is None:
            return reference_logits(AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32), ids)
        return caravan_logits(device, smollm, ids, scratch, *options)

    return logits


def ask(client, model="speaker", tokens=8):
    return spoken_ids(text_of(client.call("/v1/completions", completion(tokens, model=model))))


def test_the_validation_layer_is_in_use(gpu, speaker):
    result = gpu(*speaker.question(1), env={"VK_LOADER_DEBUG": "layer"})
    assert re.search(r"Insert(ed)? (instance|device) layer \"?VK_LAYER_KHRONOS_validation", result.stderr)


def test_a_real_model_matches_the_cpu(caravan, gpu, real):
    gap = divergence(real(caravan, "--quantize", "none"), real(gpu, "--quantize", "none", "--gpu-layers", 30))
    print(f"KL from the CPU {gap:.2e}")
    assert gap < 0.0003


def test_a_quantized_and_split_real_model_is_as_close_to_float32_as_on_the_cpu(caravan, gpu, real):
    on_cpu = divergence(real(), real(caravan, "--quantize", "q4_k_m"))
    on_gpu = divergence(real(), real(gpu, "--quantize", "q4_k_m", "--gpu-layers", 15))
    print(f"KL from float32 {on_gpu:.5f}, and on the CPU {on_cpu:.5f}")
    assert on_gpu <= 1.25 * on_cpu + 0.001


@pytest.mark.parametrize(("form", "layers"), FAMILIES)
def test_every_family_matches_transformers(gpu, tmp_path, form, layers):
    model = model_of(form)
    model.save_pretrained(tmp_path / "model")
    ids = decisive_ids(model)[:70]
    options = ("--quantize", "none", "--batch", 48, "--context", 200, "--gpu-layers", layers)
    ours = caravan_logits(gpu, tmp_path / "model", ids, tmp_path, *options)
    assert divergence(reference_logits(model, ids), ours) < LIMIT


@pytest.mark.parametrize("options", ["--quantize none", "--quantize q4_0 --kv q8_0 --gpu-layers 1"])
def test_logits_are_the_same_for_every_batch_size(gpu, speaker, tmp_path, options):
    ids = random_ids(70, VOCABULARY)
    runs = {
        caravan_logits(gpu, speaker.folder, ids, tmp_path, *options.split(), "--batch", batch).tobytes()
        for batch in (512, 7, 1)
    }
    assert len(runs) == 1


@pytest.mark.parametrize("layers", [2, 1])
def test_requests_share_batches_and_the_prefix_cache(gpu, speaker, tmp_path, layers):
    def answer(prompt):
        body = completion(10, prompt, logprobs=1)
        document = client.call("/v1/completions", body).json()
        return document["choices"][0], document["usage"]["prompt_tokens_details"]["cached_tokens"]

    prompts = [PROMPT, PROMPT + " some mules", PROMPT + " some more", "Salt"]
    options = (speaker.folder, *EXACT, "--context", 256, "--gpu-layers", layers)
    with gpu.serve(tmp_path, *options) as client:
        alone = [answer(prompt) for prompt in prompts]
        assert client.status()["models"][0]["gpu_layers"] == layers
    with gpu.serve(tmp_path, *options) as client, ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(answer, prompts))
    assert spoken_ids(alone[0][0]["text"]) == speaker.answer[:10]
    assert alone[2][1] > len(PROMPT)
    assert [choice for choice, _ in together] == [choice for choice, _ in alone]


def test_the_entropy_signals_match_transformers(gpu, tmp_path):
    changes = {"num_hidden_layers": 2, "vocab_size": VOCABULARY, "tie_word_embeddings": False}
    model = wide_model("llama", **changes)
    model.lm_head.weight.data[model.config.eos_token_id] = 0
    save_byte_tokenizer(save(model, tmp_path))
    case = Case(gpu, model, tmp_path, PROMPT)
    case.check(case.alone, SIGNAL_LIMIT)
    case.check(gpu.json(*case.command, "--gpu-layers", 1), SIGNAL_LIMIT)


def test_a_draft_model_shares_the_gpu(gpu, speaker):
    result = gpu(*speaker.question(12), "--draft", speaker.folder)
    assert spoken_ids(result.stdout) == speaker.answer[:12]
    assert result.stderr.count("device: vulkan:0") == 2


def test_run_and_doctor_say_what_is_placed_where(caravan, gpu, speaker):
    options = ("--quantize", "none", "--context", 256, "--device", "vulkan", "--gpu-layers", 1)
    found = caravan.json("doctor", speaker.folder, *options, env=lavapipe())
    assert re.fullmatch(r"vulkan:0 \(llvmpipe.*\) for 1 of 2 layers, the rest on cpu \(.*\)", found["device"])
    assert "--gpu-layers allows no more" in found["device_reason"]
    assert (found["gpu_layers"], len(found["gpus"])) == (1, 1)
    assert found["planned_bytes"] > found["gpu_bytes"] + found["weight_bytes"]
    assert gpu.json(*speaker.question(1), "--gpu-layers", 1)["device"] == found["device"]

    assert re.search("device: cpu .*--gpu-layers is 0", caravan(*speaker.question(1), "--gpu-layers", 0).stderr)
    assert "--gpu-layers 0" in caravan(*speaker.question(1), "--gpu-layers", 0, "--device", "vulkan", status=1).stderr
    assert "back ends: cpu, vulkan" in caravan("--version").stdout


def test_a_small_gpu_gets_the_layers_that_fit(caravan, speaker, tmp_path):
    options = (speaker.folder, *EXACT, "--context", 32768, "--batch", 8, "--device", "vulkan")
    needed = caravan.json("doctor", *options, env=lavapipe())["gpu_bytes"]
    # It refuses what goes past its memory, and a quarter of that is headroom.
    posed = PosedGpu(caravan, tmp_path, memory=needed * 5 // 4)
    answer = caravan.json("run", *options, PROMPT, "--raw", "--temperature", 0, "--max-tokens", 8, env=posed.env)
    assert "(Posed GPU) for 1 of 2 layers, the rest on cpu" in answer["device"]
    assert spoken_ids(answer["text"]) == speaker.answer[:8]


def test_served_models_take_turns_on_a_gpu_that_holds_one(caravan, speaker, tmp_path):
    options = (speaker.folder, *EXACT, "--context", 32768, "--batch", 8, "--device", "vulkan")
    needed = caravan.json("doctor", *options, env=lavapipe())["gpu_bytes"]
    # A quarter of it is headroom.
    posed = PosedGpu(caravan, tmp_path, memory=2 * needed)
    machine = Machine(caravan, tmp_path)
    machine.add_download("org/a", speaker.folder)
    with machine.serve(*options, **posed.env) as client:
        for model in ("speaker", "org/a", "speaker"):
            assert ask(client, model) == speaker.answer[:8]
            assert [(found["name"], found["gpu_layers"]) for found in client.status()["models"]] == [(model, 2)]
        listed = client.call("/api/ps").json()["models"][0]
        assert listed["size_vram"] == listed["size"] >= needed
