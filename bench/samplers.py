#!/usr/bin/env python3
"""Compares the samplers' accuracy and cost on generated questions, through one `caravan serve`.

The sampler writes a free reply. The model is then made to go on from "The final answer is", greedily, and the first
number after that is marked.
"""

import argparse
import json
import math
import random
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path

from lab import LabError
from serve_client import Client, Json, started

SAMPLERS: dict[str, Json] = {
    "greedy": {"temperature": 0},
    "standard": {},
    "entropy": {"sampler": "entropy"},
    "branching": {"entropy": {"branches": 3}},
}
REGIMES = ("confident", "adaptive", "fork", "lost", "pause")
# Without it, small models often refuse to compare numbers.
SYSTEM = "You are a maths teacher. Answer each question directly, in one short sentence."
LEAD_IN = "\n\nThe final answer is"
NUMBER_TOKENS = 7
ROUND = 48  # questions that every sampler answers before the next ones, so that all meet the same machine
Z_95 = 1.96
FRUITS = ("apple", "pear", "plum", "lemon", "peach")


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    answer: str
    seed: int


def decimals(draw: random.Random) -> tuple[str, str]:
    """The number with more digits is the larger as often as not, and so is the first."""
    whole = draw.randint(1, 20)
    pair = [f"{whole}.{draw.randint(1, 9)}", f"{whole}.{draw.randint(1, 9)}{draw.randint(1, 9)}"]
    draw.shuffle(pair)
    return f"Which is larger, {pair[0]} or {pair[1]}?", max(pair, key=Decimal)


def arithmetic(draw: random.Random) -> tuple[str, str]:
    large, small, digit = draw.randint(50, 99), draw.randint(11, 49), draw.randint(3, 9)
    forms = {
        f"{large} + {small}": large + small,
        f"{large} - {small}": large - small,
        f"{small} * {digit}": small * digit,
        f"{large} + {small} - {digit}": large + small - digit,
    }
    form = draw.choice(list(forms))
    return f"What is {form}?", str(forms[form])


def counting(draw: random.Random) -> tuple[str, str]:
    wanted, *others = draw.sample(FRUITS, len(FRUITS))
    count = draw.randint(1, 5)
    words = [wanted] * count + draw.choices(others, k=draw.randint(2, 4))
    draw.shuffle(words)
    return f'How many times does "{wanted}" appear in this list: {", ".join(words)}?', str(count)


KINDS = (decimals, arithmetic, counting)


def make_questions(count: int, is_for_tuning: bool) -> list[Question]:
    """All different. A text belongs to the tuning questions or to the reported ones, never to both."""
    draw = random.Random(1)
    questions: dict[str, Question] = {}
    while len(questions) < count:
        kind = KINDS[len(questions) % len(KINDS)]
        text, answer = kind(draw)
        if (random.Random(text).random() < 0.25) == is_for_tuning:
            questions.setdefault(text, Question(kind.__name__, text, answer, draw.getrandbits(32)))
    return list(questions.values())


def is_right(conclusion: str, answer: str) -> bool:
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    found = re.search(rf"-?\d+(\.\d+)?|\b({'|'.join(words)})\b", conclusion)
    return found is not None and Decimal(words.index(found[0]) if found[2] else found[0]) == Decimal(answer)


@dataclass
class Reply:
    question: Question
    text: str
    tokens: int
    is_cut: bool
    regimes: list[str]
    conclusion: str = ""

    @property
    def score(self) -> int:
        return int(is_right(self.conclusion, self.question.answer))


@dataclass
class Outcome:
    replies: list[Reply] = field(default_factory=list)
    seconds: float = 0


def chat(client: Client, question: Question, settings: Json, start: str = "") -> Json:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question.text}]
    if start:
        messages.append({"role": "assistant", "content": start})
    body = {"messages": messages, "continue_final_message": bool(start), "seed": question.seed, **settings}
    answer = client.call("/v1/chat/completions", body)
    if answer.status != 200:
        raise RuntimeError(f"the server answered {answer.status}: {answer.text}")
    return dict(answer.json())


def ask(client: Client, settings: Json, question: Question) -> Reply:
    result = chat(client, question, settings | {"logprobs": True})
    (choice,) = result["choices"]
    regimes = [entry["regime"] for entry in choice["logprobs"]["content"] if "regime" in entry]
    is_cut = choice["finish_reason"] == "length"
    return Reply(question, choice["message"]["content"], result["usage"]["completion_tokens"], is_cut, regimes)


def conclude(client: Client, reply: Reply) -> None:
    result = chat(client, reply.question, {"temperature": 0, "max_tokens": NUMBER_TOKENS}, reply.text + LEAD_IN)
    reply.conclusion = result["choices"][0]["message"]["content"]


def compare(
    client: Client, questions: Sequence[Question], samplers: dict[str, Json], at_once: int
) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in samplers}
    with ThreadPoolExecutor(at_once) as pool:
        for first in range(0, len(questions), ROUND):
            batch = questions[first : first + ROUND]
            # Puts the prompts in the cache, so that no sampler pays for them.
            list(pool.map(partial(ask, client, {"max_tokens": 1}), batch))
            for name, settings in samplers.items():
                began = time.perf_counter()
                replies = list(pool.map(partial(ask, client, settings), batch))
                outcomes[name].seconds += time.perf_counter() - began
                list(pool.map(partial(conclude, client), replies))
                outcomes[name].replies += replies
            print(f"{first + len(batch)} of {len(questions)} questions", file=sys.stderr)
    return outcomes


def wilson(right: int, count: int) -> tuple[float, float]:
    middle = right + Z_95**2 / 2
    reach = Z_95 * math.sqrt(right * (count - right) / count + Z_95**2 / 4)
    return (middle - reach) / (count + Z_95**2), (middle + reach) / (count + Z_95**2)


def difference(ours: Sequence[Reply], theirs: Sequence[Reply]) -> str:
    """In points, question by question, with its 95% interval by the normal approximation."""
    gains = [100 * (one.score - other.score) for one, other in zip(ours, theirs, strict=True)]
    mean, reach = statistics.fmean(gains), Z_95 * statistics.stdev(gains) / math.sqrt(len(gains))
    return f"{mean:+.1f} ({mean - reach:+.1f} to {mean + reach:+.1f})"


def share(replies: Iterable[Reply], holds: Callable[[Reply], object]) -> str:
    return f"{statistics.fmean(bool(holds(reply)) for reply in replies):.0%}"


def accuracy_row(outcome: Outcome, greedy: Outcome) -> dict[str, str]:
    replies = outcome.replies
    right = sum(reply.score for reply in replies)
    low, high = wilson(right, len(replies))
    row = {"Right (95% interval)": f"{right / len(replies):.1%} ({100 * low:.1f} to {100 * high:.1f})"}
    row["Points over greedy"] = "" if outcome is greedy else difference(replies, greedy.replies)
    for kind in KINDS:
        of_kind = [reply for reply in replies if reply.question.kind == kind.__name__]
        row[kind.__name__.capitalize()] = share(of_kind, lambda reply: reply.score)
    return row


def cost_row(outcome: Outcome) -> dict[str, str]:
    tokens = sum(reply.tokens for reply in outcome.replies)
    return {
        "Tokens a reply": f"{tokens / len(outcome.replies):.1f}",
        "Cut off": share(outcome.replies, lambda reply: reply.is_cut),
        "Seconds": f"{outcome.seconds:.1f}",
        "ms a token": f"{1000 * outcome.seconds / tokens:.2f}",
    }


def regime_row(outcome: Outcome, unbranched: Outcome) -> dict[str, str]:
    counts = Counter(regime for reply in outcome.replies for regime in reply.regimes)
    row = {regime: f"{counts[regime] / counts.total():.1%}" for regime in REGIMES}
    row["Replies with a fork"] = share(outcome.replies, lambda reply: "fork" in reply.regimes)
    texts = {reply.question: reply.text for reply in unbranched.replies}
    is_other = outcome is not unbranched
    row["Unlike entropy's"] = share(outcome.replies, lambda one: one.text != texts[one.question]) if is_other else ""
    row["Points over entropy"] = difference(outcome.replies, unbranched.replies) if is_other else ""
    return row


def print_table(rows: dict[str, dict[str, str]]) -> None:
    heads = ["Sampler", *next(iter(rows.values()))]
    for cells in (heads, ["---"] * len(heads), *([name, *row.values()] for name, row in rows.items())):
        print(f"| {' | '.join(cells)} |")
    print()


def report(outcomes: dict[str, Outcome]) -> None:
    print_table({name: accuracy_row(outcome, outcomes["greedy"]) for name, outcome in outcomes.items()})
    print_table({name: cost_row(outcome) for name, outcome in outcomes.items()})
    ruled = {name: outcome for name, outcome in outcomes.items() if any(reply.regimes for reply in outcome.replies)}
    if "entropy" in ruled:
        print_table({name: regime_row(outcome, ruled["entropy"]) for name, outcome in ruled.items()})


def named_sampler(text: str) -> tuple[str, Json]:
    name, _, fields = text.partition("=")
    return name, dict(json.loads(fields))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `caravan serve`.")
    parser.add_argument("model")
    parser.add_argument("--program", default=Path(__file__).resolve().parents[1] / "build" / "caravan")
    parser.add_argument("--questions", type=int, default=300)
    parser.add_argument("--tuning", action="store_true", help="use the questions that are kept for tuning")
    parser.add_argument("--max-tokens", type=int, default=48, help="of a reply")
    parser.add_argument("--at-once", type=int, default=16, help="requests")
    parser.add_argument(
        "--also", type=named_sampler, action="append", default=[], metavar="NAME=JSON", help="another sampler's fields"
    )
    parser.add_argument("--replies", type=Path, metavar="FILE", help="write every reply there, as JSON")
    arguments, for_server = parser.parse_known_args()
    if not len(KINDS) <= arguments.questions <= 10_000:
        parser.error(f"--questions must be from {len(KINDS)} to 10000")

    limit = {"max_tokens": arguments.max_tokens}
    samplers = {name: limit | fields for name, fields in (SAMPLERS | dict(arguments.also)).items()}
    questions = make_questions(arguments.questions, arguments.tuning)
    with started(arguments.program, arguments.model, *for_server) as (_, client):
        outcomes = compare(client, questions, samplers, arguments.at_once)
    report(outcomes)
    if arguments.replies:
        arguments.replies.write_text(json.dumps({name: asdict(outcome) for name, outcome in outcomes.items()}))


if __name__ == "__main__":
    try:
        main()
    except (LabError, OSError, RuntimeError) as failure:
        sys.exit(str(failure))
