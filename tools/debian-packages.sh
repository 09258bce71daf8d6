#!/usr/bin/env bash
# Installs the Debian packages of the named groups that are missing: build, test, lint, fuzz.
set -euo pipefail

declare -A groups=(
  [build]="g++ cmake ninja-build ccache pkg-config git python3-dev python3-venv libfmt-dev libhwy-dev
           libprotobuf-dev protobuf-compiler nlohmann-json3-dev libzip-dev libre2-dev
           libutf8proc-dev libgtest-dev libgmock-dev"
  [test]="chromium chromium-driver"
  [lint]="clang-format"
  [fuzz]="clang libclang-rt-dev"
)

if ! command -v dpkg-query >/dev/null; then
  for group in "$@"; do echo "This is not Debian; make sure of the likes of:" ${groups[$group]} >&2; done
  exit 0
fi

missing=()
for group in "$@"; do
  for package in ${groups[$group]}; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
