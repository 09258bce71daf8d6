// What the tests of the converters share.
#pragma once

#include <string>
#include <vector>

#include "convert/formats.h"
#include "engine/evaluator.h"

namespace lockstep::testing {

// The path of a file under tests/data.
std::string data_path(const std::string& relative);
std::string contents_of(const std::string& path);
// The arrays of an .npz file, by name.
Feeds load_arrays(const std::string& path);

// Imports files, or a folder, for inputs of the types and shapes of the feeds.
Model import_for(const Feeds& feeds, const conversion::Names& paths, conversion::ImportOptions options = {});
// Writes a model in a format under `folder`, and gives the paths.
conversion::Names export_to(const std::string& format, const Model& model, const std::string& folder);

}  // namespace lockstep::testing
