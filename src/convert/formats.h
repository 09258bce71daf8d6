// Models in other formats, to ONNX and back.
#pragma once

#include <string>
#include <vector>

#include "convert/format.h"

namespace lockstep::conversion {

inline constexpr int kDefaultOpset = 17;

struct ImportOptions {
  int opset = kDefaultOpset;
  // Whatever is known of the inputs. A name here is an input even if the source gives it a value.
  std::vector<ValueInfo> inputs;
  // Makes the first axis of the inputs dynamic, if the model works at another size too.
  bool dynamic_batch = true;
  // Lists the initializers as inputs too, after the data.
  bool list_initializers = false;
  // Replaces the source's name for the graph.
  std::string name;
};

struct Sources {
  const Format* format = nullptr;  // Null for ONNX.
  Names paths;
};

const std::vector<Format>& formats();
// Throws on a name that is not in the table.
const Format& format_named(std::string_view name);

// Tells the format from the contents. A folder stands for the model in it, and a lone file brings its companion.
// Anything that no format recognises is taken for ONNX, whose loader says what else it may be.
Sources identify(const Names& paths);

// The result passes the full checker.
Model import_model(const Sources& sources, const ImportOptions& options = {});

}  // namespace lockstep::conversion
