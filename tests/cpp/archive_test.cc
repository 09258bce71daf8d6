// Archives and test cases. The Python tests compare with other readers; these are here to run under the sanitizers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "core/limits.h"
#include "model/files.h"
#include "model/io.h"
#include "model/test_case.h"
#include "op_case.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using testing::value_of;

class Archive : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    model_.graph.initializers = {{"layer/w", value_of("float32[1200] random").tensor()},
                                 {"../outside", value_of("int4[3] -8 7 1").tensor()},
                                 {"empty", value_of("float16[0]").tensor()}};
  }
  void TearDown() override { fs::remove_all(folder_); }

  std::string folder_ = fs::temp_directory_path() / "lockstep-XXXXXX";
  Model model_ =
      parse_model_text(R"(<ir_version: 8, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) {y = Neg(x)})");
};

TEST_F(Archive, EveryPackingGivesTheModelBack) {
  for (const Packing packing : {Packing::Protobuf, Packing::Zip, Packing::CompressedZip, Packing::Folder}) {
    const std::string path = fmt::format("{}/{}", folder_, static_cast<int>(packing));
    save_packed(model_, path, packing);
    EXPECT_EQ(serialize(load_model(path)), serialize(model_));
    EXPECT_EQ(serialize(parse_model(load_message(path))), serialize(model_));
  }
  EXPECT_FALSE(fs::exists(folder_ + "/outside"));
}

TEST_F(Archive, DamageIsRefusedOrHarmless) {
  for (const Packing packing : {Packing::Protobuf, Packing::Zip, Packing::CompressedZip}) {
    save_packed(model_, folder_ + "/model", packing);
    const std::string whole(MappedFile(folder_ + "/model").bytes());
    int refused = 0;
    for (size_t i = 0; i < whole.size(); i += i < 300 || whole.size() - i < 400 ? 1 : 97) {
      std::string flipped = whole;
      flipped[i] = static_cast<char>(~flipped[i]);
      for (const std::string& damaged : {flipped, whole.substr(0, i)}) {
        try {
          parse_model(damaged);
        } catch (const Error&) {
          ++refused;
        } catch (const LimitError&) {
          ++refused;
        }
      }
    }
    EXPECT_GT(refused, 600);
  }
}

TEST_F(Archive, AFailedCommitPutsTheOldFilesBack) {
  write_file(folder_ + "/old", "kept");
  write_file(folder_ + "/removed", "kept");
  fs::create_directory(folder_ + "/blocked");
  {
    FolderWriter writer(folder_);
    writer.remove("removed");
    for (const char* name : {"old", "new/deep", "blocked"}) writer.write(name, "changed");
    EXPECT_THAT([&] { writer.commit(); }, ThrowsMessage<Error>(HasSubstr("'blocked' is a folder")));
  }
  EXPECT_EQ(MappedFile(folder_ + "/old").bytes(), "kept");
  EXPECT_EQ(MappedFile(folder_ + "/removed").bytes(), "kept");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 3);
}

TEST_F(Archive, ATestCaseIsExtendedOrReplaced) {
  const DataSet data{{{"x", value_of("float32[2] 1 2")}}, {{"y", value_of("float32[2] -1 -2")}}};
  save_test_case({model_, {data, data}}, folder_);
  extend_test_case({model_, {data}}, folder_);
  const TestCase loaded = load_test_case(folder_);
  ASSERT_EQ(loaded.data_sets.size(), 3U);
  EXPECT_TRUE(identical(loaded.data_sets[2].outputs.at("y"), data.outputs.at("y")));
  save_test_case({model_, {data}}, folder_);
  EXPECT_EQ(data_set_folders(folder_).size(), 1U);
}

}  // namespace
}  // namespace lockstep
