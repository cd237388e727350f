"""Usage: clang_tidy.py BUILD_FOLDER JOBS [FILE...]

Runs clang-tidy on everything that the build compiles, or on the named files. Most of its time goes to headers, so it
reads each target's files as one. They are pasted together, since some checks pass over what is only included.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[1] / ".clang-tidy"
# This version skips the system headers, and takes under half the time.
CLANG_TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
# The commands are written for GCC, which has warnings and optimisations that clang does not know. GCC itself checks for
# deprecated calls, and clang would report those inside GCC's library.
FOR_CLANG = ["-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument", "-Wno-deprecated-declarations"]
# After a change to the macros, an #include no longer counts as a duplicate.
BETWEEN_FILES = b"\n#undef CARAVAN_NEXT_FILE\n"


def sources_of(file: Path) -> list[Path]:
    if file.parent.name == "Unity":
        return [Path(name) for name in re.findall(r'#include "(.*)"', file.read_text())]
    return [] if re.match(r"cmake_pch|nothing\.cpp", file.name) else [file]


def units(build: Path, wanted: set[Path]) -> dict[tuple[str, str, str], list[Path]]:
    """The files of each target, folder to work in and command."""
    found: dict[tuple[str, str, str], list[Path]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command, output = entry["command"].rsplit(" -o ", 1)
        # Clang cannot read GCC's precompiled headers.
        command = re.sub(r' -include ("[^"]*cmake_pch\.hxx"|\S*cmake_pch\.hxx)', "", command)
        target = output.split(".dir/")[0].rsplit("/", 1)[-1]
        for source in sources_of(Path(entry["file"])):
            if not wanted or source.resolve() in wanted:
                found.setdefault((target, entry["directory"], command), []).append(source)
    return found


def complaints(file: Path, folder: Path, directory: str, arguments: list[str]) -> str:
    entry = {"directory": directory, "file": str(file), "arguments": [*arguments, "-c", str(file)]}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    command = [CLANG_TIDY, "--quiet", f"--config-file={CONFIG}", "-p", str(folder), str(file)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return f"{done.stdout}{done.stderr}clang-tidy failed on {file}\n" if done.returncode else ""


def passes(joined: Path, directory: str, command: str, sources: list[Path]) -> bool:
    arguments = [*shlex.split(command), *FOR_CLANG]
    if len(sources) > 1:
        joined.write_bytes(BETWEEN_FILES.join(source.read_bytes() for source in sources))
        beside = [f"-iquote{folder}" for folder in {source.parent for source in sources}]
        together = complaints(joined, joined.parent, directory, arguments + beside)
        if not together:
            return True
        print(f"Checking file by file, after {together.splitlines()[0]}", flush=True)
    # This gives the true places, and leaves out what only the pasting caused.
    report = "".join(complaints(source, joined.parent, directory, arguments) for source in sources)
    print(report, end="", flush=True)
    return not report


def main() -> None:
    build, jobs, wanted = Path(sys.argv[1]).resolve(), int(sys.argv[2]), {Path(name).resolve() for name in sys.argv[3:]}
    found = units(build, wanted)
    if missing := wanted - {source.resolve() for sources in found.values() for source in sources}:
        sys.exit(f"{build} does not compile {min(missing)}")
    shutil.rmtree(build / "tidy", ignore_errors=True)
    with ThreadPoolExecutor(jobs) as pool:
        checks = []
        for number, ((target, directory, command), sources) in enumerate(found.items()):
            folder = build / "tidy" / str(number)
            folder.mkdir(parents=True)
            checks.append(pool.submit(passes, folder / f"{target}.cpp", directory, command, sorted(sources)))
    sys.exit(0 if checks and all([outcome.result() for outcome in checks]) else 1)


if __name__ == "__main__":
    main()
