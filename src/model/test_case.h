// Test cases, laid out as in ONNX's backend suite: model.onnx beside test_data_set_<n>/, each of which holds
// input_<i>.pb and output_<i>.pb.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/graph.h"

namespace lockstep {

// By name. The inputs may override initializers, and the outputs need not be there.
struct DataSet {
  using Values = std::map<std::string, Value, std::less<>>;
  Values inputs;
  Values outputs;
};

struct TestCase {
  Model model;
  std::vector<DataSet> data_sets;
};

// The paths of a case's data sets, in the order of their numbers. Empty if it has none, or is no folder.
std::vector<std::string> data_set_folders(const std::string& folder);

// The files go by the names that they hold, if those are the graph's, and otherwise by their numbers, which skip the
// inputs that have initializers. Errors name the file.
DataSet load_data_set(const std::string& folder, const Graph& graph);
TestCase load_test_case(const std::string& folder);

// Each creates the folder if need be, and leaves the old files whole if it fails. Values are written in their declared
// type. Saving replaces the model and all the data sets that were there.
void save_test_case(const TestCase& test_case, const std::string& folder);
// The same, but with the model's file given as it is to be written.
void save_test_case(const TestCase& test_case, const std::string& folder, std::string_view model_bytes);
// Replaces the model, and adds the data sets after those that are there.
void extend_test_case(const TestCase& test_case, const std::string& folder);

}  // namespace lockstep
