// The files that a model consists of.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

// The real path of external data, or of an archive's entry, that the model in `model_file` calls `relative`. Throws if
// that leaves the model's folder, unless through a link to the folder that the model's own file links to.
std::string data_path(const std::string& model_file, const std::string& relative);

// The model's file and those that it names for its weights, whether or not they exist. No weight is read.
std::vector<std::string> model_files(const std::string& path);

}  // namespace lockstep
