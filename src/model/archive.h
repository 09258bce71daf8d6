// Named entries in a zip or a folder, as PyTorch once exported models: the message in "__MODEL_PROTO", and each weight
// under its own name. Only readers and writers of files need this header.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/memory.h"
#include "model/files.h"

namespace lockstep::archive {

inline constexpr const char* kModelEntry = "__MODEL_PROTO";
// The raw data of a tensor whose bytes are in the entry of its name.
inline constexpr const char* kPlaceholder = "__EXTERNAL";

// Bytes in memory of their own, aligned for any element type.
struct Contents {
  Buffer buffer;
  size_t size = 0;
  std::string_view bytes() const { return {buffer.data<char>(), size}; }
};

// Gives the contents of an entry, and throws if there is none.
using Reader = std::function<Contents(const std::string& name)>;

// Copies bytes out of a file, if given, without keeping the file's pages in memory as well.
Contents copy_out(std::string_view bytes, const MappedFile* file);

inline bool is_zip(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }
// The bytes, and the file that they are in if any, must outlive the reader. It refuses to expand without bound.
Reader zip_reader(std::string_view bytes, const MappedFile* file);
std::vector<std::string> zip_entries(std::string_view bytes);
Reader folder_reader(const std::string& folder);

// Hands out the names that can be files side by side under one folder.
class Names {
 public:
  bool claim(const std::string& name);

 private:
  std::set<std::string> files_{kModelEntry};
  std::set<std::string> folders_;
};

struct Entry {
  std::string name;
  std::string_view bytes;
};

// A failed write leaves the old files whole.
void write_zip(const std::vector<Entry>& entries, const std::string& path, bool compress);
void write_folder(const std::vector<Entry>& entries, const std::string& folder);

}  // namespace lockstep::archive
