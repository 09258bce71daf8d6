#!/bin/bash
# Builds the tests of src/simd for AArch64, and runs them under qemu-user.
#
# It needs Debian's g++-aarch64-linux-gnu and qemu-user, and the arm64 packages libhwy-dev, libfmt-dev, libgtest-dev and
# libgmock-dev, either installed or unpacked with `dpkg -x` into the folder that is given.
set -euo pipefail
root=$(realpath "${1:-/}")
cd "$(dirname "$0")/.."
libraries=$root/usr/lib/aarch64-linux-gnu
mkdir -p build/neon

objects=()
for source in src/core/*.cc src/simd/*.cc src/ops/ml/forest*.cc tests/cpp/simd/*.cc; do
  object=build/neon/${source//\//-}.o
  objects+=("$object")
  [[ $source == src/simd/* ]] && level=-O2 || level=-O1
  aarch64-linux-gnu-g++ -std=c++20 "$level" -Wno-psabi -ffunction-sections -ffp-contract=off -fno-math-errno -fno-trapping-math \
    -D'HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)' \
    -Isrc -Itests/cpp -idirafter "$root/usr/include" -c "$source" -o "$object"
done
aarch64-linux-gnu-g++ "${objects[@]}" -Wl,--gc-sections -L"$libraries" -lgmock -lgtest_main -lgtest -lhwy -lfmt -o build/neon/tests
qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries" build/neon/tests --gtest_brief=1
