#!/usr/bin/env bash
# Builds and runs the C++ tests with conda-forge's newest clang and libraries. Remove build/envs/newest to update them.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/build/envs/newest
tools/conda-packages.sh newest "$prefix"
export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CC=clang CXX=clang++
python tools/requirements.py build | python -m pip install --quiet --no-compile -r /dev/stdin

cmake -S . -B build/newest -G Ninja -DCMAKE_BUILD_TYPE=Release -DLOCKSTEP_TESTS=ON -DPython_EXECUTABLE="$prefix/bin/python"
cmake --build build/newest --target lockstep_tests
build/newest/tests/cpp/lockstep_tests --gtest_brief=1

# conda-forge builds protobuf, RE2 and GoogleTest for Linux against libstdc++, and their functions take its strings. So
# a program for libc++ cannot link to them, and with libc++ the sources are only checked.
cd build/newest
ninja -t commands lockstep_tests | grep -e ' -c ' | while read -r command; do
  echo "libc++: ${command##* }"
  eval "$command -stdlib=libc++ -fsyntax-only -Wno-unused-command-line-argument"
done
