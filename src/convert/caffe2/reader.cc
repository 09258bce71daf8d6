// The reading half of net.h.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>
#include <utf8proc.h>

#include <algorithm>
#include <climits>
#include <map>

#include "convert/caffe2/net.h"
#include "lockstep_caffe2.pb.h"
#include "model/wire.h"

namespace lockstep::conversion::caffe2 {
namespace {

namespace pb = google::protobuf;

constexpr int kDeepestMessage = 64;
constexpr size_t kHead = 512;
constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool is_printable(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c >= ' '; });
}

std::string_view after(std::string_view text, size_t position) { return text.substr(std::min(position, text.size())); }

std::string_view without_mark(std::string_view text) {
  return text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text;
}

// The key of a binary net's name is a line feed, so one that holds little else can pass for text.
bool is_whole_message(std::string_view bytes) {
  while (wire::next_field(bytes)) {
  }
  return bytes.empty();
}

bool looks_like_text(std::string_view text) {
  if (text.starts_with('\n') && is_whole_message(text)) return false;
  const auto is_binary = [](unsigned char c) { return c < ' ' && kSpace.find(static_cast<char>(c)) == kSpace.npos; };
  text = without_mark(text);
  if (std::any_of(text.begin(), text.begin() + std::min(text.size(), kHead), is_binary)) return false;
  text = after(text, text.find_first_not_of(kSpace));
  while (text.starts_with('#')) text = after(text, text.find_first_not_of(kSpace, text.find('\n')));
  const size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
  const std::string_view rest = after(text, text.find_first_not_of(kSpace, end));
  return (rest.starts_with(':') || rest.starts_with('{')) &&
         caffe2_wire::Net::descriptor()->FindFieldByName(std::string(text.substr(0, end))) != nullptr;
}

// An optional name, and then an operator that opens with the name of a blob.
bool looks_like_binary(std::string_view bytes) {
  constexpr char kFirstString = '\x0a', kSecondString = '\x12';
  if (bytes.starts_with(kFirstString)) {
    const std::optional<wire::Field> name = wire::next_field(bytes);
    if (!name || !is_printable(*name->payload)) return false;
    // A net with no operator is an init net for a model with no weights, or passes its inputs on.
    if (!bytes.starts_with(kSecondString)) return bytes.empty() || bytes[0] == '\x1a' || bytes[0] == '\x3a';
  }
  if (!bytes.starts_with(kSecondString)) return false;
  const auto length_end = std::find_if(bytes.begin() + 1, bytes.end(), [](unsigned char c) { return c < 0x80; });
  bytes = after(bytes, length_end - bytes.begin() + 1);
  if (bytes.empty()) return true;
  if (bytes[0] != kFirstString && bytes[0] != kSecondString) return false;
  const std::optional<wire::Field> blob = wire::next_field(bytes);
  return is_printable(blob ? *blob->payload : after(bytes, 2).substr(0, kHead));
}

class FirstError final : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view message) override {
#else
  void AddError(int line, int /*column*/, const std::string& message) override {
#endif
    if (text.empty()) text = fmt::format("line {}: {}", line + 1, std::string(message.substr(0, kHead)));
  }
  std::string text;
};

void parse_text(std::string_view text, caffe2_wire::Net& net) {
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kDeepestMessage);
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  if (!parser.Parse(&stream, &net)) fail("it is not a Caffe2 text net, or it is truncated: {}", error.text);
}

// Parses a message a field at a time, and leaves the submessages with the given number to `take`.
void parse_fields(std::string_view bytes, pb::MessageLite& message, int number,
                  FunctionRef<void(std::string_view)> take) {
  while (!bytes.empty()) {
    const std::optional<wire::Field> field = number != 0 ? wire::next_field(bytes) : std::nullopt;
    if (field && field->number == number && field->payload) {
      take(*field->payload);
      continue;
    }
    const std::string_view part = field ? field->whole : std::exchange(bytes, {});
    pb::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(part.data()), static_cast<int>(part.size()));
    stream.SetRecursionLimit(kDeepestMessage);
    if (!message.MergeFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) {
      fail("it is not a Caffe2 net, or it is truncated or damaged");
    }
  }
}

// Weights are not packed, so protobuf cannot tell their number and would grow its array by doubling. Reserving for the
// most that an argument can hold saves those copies, and the pages that stay untouched cost nothing.
void parse_binary(std::string_view bytes, caffe2_wire::Net& net) {
  parse_fields(bytes, net, caffe2_wire::Net::kOpFieldNumber, [&](std::string_view op_bytes) {
    caffe2_wire::Operator& op = *net.add_op();
    parse_fields(op_bytes, op, caffe2_wire::Operator::kArgFieldNumber, [&](std::string_view argument_bytes) {
      caffe2_wire::Argument& argument = *op.add_arg();
      if (argument_bytes.size() > kHead) {
        argument.mutable_floats()->Reserve(static_cast<int>(argument_bytes.size() / sizeof(float)));
      }
      parse_fields(argument_bytes, argument, 0, [](std::string_view) {});
    });
  });
}

// These become names in ONNX, which must be UTF-8.
const std::string& checked_name(const std::string& name) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(name.data());
  for (utf8proc_ssize_t left = std::ssize(name), step = 0; left > 0; bytes += step, left -= step) {
    int32_t code = 0;
    step = utf8proc_iterate(bytes, left, &code);
    if (step <= 0 || code == 0) fail("it is damaged: the name '{}' is not text", name.substr(0, name.find('\0')));
  }
  return name;
}

std::vector<std::string> read_blobs(const pb::RepeatedPtrField<std::string>& names) {
  std::vector<std::string> blobs;
  for (const std::string& name : names) {
    if (name.empty()) fail("a blob has no name");
    blobs.push_back(checked_name(name));
  }
  return blobs;
}

Net read(caffe2_wire::Net& message);

Attribute read(caffe2_wire::Argument& message) {
  const std::string& name = checked_name(message.name());
  if (message.has_t() || message.tensors_size() + message.qtensors_size() + message.nets_size() > 0) {
    Attribute unreadable;  // No mapping can read it, so it is reported once the operator has been looked at.
    unreadable.name = name;
    return unreadable;
  }
  const bool present[] = {message.has_f(),           message.has_i(),           message.has_s(),
                          message.has_n(),           message.floats_size() > 0, message.ints_size() > 0,
                          message.strings_size() > 0};
  if (std::count(std::begin(present), std::end(present), true) > 1) fail("the argument '{}' has two values", name);
  if (message.has_f()) return {name, message.f()};
  if (message.has_i()) return {name, int64_t{message.i()}};
  if (message.has_s()) return {name, message.s()};
  if (message.has_n()) return {name, read(*message.mutable_n())};
  if (message.strings_size() > 0) {
    return {name, std::vector<std::string>(message.strings().begin(), message.strings().end())};
  }
  if (message.floats_size() > 0 && name == "values") {
    const auto floats = std::make_shared<pb::RepeatedField<float>>();
    floats->Swap(message.mutable_floats());
    return {name, Tensor::borrow(DType::Float32, {floats->size()}, floats->data(), floats)};
  }
  if (message.floats_size() > 0) return {name, std::vector<float>(message.floats().begin(), message.floats().end())};
  Attribute list(name, Dims());
  list.ints.assign(message.ints().begin(), message.ints().end());
  return list;
}

Node read(caffe2_wire::Operator& message) {
  Node node{.op_type = checked_name(message.type()),
            .inputs = read_blobs(message.input()),
            .outputs = read_blobs(message.output()),
            .name = checked_name(message.name())};
  if (node.op_type.empty()) fail("it is not a Caffe2 net, or it is damaged: an operator has no type");
  try {
    std::map<std::string, size_t> positions;
    for (caffe2_wire::Argument& argument : *message.mutable_arg()) {
      Attribute attribute = read(argument);
      const auto [position, is_new] = positions.emplace(attribute.name, node.attributes.size());
      if (is_new) {
        node.attributes.push_back(std::move(attribute));
        continue;
      }
      // Caffe2 lets an argument be repeated, and its own helpers repeat some.
      const Attribute& first = node.attributes[position->second];
      if (first.kind != attribute.kind || first.ints != attribute.ints || first.floats != attribute.floats ||
          first.strings != attribute.strings || !first.tensors.empty() || !first.graphs.empty()) {
        fail("the argument '{}' is given twice", attribute.name);
      }
    }
  } catch (...) {
    rethrow_with_context(describe(node));
  }
  return node;
}

Net read(caffe2_wire::Net& message) {
  Net net{.name = checked_name(message.name())};
  for (caffe2_wire::Operator& op : *message.mutable_op()) {
    Node& node = net.nodes.emplace_back(read(op));
    if (!op.engine().empty()) node.set({"engine", op.engine()});
    for (const caffe2_wire::Device* device : {&message.device_option(), &op.device_option()}) {
      if (device->has_random_seed()) node.set({"random_seed", int64_t{device->random_seed()}});
    }
  }
  for (std::string& blob : read_blobs(message.external_input())) net.inputs.push_back({std::move(blob)});
  for (std::string& blob : read_blobs(message.external_output())) net.outputs.push_back({std::move(blob)});
  return net;
}

}  // namespace

bool looks_like_net(std::string_view bytes) { return looks_like_text(bytes) || looks_like_binary(bytes); }

Net parse_net(std::string_view bytes) {
  if (bytes.size() > INT_MAX) fail("it is larger than protobuf's limit of 2 GiB");
  caffe2_wire::Net message;
  looks_like_text(bytes) ? parse_text(without_mark(bytes), message) : parse_binary(bytes, message);
  return read(message);
}

}  // namespace lockstep::conversion::caffe2
