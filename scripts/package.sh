#!/usr/bin/env bash
# Makes packages in dist/, on Debian. CMAKE_ARGS adds options to every build.
set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/build.sh
source "$ROOT/scripts/build.sh"
DIST=$ROOT/dist
read -r -a options <<<"${CMAKE_ARGS:-}"

# The source package, and a wheel that is built from it and then given its libraries.
make_wheel() {
  install_packages build packaging
  local tools=$ROOT/build-wheel-tools
  [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check -r "$ROOT/packaging/requirements.txt"

  # Whoever uses MPI needs the module built against their own.
  CMAKE_ARGS="${options[*]} -DCARAVAN_MPI=OFF" CMAKE_BUILD_PARALLEL_LEVEL=$JOBS SKBUILD_BUILD_DIR=build \
    "$tools/bin/python" -m build --outdir "$work" "$ROOT" >&2
  PATH=$tools/bin:$PATH "$tools/bin/python" "$ROOT/packaging/repair_wheel.py" "$work"/*.whl "$DIST"
  deliver "$work"/*.tar.gz
}

deliver() {
  mv "$1" "$DIST"
  echo "$DIST/${1##*/}"
}

# libraries_of ARCHITECTURE FILE...: the packages, and their versions, that hold what the files link to.
libraries_of() (
  # The tool expects to be in a source package.
  mkdir -p "$work/debian"
  touch "$work/debian/control"
  cd "$work"
  DEB_HOST_ARCH=$1 dpkg-shlibdeps -O --warnings=0 "${search[@]}" "${@:2}" | sed -n 's/^shlibs:Depends=//p'
)

make_deb() {
  local architecture=$1 cross=() search=() depends suggests="libvulkan1, mesa-vulkan-drivers | vulkan-icd"
  BUILD=$ROOT/build-$architecture
  install_packages build packaging
  if [[ $architecture != "$(dpkg --print-architecture)" ]]; then
    install_packages cross
    local sysroot=$ROOT/build-arm64-sysroot
    [[ -s $sysroot/DEBIAN/shlibs ]] || "$ROOT/scripts/arm64_sysroot.sh" "$sysroot"
    cross=(--toolchain "$ROOT/cmake/aarch64-linux-gnu.cmake" -DCMAKE_SYSROOT="$sysroot" -DCMAKE_SKIP_RPATH=ON)
    search=(-S"$sysroot")
  fi
  local multiarch
  multiarch=$(dpkg-architecture --host-arch "$architecture" --query DEB_HOST_MULTIARCH 2>/dev/null)
  configure "build packaging" -DCMAKE_INSTALL_PREFIX=/usr -DCARAVAN_ZSH_COMPLETIONS=vendor-completions \
    -DCMAKE_INSTALL_LIBDIR:PATH="lib/$multiarch" "${cross[@]}" "${options[@]}"
  build all

  depends=$(libraries_of "$architecture" "$BUILD/caravan" "$BUILD/libcaravan.so.1")
  # The program runs without MPI, as it does without Vulkan.
  if [[ -f $BUILD/caravan-mpi.so ]]; then
    suggests+=$(libraries_of "$architecture" "$BUILD/caravan-mpi.so" | grep -o '\b[a-z]*mpi[^,]*' | sed 's/^/, /')
  fi
  rm -rf "$BUILD/deb"
  (
    umask 022
    export BUILD ARCHITECTURE=$architecture DEPENDS="$depends, ca-certificates" SUGGESTS=$suggests
    cpack --config "$ROOT/packaging/deb.cmake" >&2
  )
  deliver "$BUILD"/deb/*.deb
}

if [[ $* != wheel && $* != deb && $* != deb-arm64 ]]; then
  say "Usage: scripts/package.sh wheel|deb|deb-arm64"
  exit 2
fi
if ! has dpkg; then
  say "Packages are made on Debian. Elsewhere, use 'pip install .' or 'cmake --install'."
  exit 1
fi

mkdir -p "$DIST"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case $1 in
  wheel) make_wheel ;;
  deb) make_deb "$(dpkg --print-architecture)" ;;
  deb-arm64) make_deb arm64 ;;
esac
