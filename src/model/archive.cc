#include "model/archive.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>

#include "core/error.h"
#include "core/limits.h"
#include "model/model_files.h"

namespace lockstep::archive {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunk = size_t{8} << 20;  // The most of a file that stays in memory beside its copy.

// How far a zip may expand. Trained weights shrink by a tenth and pruned ones tenfold, while a bomb grows a
// thousandfold. The fixed part lets in small models of constant weights; it is lower for the message, since parsing
// multiplies that again.
class Allowance {
 public:
  Allowance(size_t zip_size, uint64_t ratio)
      : message_((size_t{4} << 20) + ratio * zip_size), weights_((size_t{256} << 20) + ratio * zip_size) {}

  bool take(const std::string& name, uint64_t size) {
    uint64_t& left = name == kModelEntry ? message_ : weights_;
    if (size > left) return false;
    left -= size;
    return true;
  }

 private:
  uint64_t message_, weights_;
};

using ZipHandle = std::unique_ptr<zip_t, decltype(&zip_discard)>;

std::string explain(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

ZipHandle open_zip(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  ZipHandle zip(source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr, zip_discard);
  const int code = zip_error_code_zip(&error);
  zip_error_fini(&error);
  if (zip) return zip;
  zip_source_free(source);
  fail("it starts as a zip archive, but is truncated or damaged ({})", explain(code));
}

class ZipReader {
 public:
  ZipReader(std::string_view bytes, const MappedFile* file)
      : zip_(open_zip(bytes)), file_(file), allowance_(bytes.size(), limits().max_expansion) {
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
      if (const char* name = zip_get_name(zip_.get(), i, ZIP_FL_ENC_RAW)) indices_[name] = i;
    }
  }

  Contents read(const std::string& name) {
    const fs::path path(name);
    if (std::find(path.begin(), path.end(), "..") != path.end()) fail("the entry '{}' leaves the archive", name);
    const auto found = indices_.find(name);
    if (found == indices_.end()) fail("the zip archive has no entry '{}'", name);
    zip_stat_t status;
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen_index(zip_.get(), found->second, 0),
                                                                   zip_fclose);
    if (!entry || zip_stat_index(zip_.get(), found->second, 0, &status) != 0) {
      fail("the entry '{}' cannot be read: {}", name, zip_strerror(zip_.get()));
    }
    if (!allowance_.take(name, status.size)) {
      exceed(Limit::Expansion, fmt::format("the entry '{}' would expand to {} bytes", name, status.size));
    }

    const auto take = [&](char* out, size_t size) {
      const zip_int64_t count = zip_fread(entry.get(), out, size);
      if (count < 0) fail("the entry '{}' is damaged: {}", name, zip_file_strerror(entry.get()));
      return static_cast<size_t>(count);
    };
    Contents contents{Buffer(status.size), status.size};
    size_t done = 0;
    while (const size_t count = take(contents.buffer.data<char>() + done, std::min(kChunk, contents.size - done))) {
      done += count;
      if (file_ != nullptr) file_->drop_pages();
    }
    char extra = 0;  // Reading past the end also has the checksum tested.
    if (done != contents.size || take(&extra, 1) != 0) fail("the entry '{}' is not of the size that it states", name);
    return contents;
  }

 private:
  ZipHandle zip_;
  const MappedFile* file_;
  Allowance allowance_;
  std::map<std::string, zip_uint64_t> indices_;
};

// libzip writes beside the path, and renames.
void write_entries(const std::vector<Entry>& entries, const std::string& path, zip_int32_t method) {
  constexpr time_t kFixedTime = 946'728'000;  // In the year 2000, so that one model always gives the same bytes.
  int code = 0;
  ZipHandle zip(zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (!zip) fail("cannot write {}: {}", path, explain(code));
  for (const auto& [name, bytes] : entries) {
    zip_source_t* source = zip_source_buffer(zip.get(), bytes.data(), bytes.size(), 0);
    const zip_int64_t index = source != nullptr ? zip_file_add(zip.get(), name.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) zip_source_free(source);
    // The higher levels take many times longer on weights, and gain next to nothing.
    if (index < 0 || zip_set_file_compression(zip.get(), index, method, method == ZIP_CM_STORE ? 0 : 6) != 0 ||
        zip_file_set_mtime(zip.get(), index, kFixedTime, 0) != 0) {
      fail("cannot write '{}' to {}: {}", name, path, zip_strerror(zip.get()));
    }
  }
  if (zip_close(zip.get()) != 0) fail("cannot write {}: {}", path, zip_strerror(zip.get()));
  static_cast<void>(zip.release());  // Closing freed it.
}

}  // namespace

Contents copy_out(std::string_view bytes, const MappedFile* file) {
  Contents contents{Buffer(bytes.size()), bytes.size()};
  for (size_t done = 0; done < bytes.size(); done += kChunk) {
    std::memcpy(contents.buffer.data<char>() + done, bytes.data() + done, std::min(kChunk, bytes.size() - done));
    if (file != nullptr) file->drop_pages();
  }
  return contents;
}

Reader zip_reader(std::string_view bytes, const MappedFile* file) {
  return [zip = std::make_shared<ZipReader>(bytes, file)](const std::string& name) { return zip->read(name); };
}

std::vector<std::string> zip_entries(std::string_view bytes) {
  const ZipHandle zip = open_zip(bytes);
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip.get(), 0); ++i) {
    if (const char* name = zip_get_name(zip.get(), i, ZIP_FL_ENC_RAW)) names.emplace_back(name);
  }
  return names;
}

Reader folder_reader(const std::string& folder) {
  return [folder](const std::string& name) {
    try {
      const MappedFile file(data_path(fs::path(folder) / kModelEntry, name));
      return copy_out(file.bytes(), &file);
    } catch (...) {
      rethrow_with_context(fmt::format("the entry '{}'", name));
    }
  };
}

bool Names::claim(const std::string& name) {
  constexpr size_t kLongest = 240;  // File systems allow 255 bytes.
  const auto awkward = [](unsigned char c) { return c < ' ' || c == '\\'; };
  if (name.size() > kLongest || std::any_of(name.begin(), name.end(), awkward)) return false;
  if (files_.contains(name) || folders_.contains(name)) return false;
  std::vector<std::string> parents;
  for (size_t start = 0; start <= name.size();) {
    const size_t end = std::min(name.find('/', start), name.size());
    const std::string part = name.substr(start, end - start);
    if (part.empty() || part == "." || part == ".." || files_.contains(name.substr(0, end))) return false;
    if (end < name.size()) parents.push_back(name.substr(0, end));
    start = end + 1;
  }
  folders_.insert(parents.begin(), parents.end());
  return files_.insert(name).second;
}

void write_zip(const std::vector<Entry>& entries, const std::string& path, bool compress) {
  std::error_code error;
  if (fs::is_directory(path, error)) fail("cannot write {}: it is a folder", path);
  write_entries(entries, path, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE);
  // What shrinks so far that it would be refused as a bomb is better stored as it is.
  Allowance allowance(fs::file_size(path, error), Limits{}.max_expansion);
  const auto allowed = [&](const Entry& entry) { return allowance.take(entry.name, entry.bytes.size()); };
  if (!std::all_of(entries.begin(), entries.end(), allowed)) write_entries(entries, path, ZIP_CM_STORE);
}

void write_folder(const std::vector<Entry>& entries, const std::string& folder) {
  FolderWriter writer(folder);
  for (const auto& [name, bytes] : entries) writer.write(name, bytes);
  writer.commit();
}

}  // namespace lockstep::archive
