// Files, read without copying and written without ever being half there.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace lockstep {

// A read-only mapping of a whole file.
class MappedFile {
 public:
  // Throws if the path is not a readable, regular file. The message gives the cause alone.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// Writes to a temporary file beside `path`, which commit() renames. Without that call nothing is left behind.
class FileWriter {
 public:
  explicit FileWriter(std::string path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view bytes);
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
};

void write_file(const std::string& path, std::string_view bytes);

// The path of `relative` under `folder`. Throws if it leaves the folder, whether by "..", by being absolute or through
// a link.
std::string path_within(const std::string& folder, const std::string& relative);

}  // namespace lockstep
