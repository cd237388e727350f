#!/usr/bin/env bash
# Installs what is missing, builds build/caravan and runs it with the given arguments, or on a sample question.
set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd -P)
# shellcheck source=scripts/build.sh
source "$ROOT/scripts/build.sh"

install_packages build
is_configured || configure build
build caravan

if (($#)); then exec "$BUILD/caravan" "$@"; fi

model=HuggingFaceTB/SmolLM2-1.7B-Instruct
question="Why is the sky blue? Answer in three sentences."
say "\$ caravan run $model \"$question\""
"$BUILD/caravan" run "$model" "$question" </dev/null
say
say "To put caravan on your PATH:  export PATH=$(printf %q "$BUILD"):\"\$PATH\""
say "Then, to chat:                caravan run $model"
