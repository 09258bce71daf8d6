#include "model/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "core/error.h"

namespace lockstep {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail("{}", errno == ENOENT ? "there is no such file" : last_error());
  if (S_ISDIR(status.st_mode)) fail("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  if (status.st_size == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("{}", last_error());
  void* memory = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const std::string error = memory == MAP_FAILED ? last_error() : "";
  close(descriptor);
  if (memory == MAP_FAILED) fail("it cannot be mapped: {}", error);
  bytes_ = {static_cast<const char*>(memory), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

FileWriter::FileWriter(std::string path) : path_(std::move(path)) {
  static std::atomic<int> count = 0;
  const auto name = fmt::format(".lockstep-{}-{}.part", getpid(), count++);
  temporary_ = std::filesystem::path(path_).replace_filename(name);
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail("cannot write {}: {}", path_, last_error());
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void FileWriter::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail("cannot write {}: {}", path_, last_error());
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void FileWriter::commit() {
  if (close(std::exchange(descriptor_, -1)) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail("cannot write {}: {}", path_, last_error());
  }
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view bytes) {
  FileWriter writer(path);
  writer.write(bytes);
  writer.commit();
}

std::string path_within(const std::string& folder, const std::string& relative) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path root = fs::weakly_canonical(fs::absolute(folder, error), error);
  const fs::path path = fs::weakly_canonical(root / relative, error);
  if (error) fail("the path '{}' cannot be followed: {}", relative, error.message());
  const fs::path way = path.lexically_relative(root);
  if (fs::path(relative).is_absolute() || relative.find('\0') != std::string::npos || way.empty() ||
      *way.begin() == "..") {
    fail("the path '{}' leaves the model's folder", relative);
  }
  return path;
}

}  // namespace lockstep
