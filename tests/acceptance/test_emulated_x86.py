"""The one x86 binary on older processors, where an instruction that the processor lacks would stop it."""

import copy
import platform
import shlex
import shutil

import gguf
import pytest
from gguf import GGMLQuantizationType as Type
from logits import caravan_logits, divergence, random_ids, reference_logits
from tiny_models import SIZES, gguf_tensors, tiny_llama, write_gguf

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64")
    or not (shutil.which("qemu-x86_64") or shutil.which("apt-get")),
    reason="emulating x86 processors needs Linux on x86-64, with qemu-x86_64",
)

# Neither AVX nor SSE4; AVX without AVX2; AVX2 and nothing later.
PROCESSORS = {"qemu64": ["scalar"], "IvyBridge": ["scalar"], "Haswell": ["avx2", "scalar"]}
IDS = random_ids(70, SIZES["vocab_size"])


@pytest.fixture(scope="module")
def model():
    return tiny_llama()


@pytest.fixture(params=PROCESSORS)
def processor(request):
    return request.param


@pytest.fixture
def emulated(caravan, processor, tmp_path):
    wrapper = tmp_path / "caravan"
    wrapper.write_text(f'#!/bin/sh\nexec qemu-x86_64 -cpu {processor} {shlex.quote(caravan.binary)} "$@"\n')
    wrapper.chmod(0o755)
    program = copy.copy(caravan)
    program.binary = str(wrapper)
    program.environment = {**caravan.environment, "CARAVAN_ISA": ""}
    return program


def test_it_chooses_what_the_processor_has_and_refuses_more(emulated, processor, tmp_path, model):
    path = write_gguf(tmp_path / "m.gguf", model.config, gguf_tensors(model))
    (tmp_path / "ids.txt").write_text("1 2 3")
    command = ("eval", path, "--ids", tmp_path / "ids.txt")
    assert f", {PROCESSORS[processor][0]}, " in emulated.json(*command)["device"]
    refusal = emulated(*command, env={"CARAVAN_ISA": "avx512"}, status=1).stderr
    assert f"choose from: {', '.join(PROCESSORS[processor])}." in refusal


def test_float_logits_are_those_of_transformers(emulated, tmp_path, model):
    path = write_gguf(tmp_path / "m.gguf", model.config, gguf_tensors(model))
    ours = caravan_logits(emulated, path, IDS, tmp_path, "--quantize", "none")
    assert divergence(reference_logits(model, IDS), ours) < 1e-5


def test_quantized_logits_differ_from_float_only_by_rounding(caravan, emulated, tmp_path, model):
    tensors, values = gguf_tensors(model), gguf_tensors(model)
    for index, name in enumerate(name for name, tensor in values.items() if tensor.ndim == 2):
        kind = (Type.Q4_0, Type.Q8_0, Type.Q5_1)[index % 3]
        tensors[name] = gguf.quants.quantize(values[name], kind), kind
        values[name] = gguf.quants.dequantize(*tensors[name])
    floats = write_gguf(tmp_path / "floats.gguf", model.config, values)
    truth = caravan_logits(caravan, floats, IDS, tmp_path, "--quantize", "none")
    path = write_gguf(tmp_path / "m.gguf", model.config, tensors)
    together, singly = (caravan_logits(emulated, path, IDS, tmp_path, "--batch", batch) for batch in (512, 1))
    assert divergence(truth, together) < 0.002
    assert together.tobytes() == singly.tobytes()
