"""Every #include follows the arrows between the folders of src/, directly or through other folders."""

import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2] / "src"

# Every folder may also use base.
ARROWS = {
    "cli": {"runtime", "server"},
    "server": {"runtime"},
    "capi": {"runtime"},
    "runtime": {"chat", "cluster", "cpu", "vulkan", "hub"},
    "chat": {"engine", "text"},
    "engine": {"model", "text"},
    "cluster": {"model"},
    "model": {"compute", "formats"},
    "cpu": {"compute"},
    "vulkan": {"compute"},
    "compute": {"quant"},
    "text": {"formats"},
    "formats": {"quant"},
    "quant": set(),
    "hub": set(),
    "base": set(),
}
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)


def allowed(folder):
    return {folder, "base"}.union(*(allowed(below) for below in ARROWS[folder]))


def forbidden_includes(folder, text):
    """Our own headers are named from src/, so that their first step is their folder."""
    return [
        name
        for bracket, name in INCLUDE.findall(text)
        if (bracket == '"' or (SOURCE / name).is_file()) and (".." in name or name.split("/")[0] not in allowed(folder))
    ]


@pytest.mark.parametrize("folder", sorted(path.name for path in SOURCE.iterdir() if path.is_dir()))
def test_includes_follow_the_arrows(folder):
    assert folder in ARROWS, "a new folder needs its arrows here and in docs/architecture.md"
    files = [path for path in (SOURCE / folder).rglob("*") if path.is_file() and path.suffix in {".h", ".cpp", ".inc"}]
    assert files
    found = {str(path.relative_to(SOURCE)): forbidden_includes(folder, path.read_text("utf-8")) for path in files}
    assert {path: names for path, names in found.items() if names} == {}


def test_the_check_sees_each_way_round_the_arrows():
    good = ["<vector>", '"model/spec.h"', '"quant/types.h"', '"base/error.h"']
    bad = ['"text/tokenizer.h"', "<hub/hub.h>", '"base/../cpu/pool.h"', '"spec.h"']
    text = "\n".join(f"#include {name}" for name in good + bad)
    assert forbidden_includes("model", text) == [name[1:-1] for name in bad]


def types_defined_in(text):
    """With their namespaces. Nested types are indented, and those in a nameless namespace clash with nothing."""
    namespaces = []
    for line in text.splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (found := re.match(r"(?:class|struct|enum class) (\w+)( final)?( :.*)? \{", line)) and all(namespaces):
            yield "::".join([*namespaces, found[1]])


def test_no_two_types_share_a_name():
    """The linker would silently give one the other's destructor."""
    homes = {}
    for path in [*SOURCE.rglob("*.h"), *SOURCE.rglob("*.cpp")]:
        for name in types_defined_in(path.read_text("utf-8")):
            homes.setdefault(name, set()).add(str(path.relative_to(SOURCE)))
    assert "caravan::Engine" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
