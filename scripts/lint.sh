#!/usr/bin/env bash
# Usage, from the top of the checkout: scripts/lint.sh BUILD_FOLDER PYTHON_ENVIRONMENT JOBS
# Runs every linter, quickest first, and fails at the end if any did.
set -uo pipefail
shopt -s nullglob

build=$1 python=$2/bin/python jobs=$3
failed=()
# This version skips the system headers, and takes under half the time.
clang_tidy=$(command -v clang-tidy-22 || echo clang-tidy)

run_clang_format() {
  find src include examples tests bench \( -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.comp' -o -name '*.glsl' \) -print0 |
    xargs -0 clang-format --dry-run --Werror
}

run_ruff() { "$python" -m ruff check . && "$python" -m ruff format --check .; }

run_mypy() { "$python" -m mypy bench/*.py packaging/*.py python/caravan; }

# tidy BUILD_FOLDER, with the files on standard input.
# The commands are written for GCC, which has warnings and optimisations that clang does not know. GCC itself checks for
# deprecated calls, and clang would report those inside GCC's library.
tidy() {
  xargs -0 -n 1 -P "$jobs" "$clang_tidy" -p "$1" --quiet --extra-arg=-Wno-unknown-warning-option \
    --extra-arg=-Wno-ignored-optimization-argument --extra-arg=-Wno-deprecated-declarations 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d; / Processing file /d'
}

# With commands of its own, since it cannot read GCC's precompiled headers.
run_clang_tidy() {
  mkdir -p "$build/tidy"
  sed -E 's/ -include [^ ]*cmake_pch\.hxx//' "$build/compile_commands.json" >"$build/tidy/compile_commands.json"
  "$python" -c 'import json, sys; print(*sorted({c["file"] for c in json.load(sys.stdin)}), sep="\0", end="")' \
    <"$build/compile_commands.json" | grep -zvE 'cmake_pch|/nothing\.cpp$' | tidy "$build/tidy"
}

# The C programs are built by the tests, and so are in no compile_commands.json.
run_clang_tidy_for_c() { "$clang_tidy" --quiet examples/*.c tests/capi/*.c -- -Iinclude 2>&1 | sed '/ generated\.$/d'; }

# Only the files whose code differs on ARM, where scripts/test_arm.sh has built them.
run_clang_tidy_for_arm() {
  [[ ! -f $build/arm/compile_commands.json ]] ||
    printf '%s\0' src/cpu/kernels/table.cpp src/cpu/isa.cpp src/base/cpu_features.cpp | tidy "$build/arm"
}

for linter in clang_format ruff mypy clang_tidy clang_tidy_for_c clang_tidy_for_arm; do
  echo "${linter//_/-}" >&2
  "run_$linter" || failed+=("${linter//_/-}")
done
if ((${#failed[@]})); then
  echo "Lint failed: ${failed[*]}" >&2
  exit 1
fi
