# shellcheck shell=bash
# Sourced: installs the system packages of a group in the table below.

# Group, apt name, Homebrew name; "-" where the system already has it or there is none.
PACKAGES="
build g++                     -
build cmake                   cmake
build ninja-build             ninja
build pkg-config              pkgconf
build ca-certificates         -
build glslc                   shaderc
build libboost1.81-dev        boost
build libcli11-dev            cli11
build libcurl4-openssl-dev    -
build libedit-dev             libedit
build libfmt-dev              fmt
build libhwloc-dev            hwloc
build libpcre2-dev            pcre2
build libssl-dev              openssl@3
build libutf8proc-dev         utf8proc
build libvulkan-dev           vulkan-headers
build -                       vulkan-loader
build -                       molten-vk
build libzmq3-dev             zeromq
build nlohmann-json3-dev      nlohmann-json
test  libgtest-dev            googletest
test  libgmock-dev            -
test  librapidcheck-dev       rapidcheck
test  clang-format            clang-format
test  clang-tidy              llvm
test  python3-venv            python3
test  libopenmpi-dev          open-mpi
test  openmpi-bin             -
test  chromium                -
test  mesa-vulkan-drivers     -
test  vulkan-validationlayers vulkan-validationlayers
test  iproute2                -
test  nftables                -
test  tcpdump                 -
test  zsh                     zsh
test  fish                    fish
quick_lint clang-tidy-22 -
emulation qemu-user             -
emulation g++-aarch64-linux-gnu -
emulation googletest            -
packaging dpkg-dev              -
packaging file                  -
packaging python3-venv          -
cross     g++-aarch64-linux-gnu -
package_tests mmdebstrap -
package_tests qemu-user  -
package_tests clang      -
package_tests ccache     -
package_tests git        -
"

say() { printf '%s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }

# packages_of COLUMN GROUP...
packages_of() {
  awk -v column="$1" -v groups=" ${*:2} " 'NF && index(groups, " " $1 " ") && $column != "-" { print $column }' \
    <<<"$PACKAGES"
}

list_packages() {
  say "Caravan needs a C++20 compiler and these packages, or your system's equivalents:"
  say "  apt:      $(packages_of 2 "$@" | xargs)"
  say "  Homebrew: $(packages_of 3 "$@" | xargs) (and xcode-select --install)"
}

install_with_apt() {
  local installed package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
  # A name that another package provides counts: pkgconf stands in for pkg-config.
  installed=" $(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | grep '^installed' | tr ',\n' '  ') "
  for package in $(packages_of 2 "$@"); do
    # Every flavour of libcurl will do, and installing one removes the others.
    [[ $installed == *" ${package/libcurl4-openssl-dev/libcurl-dev} "* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if [[ $(id -u) == 0 ]]; then
    say "Installing with apt: ${missing[*]}"
  elif has sudo; then
    say "Installing with apt, through sudo, which may ask for your password: ${missing[*]}"
    as_root=(sudo "${as_root[@]}")
  else
    say "These packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}"
    return 1
  fi
  # One broken source fails the update, though the packages may still be there.
  "${as_root[@]}" apt-get update -q || true
  # A cross compiler conflicts with gcc-multilib, which is not ours to remove.
  "${as_root[@]}" apt-get install -q -y --no-install-recommends --no-remove -o DPkg::Lock::Timeout=120 "${missing[@]}"
}

install_with_brew() {
  local prefix package missing=()
  prefix=$(brew --prefix)
  # Homebrew leaves libedit and clang-tidy off the usual paths.
  export CMAKE_PREFIX_PATH="$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}"
  export PKG_CONFIG_PATH="$prefix/opt/libedit/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
  export PATH="$PATH:$prefix/opt/llvm/bin"
  for package in $(packages_of 3 "$@"); do
    [[ $package != molten-vk || $(uname) == Darwin ]] || continue
    [[ -e $prefix/opt/$package ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing with Homebrew: ${missing[*]}"
  brew install "${missing[@]}"
}

# Never fails: the libraries may have come from elsewhere, and configuring will tell.
install_packages() {
  local installer=true
  if has apt-get && has dpkg-query; then
    installer=install_with_apt
  elif has brew; then
    installer=install_with_brew
  fi
  "$installer" "$@" >&2 </dev/null || say "Not everything was installed; trying to build anyway."
}
