"""Holds the program to the table of docs/limits.md. bench/scaling.py reads the figures that these tests record."""

import re
from dataclasses import dataclass

import pytest
from limit_cases import CASES, ELSEWHERE, ROOT
from limit_rig import Rig

MOST_BYTES = 200e6
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "": 1}
FIGURE = re.compile(r"(\d[\d,]*)(?:\.0+)? ?([KM]iB|)")
EXIT_STATUSES = {"Error": 1, "Usage": 2}


@dataclass
class Row:
    what: str
    limit: str
    past_it: str

    @property
    def status(self):
        word = re.match(r"\w+", self.past_it)[0]
        return EXIT_STATUSES.get(word) or int(word)


def read_rows():
    table = re.search(r"^\| Area .*\n.*\n((\|.*\n)+)", (ROOT / "docs/limits.md").read_text(), re.MULTILINE)[1]
    return [Row(*map(str.strip, line.split("|")[2:-1])) for line in table.splitlines()]


def figures_in(text):
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in FIGURE.findall(text)]


ROWS = read_rows()


@pytest.fixture
def rig(caravan, tmp_path, request):
    return Rig(caravan.binary, tmp_path, lambda: request.getfixturevalue("user"))


def test_the_rows_and_the_tests_match():
    assert sorted(row.what for row in ROWS) == sorted([*{case.row for case in CASES}, *ELSEWHERE])
    for file, name in ELSEWHERE.values():
        assert re.search(rf"^(def {name}\(|TEST\w*\(\w+, {name}\))", (ROOT / "tests" / file).read_text(), re.MULTILINE)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.row}: {case.words}")
def test_limit(rig, case, record_property):
    (row,) = (row for row in ROWS if row.what == case.row)
    limit = case.figure or figures_in(row.limit)[0]
    refusal = case.send(rig, limit + 1)
    for name, value in {"row": row.what, "seconds": refusal.seconds, "peak_bytes": refusal.peak_bytes}.items():
        record_property(name, value)
    assert refusal.status == row.status and case.words in refusal.message, refusal.message
    assert limit in figures_in(refusal.message), refusal.message
    assert refusal.peak_bytes < MOST_BYTES
    if case.tries_edge:
        edge = case.send(rig, limit)
        assert case.words not in edge.message and edge.status in (0, 1, 200, 400), edge.message
