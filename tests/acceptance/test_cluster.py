"""A split model gives the answers of one node, and of transformers."""

import functools
import itertools
import json
import platform
import re
import shutil
from pathlib import Path

import pytest
import torch
from cluster_models import PROMPT, WIDE, Speaker, save, spoken_ids, wide_model
from cluster_nodes import SPLITS, Cluster, need_namespaces, using
from logits import caravan_logits, divergence, random_ids, reference_logits
from test_families import decisive_ids
from transformers import AutoModelForCausalLM, AutoTokenizer

EXACT = ("--quantize", "none", "--wire", "f32")
EXACT_LIMIT = 0.0003
DENSE, EXPERTS = "llama", "qwen3 experts"
WORDS = 49152
BASELINE_ISA = "avx2" if platform.machine() == "x86_64" else "neon"


def quantized_limit(one_node):
    return 1.25 * one_node + 0.002


@pytest.fixture(scope="module")
def cluster(caravan, tmp_path_factory):
    with Cluster(caravan, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def alike(cluster):
    """Workers with the root's instruction set."""
    return [cluster.add_worker() for _ in range(2)]


@pytest.fixture(scope="module")
def steady(caravan, tmp_path_factory):
    """Paced, so that the scalar nodes get shares too, and a split is the same at every start."""
    with Cluster(caravan, tmp_path_factory.mktemp("steady"), pace=0.08) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def mixed(steady):
    """Seven workers, each with another instruction set than the one before."""
    return [steady.add_worker(env={"CARAVAN_ISA": BASELINE_ISA if index % 2 else "scalar"}) for index in range(7)]


class Case:
    """A model, some ids, and the logits that transformers and one node give them."""

    def __init__(self, caravan, model, folder, ids, scratch):
        self.folder, self.ids, self.scratch = folder, ids, scratch
        self.truth = reference_logits(model, ids)
        self.alone = functools.cache(lambda *options: self.logits(caravan, *options))

    def logits(self, node, *options, **more):
        return caravan_logits(node, self.folder, self.ids, self.scratch, *options, **more)

    def split(self, root, split, workers, *options):
        """The logits, from a run that used every node."""

        def run(*args, env):
            result = root(*args, "--json", env=env)
            used = json.loads(result.stdout)
            assert (used["split"], used["nodes"]) == (split, len(workers) + 1)
            assert not re.search(r"^lost |: 0% of the weights", result.stderr, re.MULTILINE), result.stderr

        return self.logits(run, *using(split, *workers), *options)

    def check_exact(self, logits):
        assert divergence(self.alone("--quantize", "none"), logits) < EXACT_LIMIT
        assert divergence(self.truth, logits) < EXACT_LIMIT

    def check_quantized(self, logits, *options):
        one_node, split = divergence(self.truth, self.alone(*options)), divergence(self.truth, logits)
        print(f"KL {split:.5f}, and {one_node:.5f} on one node")
        assert split <= quantized_limit(one_node)


@pytest.fixture(scope="module")
def case(caravan, tmp_path_factory):
    @functools.cache
    def of(form, long=False):
        model, scratch = wide_model(form), tmp_path_factory.mktemp("case")
        ids = random_ids(1000, WIDE["vocab_size"]) if long else decisive_ids(model, 96, WIDE["vocab_size"])
        return Case(caravan, model, save(model, scratch / "model"), ids, scratch)

    return of


def quantized_case(case, form, split):
    """Rounded sums tip a router at a few tokens, which then make most of the divergence. Its mean needs many."""
    return case(form, long=True) if (form, split) == (EXPERTS, "tensor") else case(form)


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return Speaker(tmp_path_factory.mktemp("speaker"))


@pytest.mark.parametrize("nodes", [2, 3, 5, 8])
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("form", [DENSE, EXPERTS])
class TestNodesOfSeveralKinds:
    def test_unquantized(self, steady, mixed, case, form, split, nodes):
        case(form).check_exact(case(form).split(steady.root, split, mixed[: nodes - 1], *EXACT, "--batch", 40))

    def test_quantized_with_the_defaults(self, steady, mixed, case, form, split, nodes):
        quantized = quantized_case(case, form, split)
        quantized.check_quantized(quantized.split(steady.root, split, mixed[: nodes - 1]))


@pytest.mark.parametrize(
    ("form", "split"),
    [*itertools.product(["gemma3", "granite code"], SPLITS), ("phi3", "tensor"), ("mixtral", "tensor")],
)
def test_windows_fused_matrices_biases_and_few_experts(steady, mixed, case, form, split):
    case(form).check_exact(case(form).split(steady.root, split, mixed[:2], *EXACT, "--batch", 24))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("form", ["qwen3.5 experts", "gemma4 small", "gemma4 experts", "gpt-oss"])
def test_delta_rules_shared_caches_shared_experts_and_sinks(steady, mixed, case, form, split):
    case(form).check_exact(case(form).split(steady.root, split, mixed[:2], *EXACT, "--batch", 70))


@pytest.mark.parametrize(("form", "nodes", "batches"), [(DENSE, 2, (96, 96, 7)), (EXPERTS, 5, (96, 7, 1))])
def test_a_tensor_split_repeats_bit_for_bit_whatever_the_batch(steady, mixed, case, form, nodes, batches):
    first, *others = (
        case(form).split(steady.root, "tensor", mixed[: nodes - 1], "--batch", batch).tobytes() for batch in batches
    )
    assert [other == first for other in others] == [True, True]


@pytest.mark.parametrize(("form", "batch"), [(DENSE, 96), (DENSE, 1), (EXPERTS, 7)])
def test_a_pipeline_gives_the_bits_of_one_node(cluster, alike, case, form, batch):
    logits = case(form).split(cluster.root, "pipeline", alike, "--batch", batch)
    assert logits.tobytes() == case(form).alone().tobytes()


def test_a_pipeline_leaves_out_devices_beyond_its_layers(caravan, cluster, alike, tmp_path):
    model = wide_model(DENSE, num_hidden_layers=2)
    short = Case(caravan, model, save(model, tmp_path / "model"), list(range(30)), tmp_path)
    short.check_exact(short.logits(cluster.root, *using("pipeline", *alike), *EXACT))


def test_a_real_model_quantized_stays_near_transformers(caravan, cluster, alike, smollm, tmp_path):
    ids = AutoTokenizer.from_pretrained(smollm).encode(Path(__file__).with_name("prose.txt").read_text())[:160]
    real = Case(caravan, AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32), smollm, ids, tmp_path)
    real.check_quantized(real.split(cluster.root, "tensor", alike))


@pytest.fixture(scope="module")
def wordy(smollm, tmp_path_factory):
    """A vocabulary large enough to be worth candidates, with so few likely tokens that penalties reorder them."""
    model, folder = wide_model(DENSE, vocab_size=WORDS, num_hidden_layers=3), tmp_path_factory.mktemp("wordy")
    model.lm_head.weight.data[torch.arange(WORDS) % 400 != 399] *= 0.25
    shutil.copy(smollm / "tokenizer.json", save(model, folder))
    return ("run", folder, PROMPT, "--raw", "--quantize", "none", "--max-tokens", 60, "--seed", 7)


@pytest.mark.parametrize(
    "sampling",
    [
        "",
        "--temperature 0 --repeat-penalty 1.5",
        "--top-k 3 --presence-penalty 2 --frequency-penalty 0.5",
        "--top-k 5 --repeat-penalty 0.5 --presence-penalty -3",  # lifts tokens that were no candidates
        "--temperature 1.5 --top-k 0 --top-p 1 --min-p 0",
        "--samples 3",
    ],
)
def test_a_pipeline_samples_what_one_node_does(caravan, cluster, alike, wordy, sampling):
    question = (*wordy, *sampling.split())
    alone, split = caravan.json(*question), cluster.root.json(*question, *using("pipeline", *alike))
    assert split["nodes"] == 3
    assert len(set(alone["ids"])) > 1
    assert (split["ids"], split.get("samples")) == (alone["ids"], alone.get("samples"))


def test_candidates_from_a_split_vocabulary_lose_nothing_and_save_traffic(steady, mixed, wordy):
    def run(top_k):
        narrow = ("--temperature", 0.5, "--top-p", 1, "--min-p", 0.3, "--presence-penalty", 0.5, "--top-k", top_k)
        result = steady.root(
            *wordy, *using("tensor", *mixed[:2]), *narrow, "--max-tokens", 12, "--samples", 2, "--stats"
        )
        return result.stdout, int(re.findall(r"received (\d+) B", result.stderr)[-1])

    # Both keep the same few tokens, but only the first can do so from candidates.
    (from_candidates, few), (from_rows, many) = run(40), run(0)
    assert from_candidates == from_rows
    assert few < WORDS < many


def test_stats_show_the_traffic_and_eight_bit_sums_cut_it(cluster, alike, speaker):
    line = r"^token \d+: total [\d.]+ ms, compute [\d.]+ ms, transfer ([\d.]+) ms, sent (\d+) B, received (\d+) B$"

    def last_token(wire):
        said = cluster.root(*speaker.question(5), *using("tensor", alike[0]), "--wire", wire, "--stats").stderr
        rows = re.findall(line, said, re.MULTILINE)
        assert len(rows) == 5, said
        assert any(float(transfer) > 0 for transfer, _, _ in rows)
        return map(int, rows[-1][1:])

    numbers = 2 * WIDE["num_hidden_layers"] * WIDE["hidden_size"]
    for exact, small in zip(last_token("f32"), last_token("q8_0"), strict=True):
        assert numbers <= small < 4 * numbers <= exact


def test_a_prompt_on_a_slow_link_goes_by_reduce_scatter(caravan, speaker, tmp_path):
    need_namespaces()
    with Cluster(caravan, tmp_path, pace=0.2) as cluster:
        workers = [cluster.add_worker() for _ in range(4)]
        cluster.root.host.limit_rate("40mbit")
        result = cluster.root(*speaker.question(8), *using("tensor", *workers), "--stats")
    assert spoken_ids(result.stdout) == speaker.answer[:8]
    sums = 2 * WIDE["num_hidden_layers"] * len(speaker.prompt_ids) * WIDE["hidden_size"] * 4
    # Sent whole to each worker, they would go four times.
    assert sums < int(re.search(r"^token 1:.* sent (\d+) B", result.stderr, re.MULTILINE)[1]) < 2 * sums


def test_auto_shares_by_speed_and_leaves_out_a_distant_device(caravan, speaker, tmp_path):
    near, far = {"CARAVAN_EMULATE_DELAY_MS": 0.01}, {"CARAVAN_EMULATE_DELAY_MS": 60}
    with Cluster(caravan, tmp_path, pace=0.02) as cluster:
        fast, distant = cluster.add_worker(env=near | {"CARAVAN_EMULATE_PACE": 0.06}), cluster.add_worker(env=far)
        result = cluster.root(*speaker.question(3), *using("auto", fast, distant), env=near)
    assert spoken_ids(result.stdout) == speaker.answer[:3]
    assert re.search(r"^cluster: tensor split over 2 .*predicted", result.stderr, re.MULTILINE), result.stderr
    assert int(re.search(rf"{fast.endpoint}\): (\d+)%", result.stderr)[1]) > 60
    assert f"{distant.endpoint}): left out" in result.stderr
    assert distant.blocks() == []


def test_bench_and_doctor_report_the_split(cluster, alike, speaker):
    options = (speaker.folder, *using("tensor", *alike))
    bench = cluster.root.json("bench", *options, "--prefill", 16, "--decode", 4, "--repeat", 1, "--sequences", 2)
    doctor = cluster.root.json("doctor", *options)
    assert min(bench["sent_bytes_per_token"], bench["received_bytes_per_token"]) > 0
    assert doctor["fits"]
    for result in (bench, doctor):
        assert (result["split"], result["nodes"]) == ("tensor", 3)
        assert min(result["predicted_decode_tps"], result["predicted_prefill_tps"]) > 0


@pytest.fixture(scope="module")
def mpirun(caravan, steady):
    """Runs the program as several ranks, on a machine that has no cluster key."""
    need_namespaces()
    if not (shutil.which("mpirun") and Path(caravan.binary).with_name("caravan-mpi.so").exists()):
        pytest.skip("MPI is not installed")
    node = steady.add_node()
    del node.environment["CARAVAN_CLUSTER_KEY"]
    launcher = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n")
    return lambda ranks, *args, **options: node(*args, "--threads", 1, under=(*launcher, ranks), **options)


def test_three_mpi_ranks_answer_once(mpirun, speaker):
    result = mpirun(3, *speaker.question(8), "--split", "tensor")
    assert spoken_ids(result.stdout) == speaker.answer[:8]
    assert "over 3 devices" in result.stderr


def test_an_mpi_job_ends_when_its_root_fails(mpirun, tmp_path):
    assert mpirun(2, "run", tmp_path / "absent.gguf", "Hello", status=1).stderr.count("caravan: ") == 1


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("form", [DENSE, EXPERTS])
def test_two_mpi_ranks(mpirun, case, form, split):
    def launch(*args, env):
        result = json.loads(mpirun(2, *args, "--split", split, "--json", env=env).stdout)
        assert (result["split"], result["nodes"]) == (split, 2)

    case(form).check_exact(case(form).logits(launch, *EXACT))
    quantized = quantized_case(case, form, split)
    logits = quantized.logits(launch)
    quantized.check_quantized(logits)
    if (form, split) == (DENSE, "tensor"):
        assert quantized.logits(launch, "--batch", 7).tobytes() == logits.tobytes()
