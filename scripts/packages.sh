# shellcheck shell=bash
# Sourced by the scripts that need system packages.

# Installs those of the named Debian or Ubuntu packages that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
    echo "This system has no apt, so make sure that it has the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  # One unreachable source fails the update, though the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq >&2 || true
  # The other two variables keep a package from starting its service.
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 RUNLEVEL=1 \
    apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=600 "${missing[@]}" >&2
}

build_packages=(g++ cmake ninja-build libfmt-dev libcli11-dev nlohmann-json3-dev libtomlplusplus-dev
  libpugixml-dev libsodium-dev libssl-dev libibverbs-dev libgtest-dev libgmock-dev
  python3-dev python3-pip)

# Debian's nanobind is missing or too old. Without it, CMake leaves the Python package out.
install_nanobind() {
  [[ -d build-nanobind/nanobind ]] ||
    python3 -m pip install --quiet --disable-pip-version-check --retries 1 \
      --target build-nanobind nanobind==3.1.0 >&2 || true
}

install_build_packages() {
  install_packages "${build_packages[@]}"
  install_nanobind
}

# Tests make hosts with iproute2, are partly in Python, and build against an installed tree.
# shellcheck disable=SC2034
test_packages=("${build_packages[@]}" iproute2 libhwloc15 relacy-dev python3 python3-numpy pkg-config dpkg-dev file git)
