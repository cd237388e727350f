#!/usr/bin/env bash
# Builds and runs caravan-gpu, which checks and times every GPU and prints a report. Takes --size 1b|tiny.
set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/build.sh
source "$ROOT/scripts/build.sh"

"$ROOT/run.sh" --version
build caravan-gpu
exec "$BUILD/caravan-gpu" "$@"
