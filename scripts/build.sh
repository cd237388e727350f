# shellcheck shell=bash
# Sourced, with ROOT set: configures and builds in $ROOT/build. Standard input and output are left to the program.

# shellcheck source=scripts/packages.sh
source "$ROOT/scripts/packages.sh"

BUILD=$ROOT/build
JOBS=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
# A container may see many more cores than it has memory for.
JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$((JOBS < 16 ? JOBS : 16))}

cache_holds() { grep -qsxF -- "$1" "$BUILD/CMakeCache.txt"; }

is_configured() {
  [[ -f $BUILD/build.ninja || -f $BUILD/Makefile ]] && cache_holds "CMAKE_HOME_DIRECTORY:INTERNAL=$ROOT"
}

# configure "GROUPS" [CMAKE_OPTION...]
configure() {
  local groups=$1
  shift
  if ! is_configured; then
    # What a failed attempt or a moved checkout left would stop this one.
    rm -rf "$BUILD/CMakeCache.txt" "$BUILD/CMakeFiles" "$BUILD/build.ninja" "$BUILD/Makefile"
    if has ninja; then set -- -G Ninja "$@"; fi
    say "Building Caravan in $BUILD. The first build takes a few minutes."
  fi
  if ! cmake -S "$ROOT" -B "$BUILD" --log-level=WARNING "$@" >&2 </dev/null; then
    list_packages "$groups"
    exit 1
  fi
}

# Prints nothing when the target is up to date.
build() {
  cmake --build "$BUILD" --parallel "$JOBS" --target "$1" </dev/null 2>&1 |
    while IFS= read -r line; do
      case $line in
        *"Re-checking globbed directories"* | "ninja: no work to do." | *"] Built target "*) ;;
        *) say "$line" ;;
      esac
    done
}
