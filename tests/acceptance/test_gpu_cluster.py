"""Devices that lend a GPU to a cluster, and the command that reports on a GPU. Lavapipe stands in for one."""

import re
import shutil

import pytest
from cluster_models import Speaker, spoken_ids
from cluster_nodes import SPLITS, Cluster, endpoints, using
from lab import Process
from logits import caravan_logits, divergence, random_ids, reference_logits
from posed_gpu import PosedGpu, lavapipe

TOKENS = 16
ON_GPU = ("--device", "vulkan")
GPU_BYTES = 1 << 30


@pytest.fixture(scope="module")
def cluster(caravan, tmp_path_factory):
    """The CPUs are slowed to near lavapipe's speed, so that every device gets a share."""
    with Cluster(caravan, tmp_path_factory.mktemp("cluster"), pace=0.03, loopback=True) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return Speaker(tmp_path_factory.mktemp("speaker"), TOKENS, num_hidden_layers=2, intermediate_size=128)


@pytest.fixture(scope="module")
def lender(caravan, cluster):
    worker = cluster.add_worker(*ON_GPU, env=PosedGpu(caravan, cluster.folder, memory=GPU_BYTES).env)
    copy_trials(worker, cluster.root)
    return worker


def copy_trials(source, node):
    """Spares the node a check of its own."""
    shutil.copytree(source.home / "gpu", node.home / "gpu")
    return node


def test_status_says_which_device_each_lends(cluster, lender):
    root, worker = cluster.root.json("cluster", "status", "--workers", endpoints([lender]))["devices"]
    assert root["device"].startswith("cpu") and "gpu_budget_bytes" not in root
    assert worker["device"] == "vulkan:0 (Posed GPU)"
    assert GPU_BYTES / 2 < worker["gpu_budget_bytes"] < GPU_BYTES
    assert worker["bytes_per_second"] > 0
    assert re.search(r"^device: vulkan:0 \(Posed GPU\); lends .* of GPU memory", lender.worker.stderr, re.MULTILINE)


@pytest.mark.parametrize("split", SPLITS)
def test_two_gpus_give_the_logits_of_transformers(caravan, cluster, lender, speaker, split, tmp_path):
    def run(*args, env):
        said = cluster.root(*args, env=env).stderr
        assert len(re.findall(r": (?:layers|[1-9]\d*% of).* of GPU memory; vulkan:0", said)) == 2, said
        assert re.search(r"^device: vulkan:0", said, re.MULTILINE) and "lost" not in said

    # Enough rows for a tensor split to run them as two halves.
    ids = random_ids(66, speaker.model.config.vocab_size)
    options = (*using(split, lender), *ON_GPU, "--quantize", "none", "--wire", "f32")
    logits = caravan_logits(run, speaker.folder, ids, tmp_path, *options, env=PosedGpu(caravan, tmp_path).env)
    assert divergence(reference_logits(speaker.model, ids), logits) < 0.0003


@pytest.mark.parametrize(("split", "fault", "cause"), [("tensor", "lost", "was lost"), ("pipeline", "hang", "hangs")])
def test_a_worker_whose_gpu_fails_is_dropped_with_the_cause(caravan, cluster, lender, speaker, split, fault, cause):
    gpu = PosedGpu(caravan, cluster.folder, fault=fault, switched=True)
    worker = copy_trials(lender, cluster.add_node()).start_worker(*ON_GPU, env=gpu.env)
    root = cluster.root.start(*speaker.question(TOKENS), *using(split, worker))
    root.wait_for(r"<\d+>")
    gpu.switch(True)
    assert root.wait() == 0, root.stderr
    assert re.search(rf"^lost .*{worker.endpoint}\), on vulkan:0 .*: The GPU .*{cause}", root.stderr, re.MULTILINE), (
        root.stderr
    )
    assert spoken_ids(root.stdout) == speaker.answer


def test_a_worker_without_the_gpu_that_it_was_told_to_lend_does_not_start(cluster):
    said = cluster.root("worker", "--host", "127.0.0.1", "--no-discovery", "--port", 0, *ON_GPU, status=1).stderr
    assert "driver" in said and "--device cpu" in said


def gpu_report(caravan, env):
    with Process(caravan.binary + "-gpu", "--size", "tiny", environment=caravan.environment | env) as process:
        return process.wait(), process.stdout


def test_the_report_checks_every_type_and_counts_a_step(caravan):
    status, report = gpu_report(caravan, lavapipe())
    assert status == 0, report
    assert "software rasterizer" in report
    assert report.count("| passed |") == 16
    assert re.search(r"^\| vulkan:0 \|.*% \|$", report, re.MULTILINE)
    assert re.search(r"^\| 1 \| 0 \| \d+ \| 1\.\d\d times \| 4096 \|$", report, re.MULTILINE), report


def test_the_report_gives_no_speed_for_wrong_results(caravan, tmp_path):
    status, report = gpu_report(caravan, PosedGpu(caravan, tmp_path, fault="wrong").env)
    assert status == 1
    assert report.count("| FAILED |") == 16 and "tokens/s" not in report
