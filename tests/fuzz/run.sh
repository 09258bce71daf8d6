#!/bin/sh
# Builds one libFuzzer target and runs it under ASan and UBSan. What it finds is left in build/fuzz/TARGET.
#
#   tests/fuzz/run.sh onnx_model|caffe2_net|mxnet_checkpoint [SECONDS [LIBFUZZER_FLAG...]]
#
# Clang compiles only the sources whose coverage should guide the target. The rest comes from the library that
# `make sanitize` builds, or from that in $LOCKSTEP_SANITIZED. $LOCKSTEP_FUZZ_GUIDED names other sources.
set -eu
cd "$(dirname "$0")/../.."
target=$1
seconds=${2:-120}
shift $(($# > 1 ? 2 : 1))
library=${LOCKSTEP_SANITIZED:-build/sanitize}
out=build/fuzz/$target
mkdir -p "$out/corpus"

case $target in
  onnx_model)
    guided="src/model/archive.cc src/model/graph.cc src/model/load.cc src/model/nesting.cc src/model/*_proto.cc
            src/engine/optimize.cc src/engine/plan.cc src/engine/fusion/*.cc src/ops/ml/forest*.cc src/ops/ml/trees.cc"
    test -e "$out/corpus/external" ||
      "${PYTHON:-.venv/bin/python}" tests/fuzz/onnx_seeds.py "${LOCKSTEP_TEST_CASES:-build/backend-cases}" "$out"
    export LOCKSTEP_FUZZ_FOLDER="$out/folder"
    ;;
  caffe2_net)
    guided="src/convert/caffe2/reader.cc src/convert/caffe2/writer.cc src/convert/caffe2/blobs.cc
            src/convert/attributes.cc src/convert/edits.cc"
    for net in tests/data/caffe2/*/*.pb; do
      seed=$out/corpus/$(basename "$(dirname "$net")")-$(basename "$net")
      cp "$net" "$seed"
      protoc -I src/convert/caffe2 --decode lockstep.caffe2_wire.Net lockstep_caffe2.proto <"$net" >"${seed}txt"
    done
    ;;
  mxnet_checkpoint)
    guided="src/convert/mxnet/*_file.cc src/convert/mxnet/settings.cc"
    for file in tests/data/mxnet/*/model-* tests/data/mxnet/storage.params; do
      cp "$file" "$out/corpus/$(basename "$(dirname "$file")")-$(basename "$file")"
    done
    echo '{"nodes":[{"op":"null","name":"x","param":{},"inputs":[]},{"op":"BatchNorm","name":"y","param":{"a":"(1L,)"},
"inputs":[[0,0],[0,0],[0,0]]}],"heads":[[1,0]]}' >"$out/corpus/old-symbol.json"
    ;;
  *)
    echo "there is no target '$target'" >&2
    exit 2
    ;;
esac

flags="-std=c++20 -O1 -g1 -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all -Isrc
       -isystem $library/generated -isystem $library/libonnx -DONNX_ML=1 -DONNX_NAMESPACE=onnx -DONNX_USE_LITE_PROTO=1
       ${CXXFLAGS:-}"
objects=
for source in "tests/fuzz/$target.cc" tests/fuzz/fmt_for_clang.cc ${LOCKSTEP_FUZZ_GUIDED:-$guided}; do
  object=$out/$(echo "$source" | tr / -).o
  $(command -v ccache) clang++ $flags -fsanitize=fuzzer-no-link -c "$source" -o "$object"
  objects="$objects $object"
done
layers=$(for layer in convert verify engine ops model simd core onnx; do echo "$library/liblockstep_$layer.a"; done)
# The libraries define again what clang has compiled, in objects that hold other files too, and the first definition
# counts. For --wrap, see src/core/limited_new.cc.
clang++ $flags -fsanitize=fuzzer $objects $layers -Wl,--allow-multiple-definition \
  -Wl,--wrap=_Znwm,--wrap=_Znam,-u,__wrap__Znwm -lprotobuf -lfmt $(pkg-config --libs libhwy libzip re2 libutf8proc) \
  -o "$out/fuzzer"

# Kernels give no coverage, so seeds that differ only in their operator must be kept by force.
# The system's protobuf is not instrumented, so it does not keep ASan told of how full its arrays are.
ASAN_OPTIONS=detect_container_overflow=0 exec "$out/fuzzer" -max_total_time="$seconds" -max_len=4096 -timeout=20 \
  -keep_seed=1 -artifact_prefix="$out/" "$@" "$out/corpus"
