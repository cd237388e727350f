"""Every weight type against the gguf package, and the same bytes from every batch size on every instruction set."""

import re

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from logits import caravan_logits, divergence, random_ids
from tiny_models import SIZES, gguf_tensors, tiny_llama, write_gguf

# Where each type's block keeps its half-precision scales.
SCALES = {
    **dict.fromkeys([Type.Q4_0, Type.Q5_0, Type.Q8_0, Type.IQ4_NL, Type.IQ4_XS], (0,)),
    **dict.fromkeys([Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K], (0, 2)),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
    Type.MXFP4: (),
}
TYPES = [*SCALES, Type.F16, Type.BF16]
EVERY_TOKEN = list(range(SIZES["vocab_size"]))


@pytest.fixture(scope="module")
def model():
    return tiny_llama(hidden_size=256, intermediate_size=512)


def random_matrix(like, kind):
    """Random bytes, so that every pattern of every field turns up, scaled to the size of `like`."""
    if kind not in SCALES:
        return gguf.quants.quantize(like, kind), kind
    random = np.random.default_rng(like.size)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(like.size // values, size), dtype=np.uint8)
    signs = random.choice([-1.0, 1.0], (len(blocks), 1))

    def scaled(scale):
        for offset in SCALES[kind]:
            blocks[:, offset : offset + 2] = (signs * scale).astype(np.float16).view(np.uint8)
        return blocks.reshape(len(like), -1)

    if kind == Type.MXFP4:
        blocks[:, 0] = random.integers(120, 123, len(blocks))
    return scaled(like.std() / gguf.quants.dequantize(scaled(1), kind).std()), kind


def logits_of(caravan, scratch, model, tensors):
    path = write_gguf(scratch / "m.gguf", model.config, tensors)
    return caravan_logits(caravan, path, EVERY_TOKEN, scratch, "--quantize", "none")


def dequantized(tensors):
    return {name: gguf.quants.dequantize(*t) if isinstance(t, tuple) else t for name, t in tensors.items()}


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_values_equal_the_gguf_packages(caravan, tmp_path, model, kind):
    # An embedding is decoded and not multiplied, so equal values give equal bytes.
    tensors = gguf_tensors(model)
    tensors["token_embd.weight"] = random_matrix(tensors["token_embd.weight"], kind)
    ours = logits_of(caravan, tmp_path, model, tensors)
    assert ours.std() > 1
    assert ours.tobytes() == logits_of(caravan, tmp_path, model, dequantized(tensors)).tobytes()


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_products_differ_from_float_only_by_rounding(caravan, tmp_path, model, kind):
    tensors = {name: random_matrix(t, kind) if t.ndim == 2 else t for name, t in gguf_tensors(model).items()}
    truth = logits_of(caravan, tmp_path, model, dequantized(tensors))
    assert divergence(truth, logits_of(caravan, tmp_path, model, tensors)) < 0.002


def test_every_other_type_is_refused_by_name(caravan, tmp_path, model):
    tensors = gguf_tensors(model)
    rows, columns = tensors["token_embd.weight"].shape
    for kind in set(Type) - {*TYPES, Type.F32}:
        shape = gguf.quant_shape_to_byte_shape((rows, columns), kind)
        path = write_gguf(
            tmp_path / "m.gguf", model.config, tensors | {"token_embd.weight": (np.zeros(shape, "u1"), kind)}
        )
        assert f"type {kind.name}" in caravan("bench", path, status=1).stderr


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, model):
    tensors = gguf_tensors(model)
    matrices = [name for name, tensor in tensors.items() if tensor.ndim == 2]
    assert len(matrices) > len(TYPES)
    for name, kind in zip(matrices[::-1], TYPES, strict=False):
        tensors[name] = random_matrix(tensors[name], kind)
    return write_gguf(tmp_path_factory.mktemp("mixed") / "m.gguf", model.config, tensors)


@pytest.mark.parametrize("kv", ["f16", "q8_0"])
def test_logits_are_the_same_bytes_for_any_batch_and_threads(caravan, tmp_path, mixed, kv):
    refusal = caravan("bench", mixed, env={"CARAVAN_ISA": "abacus"}, status=1).stderr
    isas = re.search(r"choose from: (.*)\.", refusal)[1].split(", ")
    assert "scalar" in isas
    ids = random_ids(600, SIZES["vocab_size"])
    for isa in isas:
        results = {
            caravan_logits(
                caravan,
                mixed,
                ids,
                tmp_path,
                "--batch",
                batch,
                "--threads",
                threads,
                "--kv",
                kv,
                env={"CARAVAN_ISA": isa},
            ).tobytes()
            for batch in (1, 7, 512)
            for threads in (1, 2)
        }
        assert len(results) == 1, isa
