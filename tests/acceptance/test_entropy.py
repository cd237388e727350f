"""The entropy sampler as users meet it. The model's next token depends only on the last, with known probabilities."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openai
import pytest
import samplers
from api_clients import Clients, post
from serving import serving
from test_chat import WIDTH, await_prompt, leave, save_scripted, say, scripted_tokenizer, scripted_weights, spelling

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

ROOT = Path(__file__).resolve().parents[2]
TOKENIZER = scripted_tokenizer()
EXACT = ("--quantize", "none", "--threads", 1, "--context", 256)
EVEN = dict.fromkeys("ABCDEFGHIJKLMNOP", 1 / 16)
# What may follow a token. The rest of the probability is spread thinly over 150 others.
FOLLOWERS = {
    "c": {"C": 1},
    "p": EVEN,
    ".": EVEN,
    "f": {"X": 0.35, "Y": 0.2, "Z": 0.1},
    "l": {"A": 0.2, "B": 0.1, "C": 0.06, "D": 0.04},
    "a": {"A": 0.36, "B": 0.33, "C": 0.31},
    # After the fork, only Y leads somewhere sure.
    "X": {"X": 0.48, "Z": 0.52},
    "Z": {"X": 0.4, "Z": 0.6},
    "Y": {"!": 1},
    # One token in each band of colour.
    "u": {"v": 1},
    "v": {"w": 0.6, "A": 0.4},
    "w": {"x": 0.4, "A": 0.2, "B": 0.2, "C": 0.2},
    "x": {"y": 0.2} | dict.fromkeys(EVEN, 0.05),
    "y": {"z": 0.1},
    "?": {"v": 1},
    # The middle of the camel in test_chat's script.
    b"camel \xf0\x9f": {b"\x90": 0.6, "A": 0.4},
}
REGIMES = {"c": "confident", "p": "pause", "f": "fork", "l": "lost", "a": "adaptive"}
GREEN, CYAN, YELLOW, RED, MAGENTA = 32, 36, 33, 31, 35


def token(piece):
    return TOKENIZER.token_to_id(spelling(piece))


def probabilities(piece):
    row = np.full(WIDTH, 1e-20)
    thin = np.linspace(1, 1.3, 150)
    row[100:250] += max(0, 1 - sum(FOLLOWERS[piece].values())) * thin / thin.sum()
    row[[token(after) for after in FOLLOWERS[piece]]] = list(FOLLOWERS[piece].values())
    return row


def uncertainty(row):
    entropy = -row @ np.log2(row)
    return entropy, row @ (np.log2(row) + entropy) ** 2


def drawn(row, temperature, top_k, top_p, min_p, draws=1):
    order = np.argsort(-row, kind="stable")[:top_k]
    weights = (row[order] / row.max()) ** (1 / temperature)
    weights *= (np.cumsum(weights) - weights < top_p * weights.sum()) & (weights >= min_p)
    no_better = np.cumsum(weights[::-1])[::-1] / weights.sum()
    result = np.zeros(WIDTH)
    result[order] = -np.diff(no_better**draws, append=0)
    return result


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    head = scripted_weights(TOKENIZER)["lm_head.weight"]
    for piece in FOLLOWERS:
        head[:, token(piece)] = np.log(probabilities(piece)) * np.sqrt(1 / WIDTH + 1e-6)
    return save_scripted(tmp_path_factory.mktemp("bigrams"), {"lm_head.weight": head})


@pytest.fixture(scope="module")
def server(caravan, model):
    with serving(caravan.binary, model, *EXACT, env=caravan.environment) as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    return Clients(server)


@pytest.fixture
def run(caravan, model):
    return lambda prompt, *options: caravan.json("run", model, prompt, *EXACT, *options)


def complete(api, prompt, fields, **options):
    return api.lenient_openai.completions.create(model=api.model, prompt=prompt, extra_body=fields, **options).choices


@pytest.mark.parametrize(("prompt", "regime"), REGIMES.items())
def test_json_gives_each_regime_with_its_signals(run, prompt, regime):
    result = run(prompt, "--sampler", "entropy", "--max-tokens", 3, "--seed", 1)
    assert [entry["id"] for entry in result["tokens"]] == result["ids"]
    first, row = result["tokens"][0], probabilities(prompt)
    assert first["regime"] == regime
    assert (first["entropy"], first["varentropy"]) == pytest.approx(uncertainty(row), abs=1e-3)
    assert first["logprob"] == pytest.approx(np.log(row[first["id"]]), abs=1e-3)
    assert first["text"] == TOKENIZER.decode([first["id"]])
    assert [other["logprob"] for other in first["alternatives"]] == pytest.approx(
        np.log(np.sort(row)[:-6:-1]), abs=1e-3
    )
    # Every score is 0, so each head attends evenly.
    even = {"entropy": np.log2(len(result["prompt_ids"])), "spread": 0, "disagreement": 0, "strength": 0}
    assert first["attention"] == pytest.approx(even, abs=1e-4)


def test_the_standard_sampler_lists_tokens_only_when_asked(run):
    assert "tokens" not in run("a")
    for sample in run("a", "--uncertainty", "--samples", 2)["samples"]:
        assert [entry["id"] for entry in sample["tokens"]] == sample["ids"]
        assert sample["tokens"][0].keys() == {"id", "text", "logprob", "entropy", "varentropy", "alternatives"}


def test_a_pause_is_inserted_once_and_is_plain_text(run):
    assert re.fullmatch(r" \.\.\.[A-P]", run("p", "--sampler", "entropy")["text"])
    assert run("p", "--entropy", "pause_text=<eos>=.", "--temperature", 0)["text"] == "<eos>=.A"
    assert re.fullmatch("[A-P]", run("p", "--entropy", "pause_text=")["text"])


def test_branching_finds_the_surer_path(run):
    assert run("f", "--sampler", "entropy", "--temperature", 0, "--max-tokens", 2)["text"] == "XZ"
    assert run("f", "--entropy", "branches=3", "--entropy", "branch_steps=2")["text"] == "Y!"


# With a raw prompt of one token, all four attention signals are 0.
@pytest.mark.parametrize(
    ("prompt", "fields", "settings"),
    [
        ("l", {}, (0.7, 40, 0.95, 0.05)),
        ("p", {"entropy": {"pause_text": ""}}, (0.666 * 1.3, 27, 0.9, 0.03)),
        ("f", {"sampler": "entropy"}, (0.666 * 1.2, 40, 0.9, 0.03)),
        ("l", {"sampler": "entropy"}, (2, 27, 0.9, 0.03)),
        ("a", {"sampler": "entropy"}, (0.666 * (1 + 0.3 * sum(uncertainty(probabilities("a")))), 27, 0.9, 0.01, 5)),
    ],
)
def test_served_frequencies_pass_a_chi_square_test(api, prompt, fields, settings):
    counts = np.zeros(WIDTH)
    for seed in range(0, 800, 16):
        for choice in complete(api, [token(prompt)], fields, n=16, seed=seed, max_tokens=1, logprobs=0):
            (label,) = choice.logprobs.tokens
            counts[token(bytes.fromhex(label[8:]) if label.startswith("bytes:") else label.encode())] += 1
    expected = counts.sum() * drawn(probabilities(prompt), *settings)
    possible = expected > 0
    assert not counts[~possible].any()
    freedom = possible.sum() - 1
    # Wilson and Hilferty's approximation of the 99.9th percentile.
    bound = freedom * (1 - 2 / (9 * freedom) + 3.09 * np.sqrt(2 / (9 * freedom))) ** 3
    assert ((counts - expected)[possible] ** 2 / expected[possible]).sum() < bound


def test_the_command_line_has_the_same_defaults_and_overrides(run, api):
    def written(*options):
        return [one["text"] for one in run("l", *options, "--samples", 16, "--seed", 5, "--max-tokens", 1)["samples"]]

    def served(**fields):
        asked = {"messages": [{"role": "user", "content": "l"}], "n": 16, "seed": 5, "max_tokens": 1}
        return [choice.message.content for choice in api.chat(**asked, extra_body=fields).choices]

    base = written("--sampler", "entropy")
    assert base == served(sampler="entropy") == served(sampler="entropy", top_k=27, top_p=0.9, min_p=0.03)
    assert written("--top-k", 2, "--sampler", "entropy") == served(sampler="entropy", top_k=2) != base
    assert written("--entropy", "lost_top_p_floor=1") == served(entropy={"lost_top_p_floor": 1}) != base


def test_logprobs_carry_the_uncertainty(api, server):
    fork = [{"role": "user", "content": "f"}]
    expected = pytest.approx(uncertainty(probabilities("f")), abs=1e-3)
    options = {"messages": fork, "max_tokens": 1, "logprobs": True}
    (plain,) = api.chat(**options).choices[0].logprobs.content
    assert (plain.entropy, plain.varentropy) == expected and "regime" not in plain.model_extra

    entropy = {"sampler": "entropy"}
    chunks = api.chat(**options, stream=True, extra_body=entropy)
    entries = [entry for chunk in chunks if chunk.choices[0].logprobs for entry in chunk.choices[0].logprobs.content]
    response = api.respond(input="f", max_output_tokens=1, top_logprobs=2, extra_body=entropy)
    entries += response.output[0].content[0].logprobs
    assert [((entry.entropy, entry.varentropy), entry.regime) for entry in entries] == [(expected, "fork")] * 2

    body = {"messages": fork, "logprobs": True, "stream": False, "options": entropy | {"num_predict": 1}}
    assert post(server, "/api/chat", body).json()["logprobs"][0]["regime"] == "fork"

    (choice,) = complete(api, [token("c"), token("f")], entropy, max_tokens=1, logprobs=1, echo=True)
    assert choice.logprobs.regime == [None, None, "fork"]
    assert choice.logprobs.entropy[:2] == [None, pytest.approx(0, abs=1e-3)]
    assert (choice.logprobs.entropy[2], choice.logprobs.varentropy[2]) == expected


def test_the_other_dialects_take_the_sampler(api):
    asked = {"model": api.model, "messages": [{"role": "user", "content": "p"}]}
    fields = {"sampler": "entropy", "entropy": {"pause_text": " Hmm."}}
    assert api.ollama.chat(**asked, options=fields).message.content.startswith(" Hmm.")
    assert api.anthropic.messages.create(**asked, max_tokens=9, extra_body=fields).content[0].text.startswith(" Hmm.")


@pytest.mark.parametrize(
    ("fields", "param", "complaint"),
    [
        ({"sampler": "mirostat"}, "sampler", '"standard" or "entropy"'),
        ({"entropy": True}, "entropy", "an object"),
        ({"entropy": {"branch": 3}}, "entropy", "try branches, branch_steps"),
        ({"entropy": {"branches": 9}}, "entropy.branches", "from 1 to 8"),
        ({"entropy": {"branch_steps": 1.5}}, "entropy.branch_steps", "an integer from 1 to 32"),
        ({"entropy": {"lost_top_p_floor": "1"}}, "entropy.lost_top_p_floor", "a number from 0 to 1"),
        ({"entropy": {"pause_text": "x" * 65}}, "entropy.pause_text", "the limit is 64"),
        ({"entropy": {"adaptive_min_p_floor": 0.9}}, "entropy", "above adaptive_min_p_ceiling"),
        ({"sampler": "standard", "entropy": {"branches": 2}}, "entropy", "no effect"),
    ],
)
def test_a_request_with_a_wrong_setting_is_refused(api, fields, param, complaint):
    with pytest.raises(openai.BadRequestError, match=complaint) as refusal:
        complete(api, "a", fields)
    assert refusal.value.param == param


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--sampler", "best"], "one of standard, entropy"),
        (["--entropy", "branches"], "NAME=VALUE"),
        (["--entropy", "fork-entropy-below=1"], "try fork_entropy_below"),
        (["--entropy", "branches=0"], "branches: expected a whole number from 1 to 8"),
        (["--entropy", "fork_entropy_below=1,5"], "fork_entropy_below: expected a number"),
        (["--entropy", "fork_entropy_below=nan"], "fork_entropy_below must be from 0 to 1000"),
        (["--entropy", "pause_text=\udcff"], "UTF-8"),
        (["--entropy", "branches=2", "--sampler", "standard"], "no effect"),
    ],
)
def test_a_wrong_option_is_refused_before_loading(caravan, options, complaint):
    assert complaint in caravan("run", "missing.gguf", "hi", *options, status=2).stderr


def test_every_documented_setting_is_taken_with_its_default(caravan, run):
    section = (ROOT / "docs" / "sampling.md").read_text().split("## Settings")[1].split("## ")[0]
    documented = dict(re.findall(r"`(\w+)` (-?\d[\d.]*\b)", section))
    known = re.search("try (.*)", caravan("run", "missing.gguf", "--entropy", "=", status=2).stderr)[1].split(", ")
    assert documented.keys() == set(known) - {"pause_text"}
    given = [f"--entropy={name}={value}" for name, value in documented.items()]
    for prompt in "fla":
        common = (prompt, "--samples", 16, "--seed", 1, "--max-tokens", 2, "--speculate", "off")
        assert run(*common, *given)["samples"] == run(*common, "--sampler", "entropy")["samples"]


def coloured(shown):
    return [(int(code), text) for code, text in re.findall("\x1b\\[(\\d+)m([^\x1b]*)\x1b\\[0m", shown)]


LEGEND = [(GREEN, "0 to 0.5"), (CYAN, "0.5 to 1.5"), (YELLOW, "1.5 to 3"), (RED, "3 to 5"), (MAGENTA, "5 or more")]
RAINBOW = [(GREEN, "v"), (CYAN, "w"), (YELLOW, "x"), (RED, "y"), (MAGENTA, "z")]
COLOURS = (*EXACT, "--uncertainty", "--temperature", 0)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["u"], LEGEND + RAINBOW),
        (["u", "--stop", "wxy!"], LEGEND + RAINBOW),  # held back, and let go together
        (["u", "--samples", 2, "--quiet"], RAINBOW * 2),
        (["3", "--quiet"], [(GREEN, "camel "), (CYAN, "🐪"), (GREEN, "!"), (GREEN, " done")]),
        (["4"], [*LEGEND, (GREEN, "Hmm."), (GREEN, "Yes.")]),
        (["5", "--quiet"], [(GREEN, r"\u001b]0;title\u0007"), (GREEN, r"\u009b31mred")]),
    ],
)
def test_a_terminal_gets_each_token_in_its_colour(terminal, model, arguments, expected):
    shown = coloured(terminal(model, *arguments, *COLOURS).read())
    assert [(code, text.strip()) for code, text in shown if text.strip()] == [(c, t.strip()) for c, t in expected]


def test_a_chat_is_coloured_with_one_legend(terminal, model):
    child = terminal(model, *COLOURS)
    await_prompt(child)
    assert coloured(child.before) == LEGEND
    assert [coloured(say(child, "u")) for _ in range(2)] == [RAINBOW] * 2
    assert leave(child) == 0


def test_colours_go_only_where_they_are_wanted(caravan, terminal, model):
    piped = caravan("run", model, "u", *COLOURS)
    assert piped.stdout == "vwxyz\n"
    plain = [terminal(model, "u", *COLOURS, **variables).read() for variables in ({"NO_COLOR": "1"}, {"TERM": "dumb"})]
    for shown in (piped.stderr + piped.stdout, *plain):
        assert "vwxyz" in shown and "add --json" in shown and "\x1b" not in shown
    assert json.loads(terminal(model, "u", *COLOURS, "--json", "--quiet").read())["text"] == "vwxyz"


def test_stats_give_a_line_for_each_token_of_a_branch_or_a_pause(caravan, model):
    for prompt in "fp":
        result = caravan("run", model, prompt, *EXACT, "--entropy", "branches=3", "--stats", "--json")
        count = len(json.loads(result.stdout)["ids"])
        assert re.findall(r"^token (\d+):", result.stderr, re.MULTILINE) == [str(n + 1) for n in range(count)]


def test_the_benchmarks_questions_have_the_right_answers():
    reported, tuning = samplers.make_questions(600, False), samplers.make_questions(600, True)
    assert len({question.text for question in reported + tuning}) == 1200
    for question in reported:
        if question.kind == "decimals":
            right = max(map(float, re.findall(r"\d+\.\d+", question.text)))
        elif question.kind == "arithmetic":
            right = eval(question.text[len("What is ") : -1])
        else:
            right = re.findall(r"\w+", question.text).count(question.text.split('"')[1]) - 1
        assert float(question.answer) == right
    assert samplers.is_right(": 9.90, not 9.11.", "9.9") and samplers.is_right(" three.", "3")
    assert not any(samplers.is_right(text, "9") for text in (" 9.11", " -9", " none", " 19 or 9"))
    assert samplers.wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_the_benchmark_runs(caravan, model):
    options = ("--program", caravan.binary, "--questions", 6, "--max-tokens", 3, *EXACT)
    command = map(str, (sys.executable, samplers.__file__, model, *options))
    tables = subprocess.run(list(command), capture_output=True, text=True, env=caravan.environment, check=True).stdout
    assert [tables.count(f"| {name} | ") for name in samplers.SAMPLERS] == [2, 2, 3, 3]
    assert tables.count("| 0.0% (") == 4
