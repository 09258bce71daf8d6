#!/usr/bin/env bash
# Makes an environment from conda-forge, unless it is there already: `conda-packages.sh NAME FOLDER`.
set -euo pipefail

common="cmake ninja ccache pkg-config fmt libhwy libzip libutf8proc nlohmann_json gtest gmock zlib pip"
case $1 in
  # The last builds of protobuf and RE2 that run with the libstdc++ of RHEL 8.
  portable) packages="$common gxx=12 sysroot_linux-64=2.28 libprotobuf=3.20.1=h6239696_0 re2=2022.04.01 python=3.11" ;;
  rhel8-libstdcxx) packages="--no-deps libstdcxx-ng=8.5" ;;
  # ONNX Runtime has no wheel for Python 3.15.
  newest) packages="$common clangxx libcxx-devel libprotobuf re2 python<3.15" ;;
  *) echo "there is no environment '$1'" >&2 && exit 2 ;;
esac
test ! -d "$2/conda-meta" || exit 0

for conda in micromamba mamba conda; do
  if command -v $conda >/dev/null; then
    exec $conda create --yes --prefix "$2" --override-channels --channel conda-forge $packages
  fi
done
echo "Taking packages from conda-forge needs micromamba, mamba or conda." >&2
exit 1
