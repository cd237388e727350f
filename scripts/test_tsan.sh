#!/usr/bin/env bash
# Usage, after "./test.sh quick": scripts/test_tsan.sh [--build|PYTHON_ENVIRONMENT]
# Runs the threaded suites under ThreadSanitizer and, given the environment, the most concurrent acceptance tests.
set -euo pipefail
shopt -s nullglob

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/build.sh
source "$ROOT/scripts/build.sh"

if [[ $(uname -sm) != "Linux x86_64" ]]; then
  say "Skipped: ThreadSanitizer is only run on Linux on x86-64."
  exit
fi
build tsan
[[ $* != --build ]] || exit 0

# Reports go to files, since tests kill their servers and workers and do not read all that those print.
logs=$BUILD/tsan/reports
rm -rf "$logs"
mkdir "$logs"
export TSAN_OPTIONS="log_path='$logs/report' suppressions='$ROOT/tests/tsan/suppressions.txt' atexit_sleep_ms=0"
# Older sanitizers cannot start where the kernel spreads mappings widely. Some containers forbid the remedy.
fixed_addresses=(setarch -R)
setarch -R true 2>/dev/null || fixed_addresses=(env)

"${fixed_addresses[@]}" "$BUILD/tsan/race" || true
if ! grep -rq "ThreadSanitizer: data race" "$logs"; then
  cat "$logs"/* >&2 </dev/null
  say "ThreadSanitizer does not work here: it missed the race in tests/tsan/race.cpp."
  exit 1
fi
rm "$logs"/*

status=0
"${fixed_addresses[@]}" ctest --test-dir "$BUILD" --build-config tsan --label-regex tsan --parallel "$JOBS" \
  --output-on-failure --no-tests=error || status=1
if (($#)); then
  load=$ROOT/tests/acceptance/test_server_load.py faults=$ROOT/tests/acceptance/test_cluster_faults.py
  CARAVAN_BINARY=$BUILD/tsan/caravan "${fixed_addresses[@]}" "$1/bin/python" -m pytest --durations=5 \
    "$load::test_four_requests_at_once_cause_one_load" \
    "$load::test_an_idle_model_is_unloaded_but_not_the_one_named_at_the_start" \
    "$load::test_work_stops_when_its_client_leaves" \
    "$load::test_a_cluster_serves_the_same_answers" \
    "$load::test_a_mixed_crowd_gets_the_answers_that_each_would_alone" \
    "$faults::test_fault[an_answer_survives-kill-tensor-0]" \
    "$faults::test_fault[an_answer_survives-stop-pipeline-0]" || status=1
fi
for report in "$logs"/*; do
  cat "$report" >&2
  status=1
done
exit $status
