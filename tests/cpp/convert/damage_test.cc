// Damaged Caffe2 and MXNet files are refused with an error, and never read out of bounds.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "convert/conversions.h"
#include "convert/mxnet/checkpoint.h"
#include "core/limits.h"
#include "core/random.h"
#include "model/files.h"
#include "op_case.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A recorded model, one file of which is replaced.
class Damaged {
 public:
  // `file` is under tests/data.
  explicit Damaged(const std::string& file) : whole_(contents_of(data_path(file))) {
    const fs::path source = data_path(file);
    feeds_ = load_arrays(source.parent_path() / "inputs.npz");
    path_ = folder_.path() / source.filename();
    paths_ = conversion::identify({source.parent_path()}).paths;
    std::replace(paths_.begin(), paths_.end(), source.string(), path_);
  }

  const std::string& whole() const { return whole_; }
  const std::string& path() const { return path_; }

  Model import(std::string_view bytes) const {
    fs::remove(path_);  // Some file systems flush a file that is overwritten, which is slow.
    std::ofstream(path_, std::ios::binary) << bytes;
    return import_for(feeds_, paths_);
  }

 private:
  TemporaryFolder folder_;
  std::string whole_, path_;
  Feeds feeds_;
  conversion::Names paths_;
};

TEST(DamagedFiles, AreRefusedWhereverTheyAreCut) {
  for (const char* file : {"caffe2/fc-axis/init_net.pb", "caffe2/spatial-bn/init_net.pb",
                           "mxnet/lookups/model-0000.params", "mxnet/lookups/model-symbol.json"}) {
    const Damaged model(file);
    EXPECT_FALSE(model.import(model.whole()).graph.nodes.empty());
    // What follows the last weight of a net, and the last brace of a symbol, is not needed.
    for (size_t size = 0; size < model.whole().size() * 3 / 4; ++size)
      EXPECT_THROW(model.import(model.whole().substr(0, size)), Error) << file << " cut to " << size << " bytes";
  }
}

TEST(DamagedFiles, AreNamedWithTheCause) {
  struct Row {
    const char* file;
    std::string from, to;  // With nothing to look for, the whole file is replaced.
    const char* cause;
  };
  const char* net = "caffe2/fc-axis/predict_net.pb";
  const char* symbol = "mxnet/lookups/model-symbol.json";
  const char* parameters = "mxnet/lookups/model-0000.params";
  const std::string magic = "\xC9\xFA\x93\xF9", zero(4, '\0');  // An array starts with these, and then its rank.
  const Row rows[] = {
      {net, "", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {net, "", "<html>Not found</html>", "not a Caffe2 net"},
      {net, "", R"(name: "n" op { type: "Relu" input: "X")", "truncated"},
      {net, "", R"(name: "n" op { type: "Relu" input: "" output: "Y" })", "a blob has no name"},
      {net, "", R"(name: "n" op { type: "Elu" arg { name: "alpha" f: 1 i: 1 } })", "'alpha' has two values"},
      {net, "", R"(name: "n" op { type: "Elu" arg { name: "a" f: 1 } arg { name: "a" f: 2 } })", "'a' is given twice"},
      {net, "axis", "ax\xFFs", "is not text"},
      {net, "FC", "FQ", "FQ: 1 node"},
      {symbol, "", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {symbol, "\"heads\"", "\"tails\"", "\"heads\" is missing"},
      {symbol, "", R"({"nodes": [], "heads": []})", "no outputs"},
      {symbol, "", R"({"nodes": [], "heads": [[3, 0]]})", "names node 3, but only 0 precede it"},
      {symbol, "", R"({"nodes": [{"op": "relu", "name": "r", "inputs": [[0, 0]]}], "heads": [[0, 0]]})",
       "names node 0"},
      {symbol, "", R"({"nodes": [{"op": 1, "name": "r", "inputs": []}], "heads": [[0, 0]]})", "\"op\" is number"},
      {symbol, "", R"({"nodes": [{"op": "null", "name": "long enough to be on the heap"}]})", "\"inputs\" is missing"},
      {parameters, magic + zero, magic + "\x07" + zero.substr(1), "no storage type 7"},
      {parameters, magic + zero + "\x02", magic + zero + "\x7F", "the rank 127"},
  };
  for (const Row& row : rows) {
    const Damaged model(row.file);
    std::string bytes = model.whole();
    bytes = row.from.empty() ? row.to : bytes.replace(bytes.find(row.from), row.from.size(), row.to);
    EXPECT_THAT([&] { model.import(bytes); },
                ThrowsMessage<Error>(AllOf(HasSubstr(model.path()), HasSubstr(row.cause))));
  }
}

// Changes one byte at a time, at seeded places. What is left may well be a model. If it is not, `read` must throw an
// Error or pass a limit: any other exception fails the test.
void expect_no_other_failure(const std::string& whole, FunctionRef<void(const std::string&)> read) {
  constexpr int kChanges = 100;
  Random random(0, whole.size());
  int refused = 0;
  for (int i = 0; i < kChanges; ++i) {
    std::string bytes = whole;
    const size_t at = random.below(bytes.size());
    // A digit stays one, so that a symbol is still JSON and its settings reach the mappings.
    const bool digit = bytes[at] >= '0' && bytes[at] <= '9';
    bytes[at] = static_cast<char>(digit ? '0' + random.below(10) : bytes[at] ^ (1 << random.below(8)));
    try {
      read(bytes);
    } catch (const Error&) {
      ++refused;
    } catch (const LimitError&) {
      ++refused;
    } catch (const std::exception& e) {
      ADD_FAILURE() << "with byte " << at << " changed: " << e.what();
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(DamagedFiles, GiveAModelOrAnErrorWithAnyByteChanged) {
  for (const char* file :
       {"caffe2/conv-kernels-pads-strides/predict_net.pb", "caffe2/init-typed-fills/init_net.pb",
        "caffe2/onnx-while/predict_net.pb", "caffe2/slice-negative-ends/predict_net.pb", "caffe2/split/predict_net.pb",
        "caffe2/roi-align/predict_net.pb", "mxnet/lookups/model-0000.params", "mxnet/convolutions/model-symbol.json",
        "mxnet/recurrent/model-symbol.json", "mxnet/shapes/model-symbol.json"}) {
    SCOPED_TRACE(file);
    const Damaged model(file);
    expect_no_other_failure(model.whole(), [&](const std::string& bytes) { model.import(bytes); });
  }
}

TEST(SparseParameters, BecomeDenseOrAreRefused) {
  const std::string whole = contents_of(data_path("mxnet/storage.params"));
  const conversion::mxnet::Parameters parameters = conversion::mxnet::read_parameters(whole);
  ASSERT_EQ(parameters.size(), 3);  // One matrix: dense, row-sparse and CSR.
  for (const auto& [name, tensor] : parameters)
    EXPECT_TRUE(identical(tensor, value_of("float32[3,3] 0 1.5 0 0 0 0 -2 0 3").tensor())) << name;
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW(conversion::mxnet::read_parameters(whole.substr(0, size)), Error) << "cut to " << size << " bytes";
  expect_no_other_failure(whole, [](const std::string& bytes) { conversion::mxnet::read_parameters(bytes); });
}

}  // namespace
}  // namespace lockstep::testing
