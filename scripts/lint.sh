#!/usr/bin/env bash
# Usage, from the top of the checkout: scripts/lint.sh BUILD_FOLDER PYTHON_ENVIRONMENT JOBS
# Runs every linter, quickest first, and fails at the end if any did.
set -uo pipefail
shopt -s nullglob

build=$1 python=$2/bin/python jobs=$3
failed=()
clang_tidy=$(command -v clang-tidy-22 || echo clang-tidy)

run_clang_format() {
  find src include examples tests bench fuzz \( -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.comp' -o -name '*.glsl' \) -print0 |
    xargs -0 clang-format --dry-run --Werror
}

run_ruff() { "$python" -m ruff check . && "$python" -m ruff format --check .; }

run_mypy() { "$python" -m mypy bench/*.py fuzz/*.py packaging/*.py scripts/*.py python/caravan; }

run_clang_tidy() { "$python" scripts/clang_tidy.py "$build" "$jobs"; }

# The C programs are built by the tests, and so are in no compile_commands.json.
run_clang_tidy_for_c() { "$clang_tidy" --quiet examples/*.c tests/capi/*.c -- -Iinclude 2>&1 | sed '/ generated\.$/d'; }

# Only the files whose code differs on ARM, where scripts/test_arm.sh has built them.
run_clang_tidy_for_arm() {
  [[ ! -f $build/arm/compile_commands.json ]] ||
    "$python" scripts/clang_tidy.py "$build/arm" "$jobs" src/cpu/kernels/table.cpp src/cpu/isa.cpp src/base/cpu_features.cpp
}

for linter in clang_format ruff mypy clang_tidy clang_tidy_for_c clang_tidy_for_arm; do
  echo "${linter//_/-}" >&2
  "run_$linter" || failed+=("${linter//_/-}")
done
if ((${#failed[@]})); then
  echo "Lint failed: ${failed[*]}" >&2
  exit 1
fi
