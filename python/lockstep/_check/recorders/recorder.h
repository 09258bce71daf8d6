// Saves one run of a model as an .npz file, for `lockstep replay`. Paste it into your program, or include it.
//
//   Recording recording("recording.npz");
//   recording.add(name, value);                              // Each input and output, as an Ort::Value,
//   recording.add(name, /*FLOAT*/ 1, {1, 3, 224, 224}, data);  // or by ONNX's number for its type.
//   if (!recording.finish()) puts(recording.error().c_str());
//
// It needs C++11 and a little-endian processor. It throws nothing, and keeps no copy of a tensor.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

class Recording {
 public:
  explicit Recording(const std::string& path) : file_(std::fopen(path.c_str(), "wb")) {
    if (file_ == nullptr) error_ = "cannot write " + path;
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { finish(); }

  // The values lie in row-major order, in the processor's own memory.
  void add(const std::string& name, int type, const std::vector<int64_t>& shape, const void* data) {
    static const char* const kTypes[] = {"",   "f4", "u1", "i1", "u2", "i2", "i4",
                                         "i8", "",   "b1", "f2", "f8", "u4", "u8"};  // By TensorProto.DataType.
    const std::string descr = type > 0 && type < 14 ? kTypes[type] : "";
    if (descr.empty()) return fail("cannot record '" + name + "': its type is number " + std::to_string(type));
    uint64_t bytes = static_cast<uint64_t>(descr[1] - '0');
    std::string header = "{'descr': '<" + descr + "', 'fortran_order': False, 'shape': (";
    for (const int64_t size : shape) {
      header += std::to_string(size) + ",";
      bytes *= static_cast<uint64_t>(size);
    }
    header += ")}\n";
    header = "\x93NUMPY" + little(1, 2) + little(header.size(), 2) + header;
    if (++count_ > 0xffff || offset_ + bytes > 0xffff0000)
      return fail("too much to record: use `lockstep probe --size`");

    // A zip entry: version 2.0, a name in UTF-8, no compression, dated 1 January 1980.
    const std::string path = name + ".npy", size = little(header.size() + bytes, 4);
    const std::string entry = little(20, 2) + little(0x800, 2) + little(0, 4) + little(33, 2) +
                              little(crc(crc(0, header.data(), header.size()), data, bytes), 4) + size + size +
                              little(path.size(), 2) + little(0, 2);
    directory_ += "PK\1\2" + little(20, 2) + entry + std::string(10, '\0') + little(offset_, 4) + path;
    write("PK\3\4" + entry + path + header);
    write(data, bytes);
  }

  template <class OrtValue>
  void add(const std::string& name, const OrtValue& value) {
    if (!value.IsTensor()) return;
    const auto info = value.GetTensorTypeAndShapeInfo();
    add(name, info.GetElementType(), info.GetShape(), value.GetTensorRawData());
  }

  // Closes the file. Returns whether it holds all that was added.
  bool finish() {
    if (file_ != nullptr) {
      write(directory_ + "PK\5\6" + little(0, 4) + little(count_, 2) + little(count_, 2) +
            little(directory_.size(), 4) + little(offset_, 4) + little(0, 2));
      if (std::fclose(file_) != 0) fail("cannot write the recording");
      file_ = nullptr;
    }
    return error_.empty();
  }

  const std::string& error() const { return error_; }

 private:
  static std::string little(uint64_t number, int bytes) {
    std::string text;
    for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> (8 * i));
    return text;
  }

  static uint32_t crc(uint32_t sum, const void* data, uint64_t bytes) {
    sum = ~sum;
    for (uint64_t i = 0; i < bytes; ++i) {
      sum ^= static_cast<const unsigned char*>(data)[i];
      for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ ((sum & 1) != 0 ? 0xedb88320u : 0u);
    }
    return ~sum;
  }

  void fail(const std::string& message) {
    if (error_.empty()) error_ = message;
  }

  // After a failure nothing more is written, so that a part is never taken for the whole.
  void write(const void* data, uint64_t bytes) {
    if (file_ == nullptr) fail("the recording is finished");
    if (error_.empty() && bytes > 0 && std::fwrite(data, static_cast<size_t>(bytes), 1, file_) != 1) {
      fail("cannot write the recording");
    }
    offset_ += bytes;
  }
  void write(const std::string& text) { write(text.data(), text.size()); }

  std::FILE* file_;
  std::string directory_;
  std::string error_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
};
