# What the scripts in this folder share. A script sources it first, and then works in the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  echo "$0: $*" >&2
  exit 1
}

# apt_install PACKAGE...: installs Debian packages, unless all of them are installed already.
apt_install() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

command -v uv >/dev/null || python3 -m pip install --quiet uv
command -v uv >/dev/null || uv() { python3 -m uv "$@"; }

# work_folder NAME: prints a folder that keeps a platform's Python and compiled kernels between runs.
# Delete it to start from nothing.
work_folder() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/lastream-ci/$1
  mkdir -p "$folder"
  echo "$folder"
}

# foreign_python FOLDER PLATFORM VERSION: puts conda-forge's Python for a platform, such as win-64, in a new folder.
foreign_python() {
  [ -d "$1" ] && return
  command -v micromamba >/dev/null || fail "install micromamba, which fetches Python for $2 from conda-forge"
  micromamba create --quiet --yes --prefix "$1" --platform "$2" --channel conda-forge "python=$3" || {
    rm -rf "$1"
    fail "micromamba could not install Python $3 for $2"
  }
}

# build_wheel FOLDER: builds the project's wheel as the only file in the folder, and prints its path.
build_wheel() {
  rm -rf "$1"
  uv build --quiet --wheel --out-dir "$1" >&2
  ls "$1"/*.whl
}

# copy_without_package FOLDER: copies the project there without lastream/, so that tests import the wheel.
copy_without_package() {
  rm -rf "$1"
  mkdir -p "$1"
  git ls-files -z --cached --others --exclude-standard -- ':!lastream' |
    tar --create --null --files-from - --ignore-failed-read | tar --extract --directory "$1"
}
