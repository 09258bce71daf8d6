// What a format other than ONNX has to supply. formats.cc lists them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "convert/builder.h"

namespace lockstep::conversion {

// Builds a model that has been read, given what the user has said of its inputs: an element type may be Undefined, a
// shape absent and a size unknown. It is called several times, to learn whether the batch can be dynamic, so it has to
// throw wherever shapes do not fit, and should share its weights rather than copy them.
using Importer = std::function<void(Builder&, const std::vector<ValueInfo>& inputs)>;

struct Format {
  std::string_view name;  // As --to spells it.
  // Whether the bytes are one of this format's files. A truncated one still is, so that the reader can say so.
  bool (*recognizes)(std::string_view bytes);
  // The file that by custom lies beside this one and completes it, or nothing. It need not exist.
  std::string (*companion)(const std::string& path);
  // Reads the files, which come in any order. Errors name the file.
  Importer (*open)(const Names& paths);
  // The files that --output stands for.
  Names (*output_paths)(const std::string& output);
  // Writes to such a list of paths, all or none.
  void (*save)(const Model& model, const Names& paths);
  // How its files' names usually end. That is all there is to tell a Git LFS pointer by.
  std::vector<std::string_view> suffixes;
};

// Throws the error for an input whose type and shape nobody has given.
[[noreturn]] void need_value_info(const std::string& input);

}  // namespace lockstep::conversion
