"""The sources suit Clang as they do GCC, and macOS's headers as they do Linux's."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from manual import JOBS, ROOT, blocks, build, run

# Of /usr/include, only these libraries' headers may be seen: the rest is Linux.
LIBRARIES = "CLI boost curl editline fmt histedit.h hwloc* nlohmann openssl pcre2.h utf8proc.h vk_video vulkan zmq.h"
MACH_O = bytes.fromhex("cffaedfe0c000001")  # 64 bits, ARM


def test_clang_builds_a_program_that_answers(checkout, smollm, tmp_path):
    (script,) = blocks("Other compilers and systems")
    # Only the kernels are then optimised, which halves the time.
    log = build(script, checkout, CMAKE_BUILD_TYPE="None")
    assert "identification is Clang" in log
    assert "warning:" not in log
    (question,) = blocks("Installing")
    assert "Paris" in build(f"PATH=$PWD/build-clang:$PATH\n{question}", checkout, CARAVAN_HOME=str(tmp_path))


def macos_options(command):
    """A command of the build for ARM Linux, in zig's words."""
    words = shlex.split(command)
    options = [word for word in words if word.startswith(("-D", "-I", "-std", "-W", "-ffp"))]
    options += [f"-isystem{words[at + 1]}" for at, word in enumerate(words) if word == "-isystem"]
    processor = "apple_m2" if "+i8mm" in command else "apple_m1"
    return [*options, f"-mcpu={processor}", "-O2" if "-DCARAVAN_KERNELS" in command else "-O0"]


def test_every_source_file_compiles_for_macos_on_arm():
    # Kept between runs, for zig's cache.
    folder = ROOT / "build-macos"
    arm = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64")
    run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON", *arm)
    targets = [line.split(":")[0] for line in run("ninja", "-C", folder, "-t", "targets", "all").splitlines()]
    generated = [name for name in targets if name.startswith("src/") and name.endswith((".inc", "web_files.cpp"))]
    # Ninja itself would first build the libraries that these files' own depend on.
    run("sh", "-ec", run("ninja", "-t", "commands", "-s", *generated, cwd=folder))
    headers = []
    for index, system in enumerate([Path("/usr/include"), *Path("/usr/include").glob("x86_64-linux-gnu")]):
        view = folder / f"include{index}"
        view.mkdir(exist_ok=True)
        headers.append(f"-isystem{view}")
        for path in (path for pattern in LIBRARIES.split() for path in system.glob(pattern)):
            if not (view / path.name).exists():
                (view / path.name).symlink_to(path)

    def complaint(entry):
        output = folder / f"object{entries.index(entry)}.o"
        zig = [sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos", "-g0", "-fno-sanitize=undefined"]
        command = [*zig, *macos_options(entry["command"]), *headers, "-c", entry["file"], "-o", output]
        cache = {"ZIG_GLOBAL_CACHE_DIR": str(folder / "cache"), "ZIG_LOCAL_CACHE_DIR": str(folder / "cache")}
        done = subprocess.run(command, capture_output=True, text=True, env=cache, check=False)
        return "" if done.returncode == 0 and output.read_bytes().startswith(MACH_O) else done.stderr or entry["file"]

    entries = json.loads((folder / "compile_commands.json").read_text())
    compiled = {entry["file"] for entry in entries}
    unities = "".join(Path(name).read_text() for name in compiled if "/Unity/" in name)
    assert [path for path in map(str, ROOT.glob("src/**/*.cpp")) if path not in compiled and path not in unities] == []
    entries = [entry for entry in entries if not entry["file"].startswith(str(ROOT / "bench"))]
    with ThreadPoolExecutor(JOBS) as pool:
        complaints = "".join(pool.map(complaint, entries))
    assert not complaints, complaints
