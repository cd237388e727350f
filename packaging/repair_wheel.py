"""Usage: repair_wheel.py WHEEL FOLDER. Writes there a manylinux wheel, with Debian's libraries and their licences."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Compiled in from their headers, so that no bundled file shows them.
HEADERS = ["libboost1.81-dev", "libcli11-dev", "libvulkan-dev", "nlohmann-json3-dev"]
PREFACE = """\
Caravan is under the MIT licence. This wheel also holds these Debian packages' libraries (in caravan_llm.libs, where
they may be replaced) or code from their headers. Each one's licence is in this folder, and
`apt-get source SOURCE=VERSION` fetches its source. They are unchanged, but for their names and search paths.

"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def forget_plugins(hwloc: Path) -> None:
    """Empties its search path: the plug-ins there belong to the system's hwloc, and Caravan needs none."""
    patched, count = re.subn(rb"/(usr/lib/[\w-]+/hwloc\0)", b"\0\\1", hwloc.read_bytes())
    if count != 1:
        sys.exit(f"{hwloc.name} names {count} folders of plug-ins, where one was expected")
    hwloc.write_bytes(patched)


def package_of(bundled: Path) -> str:
    original = re.sub(r"-[0-9a-f]{8}(?=\.)", "", bundled.name)
    owners = {line.split(": ")[0] for line in output_of("dpkg-query", "--search", f"*/{original}").splitlines()}
    native = output_of("dpkg", "--print-architecture").strip()
    (owner,) = {name for name in owners if name.endswith(f":{native}") or ":" not in name}
    return owner


def add_licences(libraries: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    rows = []
    for package in sorted({*HEADERS, *map(package_of, libraries)}):
        name = package.split(":")[0]
        text = Path("/usr/share/doc", name, "copyright").read_bytes()
        (folder / f"{name}.txt").write_bytes(text)
        # Debian's notices point to these in place of quoting them.
        for common in Path("/usr/share/common-licenses").iterdir():
            if f"common-licenses/{common.name}".encode() in text:
                shutil.copyfile(common, folder / common.name)
        rows.append(output_of("dpkg-query", "-W", "-f", "${Package}: ${source:Package}=${source:Version}\n", package))
    (folder / "README").write_text(PREFACE + "".join(rows))


def main(wheel: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        output_of(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", work / "repaired", wheel)
        output_of(sys.executable, "-m", "wheel", "unpack", "--dest", work / "tree", only(work, "repaired/*.whl"))
        tree = only(work, "tree/*")
        forget_plugins(only(tree, "*.libs/libhwloc-*"))
        add_licences(list(tree.glob("*.libs/*")), only(tree, "*.dist-info") / "licenses" / "bundled")
        output_of(sys.executable, "-m", "wheel", "pack", "--dest-dir", work, tree)
        packed = only(work, "*.whl")
        print(shutil.move(packed, destination / packed.name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
