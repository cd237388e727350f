#!/usr/bin/env bash
# Usage: scripts/arm64_sysroot.sh FOLDER
# Unpacks Debian's arm64 builds of Caravan's libraries there, from this machine's apt sources. It needs no root, and
# leaves the machine's own packages and lists alone.
set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/packages.sh
source "$ROOT/scripts/packages.sh"

mkdir -p "${1:?name the folder to fill}"
sysroot=$(CDPATH='' cd -- "$1" && pwd -P)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/lists/partial" "$work/archives/partial" "$sysroot/DEBIAN"
touch "$work/status"
cat >"$work/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Dir::State "$work";
Dir::State::status "$work/status";
Dir::Cache "$work";
END
say "Downloading the arm64 libraries into $sysroot."
mapfile -t libraries < <(packages_of 2 build | grep -e '-dev$')
# One broken source fails the update, though the packages may still be there.
apt-get -c "$work/apt.conf" update -qq || true
apt-get -c "$work/apt.conf" install -qq --download-only --no-install-recommends "${libraries[@]}"

for package in "$work"/archives/*.deb; do
  # The cross compiler has its own, and a mix of two releases' headers does not compile.
  [[ ! ${package##*/} =~ ^(libc6|linux-libc|libgcc-[0-9]+|libstdc.*)-dev_ ]] || continue
  dpkg-deb --extract "$package" "$sysroot"
  dpkg-deb --control "$package" "$package.control"
done
# Absolute links would lead to this machine's own libraries.
find "$sysroot" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
  ln -sfnr "$sysroot$(readlink "$link")" "$link"
done
# From these, dpkg-shlibdeps tells which package and version a program needs.
cat "$work"/archives/*.control/symbols >"$sysroot/DEBIAN/symbols"
cat "$work"/archives/*.control/shlibs >"$sysroot/DEBIAN/shlibs"
