#!/usr/bin/env bash
# Cross-compiles the CPU back end into build/arm, and runs its tests on emulated ARM processors.
set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/build.sh
source "$ROOT/scripts/build.sh"
BUILD=$BUILD/arm

if [[ $(uname -sm) != "Linux x86_64" ]]; then
  say "Skipped: emulating ARM needs Linux on x86-64. An ARM host runs its own kernels in the C++ tests."
  exit
fi
install_packages build test emulation
if ! { has aarch64-linux-gnu-g++ && has qemu-aarch64 && [[ -d /usr/src/googletest ]]; }; then
  say "Emulating ARM needs aarch64-linux-gnu-g++, qemu-aarch64 and googletest's sources in /usr/src/googletest."
  # Where apt should have brought them, their absence must not pass for success.
  if has apt-get; then exit 1; fi
  say "Skipped."
  exit
fi

is_configured || configure "build test emulation" --toolchain "$ROOT/cmake/aarch64-linux-gnu.cmake" \
  -DCARAVAN_EMULATED_ARM=ON -DCARAVAN_WERROR=ON
build all
ctest --test-dir "$BUILD" --parallel "$JOBS" --output-on-failure --no-tests=error
