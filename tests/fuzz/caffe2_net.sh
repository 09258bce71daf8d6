#!/bin/sh
# Builds the fuzzer for Caffe2's reader from the few sources that it needs, and runs it under ASan and UBSan.
#
#   tests/fuzz/caffe2_net.sh [SECONDS]
set -eu
cd "$(dirname "$0")/../.."
out=build/fuzz/caffe2
mkdir -p $out/corpus

protoc -I src/convert/caffe2 --cpp_out $out lockstep_caffe2.proto
flags="-std=c++20 -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -Isrc -I$out"
objects=
for source in tests/fuzz/caffe2_net.cc tests/fuzz/fmt_for_clang.cc $out/lockstep_caffe2.pb.cc \
  src/convert/caffe2/reader.cc src/convert/caffe2/writer.cc src/convert/caffe2/blobs.cc \
  src/convert/attributes.cc src/convert/edits.cc src/model/graph.cc src/model/wire.cc src/core/*.cc; do
  object=$out/$(basename "$source" .cc).o
  $(command -v ccache) clang++ $flags -fsanitize=fuzzer-no-link -c "$source" -o "$object"
  objects="$objects $object"
done
clang++ $flags -fsanitize=fuzzer $objects -lprotobuf -lfmt -lutf8proc -lpthreadpool -o $out/fuzzer

for net in tests/data/caffe2/*/*.pb; do
  seed=$out/corpus/$(basename "$(dirname "$net")")-$(basename "$net")
  cp "$net" "$seed"
  protoc -I src/convert/caffe2 --decode lockstep.caffe2_wire.Net lockstep_caffe2.proto <"$net" >"${seed}txt"
done
# The system's protobuf is not instrumented, so it does not keep ASan told of how full its arrays are.
ASAN_OPTIONS=detect_container_overflow=0 exec $out/fuzzer -max_total_time="${1:-120}" -max_len=4096 -timeout=5 \
  -artifact_prefix=$out/ $out/corpus
