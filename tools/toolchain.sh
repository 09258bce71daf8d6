#!/usr/bin/env bash
# Makes sure of a compiler and the libraries: Debian's, those that are there already, or else conda-forge's. In the last
# case build/toolchain leads to them, and the Makefile puts that on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

find_missing() {
  missing=()
  for program in c++ cmake ninja pkg-config protoc "${PYTHON:-python3}"; do
    command -v "$program" >/dev/null || missing+=("$program")
  done
  for library in fmt gmock gtest libhwy libutf8proc libzip nlohmann_json protobuf re2; do
    pkg-config --exists "$library" 2>/dev/null || missing+=("$library")
  done
  "${PYTHON:-python3}" -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
    2>/dev/null || missing+=("Python's headers and venv")
}

test ! -e build/toolchain || exit 0
if command -v dpkg-query >/dev/null; then
  tools/debian-packages.sh build || echo "Debian's packages could not be installed." >&2
fi
find_missing
((${#missing[@]})) || exit 0

printf -v names '%s, ' "${missing[@]}"
echo "The build needs these, which were not found: ${names%, }." >&2
if ! tools/conda-packages.sh portable "$PWD/build/envs/portable"; then
  echo "Install them, or micromamba, and try again. docs/building.md lists the versions." >&2
  exit 1
fi
ln -sfn envs/portable build/toolchain
