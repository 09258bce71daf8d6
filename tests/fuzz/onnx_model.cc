// Fuzzes the loading of ONNX models in every form, their planning and shape inference, and runs on generated inputs.

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "fuzzing.h"
#include "lockstep.h"
#include "model/schema.h"
#include "model/wire.h"
#include "verify/generate.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

using namespace lockstep;

// Changes one field of a message, at any depth, and keeps the lengths around it right. Nearly every plain mutation of
// the bytes would end in protobuf's parser.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  // The fields, or none if the bytes are no message.
  static std::vector<wire::Field> fields_of(std::string_view message) {
    std::vector<wire::Field> fields;
    while (const std::optional<wire::Field> field = wire::next_field(message)) fields.push_back(*field);
    return message.empty() ? fields : std::vector<wire::Field>{};
  }

  std::string mutated(std::string_view message) {
    const std::vector<wire::Field> fields = fields_of(message);
    if (fields.empty()) return scrambled(std::string(message));
    // Mostly a field's chance goes by its length, which leads into the graph.
    const char* spot = message.data() + below(message.size());
    size_t at = below(fields.size());
    for (size_t i = 0, by_length = below(4); by_length != 0 && i < fields.size(); ++i) {
      if (fields[i].whole.data() <= spot) at = i;
    }
    const std::string_view old = fields[at].whole;
    const size_t start = old.data() - message.data();
    return std::string(message).replace(start, old.size(), changed(fields[at], fields[below(fields.size())]));
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  uint64_t integer() {
    const uint64_t power = uint64_t{1} << (below(2) == 0 ? below(64) : (below(2) + 1) * 31 + below(2));
    const uint64_t choices[] = {below(4), below(4), below(30), ~uint64_t{below(4)}, power, power - 1};
    return choices[below(std::size(choices))];
  }

  std::string changed(const wire::Field& field, const wire::Field& sibling) {
    const auto holding = [&](std::string_view payload) {
      return wire::field_start(field.number, payload.size()).append(payload);
    };
    switch (below(20)) {
      case 0: return "";
      case 1: return std::string(field.whole).append(sibling.whole);
      case 2: return sibling.payload && field.payload ? holding(*sibling.payload) : std::string(sibling.whole);
      default: break;
    }
    if (field.payload) return holding(mutated(*field.payload));
    if ((field.whole[0] & 7) != 0) return scrambled(std::string(field.whole));
    std::string varint = wire::field_start(field.number, integer());
    varint[0] &= ~7;  // A length is written as an integer is, so only the key's wire type differs.
    return varint;
  }

  std::string scrambled(std::string bytes) {
    const size_t size = bytes.size();
    if (size > 0 && size % 8 == 0 && below(2) == 0) {  // Perhaps a tensor of shapes or indices.
      const uint64_t value = integer();
      std::memcpy(bytes.data() + below(size / 8) * 8, &value, 8);
      return bytes;
    }
    bytes.resize(size + (size == 0 || below(2) == 0 ? 16 : 0));
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    return bytes;
  }

  std::mt19937_64 random_;
};

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  if (seed % 16 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string bytes = Mutator(seed).mutated({reinterpret_cast<const char*>(data), size});
  return bytes.copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const folder = std::getenv("LOCKSTEP_FUZZ_FOLDER");
  set_limits(
      {.max_nodes = 2000, .max_tensor_size = 64 << 10, .max_memory = 64 << 20, .max_trips = 50, .max_time = 0.2});
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Model model;
  if (!succeeds([&] { model = parse_model(bytes, folder != nullptr ? folder : ""); })) return 0;

  succeeds([&] {
    Model typed = model;
    infer_types(typed);
    checker_complaint(model);
  });
  succeeds([&] {
    const Evaluator native(model, {.threads = 1});
    const Evaluator exact(model, {.exact = true, .threads = 1});
    const Feeds feeds = generate_inputs(model, {}, {}, 0).feeds;
    succeeds([&] { native.run(feeds); });
    exact.run(feeds);
  });
  return 0;
}
