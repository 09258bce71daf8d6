#!/bin/sh
# Builds the fuzzer for MXNet's readers from the few sources that it needs, and runs it under ASan and UBSan.
#
#   tests/fuzz/mxnet_checkpoint.sh [SECONDS]
set -eu
cd "$(dirname "$0")/../.."
out=build/fuzz/mxnet
mkdir -p $out/corpus

flags="-std=c++20 -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -Isrc"
for source in tests/fuzz/mxnet_checkpoint.cc tests/fuzz/fmt_for_clang.cc src/convert/mxnet/*_file.cc \
  src/convert/mxnet/settings.cc \
  src/convert/attributes.cc src/model/archive.cc src/model/files.cc src/model/graph.cc src/core/*.cc; do
  $(command -v ccache) clang++ $flags -fsanitize=fuzzer-no-link -c "$source" -o "$out/$(basename "$source" .cc).o"
done
clang++ $flags -fsanitize=fuzzer $out/*.o -lzip -lfmt -lutf8proc -o $out/fuzzer

for file in tests/data/mxnet/*/model-* tests/data/mxnet/storage.params; do
  cp "$file" "$out/corpus/$(basename "$(dirname "$file")")-$(basename "$file")"
done
echo '{"nodes":[{"op":"null","name":"x","param":{},"inputs":[]},{"op":"BatchNorm","name":"y","param":{"a":"(1L,)"},
"inputs":[[0,0],[0,0],[0,0]]}],"heads":[[1,0]]}' >$out/corpus/old-symbol.json
exec $out/fuzzer -max_total_time="${1:-120}" -max_len=4096 -timeout=10 -artifact_prefix=$out/ $out/corpus
