#!/usr/bin/env bash
# Usage: fuzz/run.sh [TARGET...]
# Builds the fuzzers in build-fuzz/, makes their seeds once, and runs those named, or all. See docs/fuzzing.md.
set -euo pipefail
cd "$(dirname "$0")/.."

build=${CARAVAN_FUZZ_BUILD:-build-fuzz}
python=${CARAVAN_TEST_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/caravan/test-venv}/bin/python
compiler=${CXX:-$(command -v clang++-22 || echo clang++)}
flags="-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
flags+=" -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations"

if [[ ! -x $python ]]; then
  echo "The seeds need the tests' Python environment. Run ./test.sh once to make it." >&2
  exit 1
fi
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCARAVAN_FUZZ=ON -DCARAVAN_MPI=OFF -DCMAKE_BUILD_TYPE=Fuzz \
  -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS="$flags"
cmake --build "$build" --target fuzz/all
if [[ ! -f $build/seeds/complete ]]; then
  PYTHONPATH=tests/acceptance "$python" fuzz/make_seeds.py "$build"
  touch "$build/seeds/complete"
fi
exec "$python" fuzz/campaign.py "$build" "$@"
