#!/usr/bin/env bash
# Installs what is missing, then builds, tests and lints. "./test.sh quick" only builds and runs the C++ tests,
# but for the Vulkan back end's. "./test.sh packages" makes the packages and tries them in clean systems.
# The Python environment is large, so it is kept between runs: in CARAVAN_TEST_VENV, or else in the user's cache.
set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd -P)
# shellcheck source=scripts/build.sh
source "$ROOT/scripts/build.sh"

if [[ $* != "" && $* != quick && $* != packages ]]; then
  say "Usage: ./test.sh [quick|packages]"
  exit 2
fi

VENV=${CARAVAN_TEST_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/caravan/test-venv}
[[ $VENV == /* ]] || VENV=$PWD/$VENV
LLAMA_CPP=${VENV%/}-llama.cpp
cd "$ROOT"

step() { say "== $* (at $((SECONDS / 60)) min $((SECONDS % 60)) s)"; }

prepare_python() {
  if ! "$VENV/bin/python" -m pip --version >/dev/null 2>&1; then
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      say "The tests need python3 to be version 3.11 or later."
      exit 1
    fi
    say "Installing torch, transformers and the other references into $VENV (about 6 GB, once)."
    python3 -m venv "$VENV"
  fi
  local install=("$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile)
  "${install[@]}" -r tests/requirements.txt
  "${install[@]}" --no-deps -r tests/requirements-no-deps.txt
}

# llama.cpp judges the GGUF files that Caravan writes.
prepare_llama_cpp() {
  [[ -z ${LLAMA_CPP_BIN:-} && ! -x $LLAMA_CPP/bin/llama-perplexity ]] && has micromamba || return 0
  say "Installing llama.cpp from conda-forge into $LLAMA_CPP (once)."
  micromamba create --yes --quiet --prefix "$LLAMA_CPP" --channel conda-forge 'llama.cpp=*=cpu*' >/dev/null || true
}

if [[ $* == packages ]]; then
  install_packages build test packaging cross package_tests
  VENV=${VENV%/}-packages
  [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check -r tests/packages/requirements.txt
  exec "$VENV/bin/python" -m pytest --verbose --durations=10 tests/packages
fi

step "Build"
install_packages build test
# This uses one core at most, and much of it is waiting.
if [[ -z $* ]]; then
  (prepare_python; prepare_llama_cpp) &
  installing=$!
fi
if ! { is_configured && cache_holds CARAVAN_TESTS:BOOL=ON && cache_holds CARAVAN_WERROR:BOOL=ON; }; then
  configure "build test" -DCARAVAN_TESTS=ON -DCARAVAN_WERROR=ON
fi
build all
./run.sh --version

step "C++ tests"
ctest=(ctest --test-dir "$BUILD" --parallel "$JOBS" --output-on-failure --no-tests=error)
if [[ $* == quick ]]; then exec "${ctest[@]}" --label-exclude gpu; fi
"${ctest[@]}"

# The acceptance tests leave a core idle much of the time. These jobs take only what they leave.
nice -n 19 scripts/test_tsan.sh --build >"$BUILD/tsan.log" 2>&1 &
instrumenting=$!
[[ $(uname -sm) != "Linux x86_64" ]] || install_packages emulation
! apt-cache show clang-tidy-22 >/dev/null 2>&1 || install_packages quick_lint
wait "$installing"
(
  status=0
  nice -n 19 scripts/test_arm.sh || status=1
  nice -n 19 scripts/lint.sh "$BUILD" "$VENV" "$JOBS" || status=1
  exit $status
) >"$BUILD/arm_and_lint.log" 2>&1 &
arm_and_lint=$!

step "Acceptance tests"
[[ ! -x $LLAMA_CPP/bin/llama-perplexity ]] || export LLAMA_CPP_BIN=${LLAMA_CPP_BIN:-$LLAMA_CPP/bin}
[[ -n ${LLAMA_CPP_BIN:-} ]] || say "Skipping llama.cpp's checks: name its folder in LLAMA_CPP_BIN, or install micromamba."
failed=""
CARAVAN_BINARY=$BUILD/caravan "$VENV/bin/python" -m pytest --durations=15 tests/acceptance || failed+=" acceptance"

step "ThreadSanitizer"
wait "$instrumenting" || cat "$BUILD/tsan.log"
scripts/test_tsan.sh "$VENV" || failed+=" ThreadSanitizer"

step "ARM kernels, emulated, and lint"
wait "$arm_and_lint" || failed+=" ARM-or-lint"
cat "$BUILD/arm_and_lint.log"
if [[ $failed ]]; then
  step "Failed:$failed"
  exit 1
fi
step "All passed"
