"""Usage: make_seeds.py BUILD_FOLDER [TARGET...], with tests/acceptance on the module path.

Writes each target's seeds, and a dictionary of the strings in the sources that it tests.
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import text_seeds
from text_seeds import ROOT, string_literals

SOURCES = {
    "gguf": "model/from_gguf.cpp model/encoders.cpp model/family.cpp model/arranged.cpp model/pooling.cpp text/*gguf*",
    "safetensors": "model/*.cpp formats/safetensors.cpp formats/mxfp4.cpp formats/folder_weights.cpp",
    "pytorch": "formats/pickle.cpp formats/pytorch.cpp formats/zip.cpp model/meta_*.cpp",
    "tokenizer": "text/tok*.cpp text/tiktoken.cpp text/pattern.cpp text/spelling.cpp text/chat_template_source.cpp",
    "jinja": "text/jinja/*.cpp text/chat_template*.cpp",
    "constraint": "text/grammar/*.cpp",
    "api": "chat/*.* chat/dialects/*.cpp",
    "cluster": "",
}
EDGES = [0, 1, 2**15, 2**20, 2**30, 2**31 - 1, 2**31, 2**32 - 1, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
IS_BINARY = {"gguf", "pytorch", "cluster"}


def dictionary(target: str) -> str:
    files = [file for pattern in SOURCES[target].split() for file in (ROOT / "src").glob(pattern)]
    texts = {text for file in files for text in string_literals(file) if 1 < len(text) < 48 and text.count(" ") < 2}
    keys = {f'"{text}":1,' for text in texts if re.fullmatch(r"[\w$]+", text) and target not in {*IS_BINARY, "jinja"}}
    if target == "jinja":
        keys = {form.format(text) for text in texts if text.isidentifier() for form in ("|{}", ".{}(", " is {}")}
    words = {text.encode() for text in texts | keys | {"\n@@", *map(str, EDGES), "1e308", "-1"}}
    if target in IS_BINARY:
        words |= {edge.to_bytes(size, "little") for edge in EDGES for size in (4, 8) if edge < 256**size}
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words))


def seeds_of(target: str) -> Iterable[bytes]:
    if hasattr(text_seeds, target):
        return [text.encode() for text in getattr(text_seeds, target)()]
    import file_seeds  # only now, since it takes long

    return list(getattr(file_seeds, f"{target}_files")())


def main(build: Path, targets: Iterable[str]) -> None:
    for target in targets:
        folder = build / "seeds" / target
        folder.mkdir(parents=True, exist_ok=True)
        folder.with_suffix(".dict").write_text(dictionary(target))
        if target == "cluster":
            subprocess.run([build / "fuzz" / "cluster_seeds", folder], check=True)
            continue
        for number, seed in enumerate(seeds_of(target)):
            (folder / str(number)).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or SOURCES)
