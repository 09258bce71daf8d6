#include "model/files.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/limits.h"
#include "core/system.h"
#include "model/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string temporary_name() {
  static std::atomic<int> count = 0;
  return fmt::format(".lockstep-{}-{}.part", os::process_id(), count++);
}

// With every link followed.
fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("the path '{}' cannot be followed: {}", path.string(), error.message());
  return real;
}

bool lies_within(const fs::path& path, const fs::path& root) {
  const fs::path way = path.lexically_relative(root);
  return !way.empty() && *way.begin() != "..";
}

// Where a link points, with no further link followed but those of folders.
fs::path link_target(const fs::path& link) {
  std::error_code error;
  const fs::path target = fs::absolute(link, error).parent_path() / fs::read_symlink(link, error);
  return error ? link : real_path(target.parent_path()) / target.filename();
}

// A Hugging Face cache holds <repository>/snapshots/<revision>/<file>, each a link to <repository>/blobs/<hash>. That
// is the file, or links on to the store that the repositories share, blobs/<prefix>/<hash> beside them.
bool is_blob_of(const fs::path& link, const fs::path& snapshot_folder) {
  const fs::path blobs = link_target(link).parent_path();
  const fs::path repository = blobs.parent_path();
  if (blobs.filename() != "blobs" || !lies_within(snapshot_folder, repository / "snapshots")) return false;
  const fs::path folder = real_path(link).parent_path();
  return folder == blobs || folder.parent_path() == real_path(repository.parent_path()) / "blobs";
}

void create_folders(const fs::path& folder, std::vector<std::string>& created) {
  if (folder.empty() || fs::is_directory(folder)) return;
  create_folders(folder.parent_path(), created);
  if (fs::create_directory(folder)) created.push_back(folder);
}

struct Mappings {
  std::mutex mutex;
  std::set<const MappedFile*> files;
};

Mappings& mappings() {
  static auto* all = new Mappings;  // Never destroyed, since a tensor in static storage may hold a mapping.
  return *all;
}

}  // namespace

bool is_lfs_pointer(const std::string& path) {
  constexpr std::string_view kOpening = "version https://git-lfs";
  constexpr uintmax_t kLongest = 1024;  // By Git LFS's specification.
  std::error_code error;
  if (fs::file_size(path, error) > kLongest || error) return false;
  std::string start(kOpening.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kOpening;
}

MappedFile::MappedFile(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail("{}", error == std::errc::no_such_file_or_directory ? "there is no such file" : error.message());
  if (fs::is_directory(status)) fail("it is a folder, not a file");
  if (!fs::is_regular_file(status)) fail("it is not a regular file");
  if (is_lfs_pointer(path)) fail("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
  const size_t size = fs::file_size(path, error);
  if (size == 0) return;
  const char* memory = error ? nullptr : os::map_file(path, size, error);
  if (error == std::errc::not_enough_memory)
    exceed(Limit::System, "out of memory to map " + format_bytes(static_cast<double>(size)));
  if (error == std::errc::no_such_device) fail("it cannot be mapped: its file system does not allow that");
  if (error) fail("{}", error.message());
  bytes_ = {memory, size};
  const std::lock_guard lock(mappings().mutex);
  mappings().files.insert(this);
}

MappedFile::~MappedFile() {
  const std::lock_guard lock(mappings().mutex);
  mappings().files.erase(this);
  if (!bytes_.empty()) os::unmap(bytes_.data(), bytes_.size());
}

void MappedFile::drop_pages() const {
  if (!bytes_.empty()) os::discard_pages(bytes_.data(), bytes_.size());
}

void drop_mapped_pages() {
  const std::lock_guard lock(mappings().mutex);
  for (const MappedFile* file : mappings().files) file->drop_pages();
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (!error) path_ = os::create_unique_folder(parent / "lockstep-", error);
  if (error) fail("cannot make a temporary folder: {}; set TMPDIR", error.message());
  const os::Remover remover = os::start_remover(path_);
  remover_ = remover.process;
  lifeline_ = remover.lifeline;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  os::stop_remover({remover_, lifeline_});
}

FileWriter::FileWriter(std::string path) : path_(std::move(path)) {
  temporary_ = fs::path(path_).replace_filename(temporary_name());
  std::error_code error;
  descriptor_ = os::create_file(temporary_, error);
  if (error) fail("cannot write {}: {}", path_, error.message());
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) os::close_file(descriptor_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void FileWriter::write(std::string_view bytes) {
  if (const std::error_code error = os::write_all(descriptor_, bytes))
    fail("cannot write {}: {}", path_, error.message());
}

void FileWriter::commit() {
  std::error_code error = os::close_file(std::exchange(descriptor_, -1));
  if (!error) fs::rename(temporary_, path_, error);
  if (error) fail("cannot write {}: {}", path_, error.message());
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view bytes) {
  FileWriter writer(path);
  writer.write(bytes);
  writer.commit();
}

FolderWriter::FolderWriter(std::string folder) : folder_(std::move(folder)) {
  if (folder_.empty()) fail("cannot write to a folder with no name");
  temporary_ = fs::path(folder_) / temporary_name();
  try {
    create_folders(fs::path(temporary_) / "new", created_);
  } catch (const fs::filesystem_error& e) {
    fail("cannot write the folder {}: {}", folder_, e.code().message());
  }
}

FolderWriter::~FolderWriter() {
  std::error_code ignored;
  fs::remove_all(temporary_, ignored);
  for (auto folder = created_.rbegin(); folder != created_.rend(); ++folder) fs::remove(*folder, ignored);
}

std::string FolderWriter::stage(const std::string& relative) {
  const fs::path path = path_within(temporary_ + "/new", relative);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail("cannot write {} in {}: {}", relative, folder_, error.message());
  return path;
}

void FolderWriter::commit() {
  const fs::path root = real_path(folder_);
  const fs::path staged = fs::path(temporary_) / "new";
  std::vector<std::pair<fs::path, fs::path>> moves;
  const auto move = [&](const fs::path& from, const fs::path& to) {
    fs::rename(from, to);
    moves.emplace_back(from, to);
  };
  const auto set_aside = [&](const fs::path& old) {
    if (fs::exists(fs::symlink_status(old))) move(old, fs::path(temporary_) / std::to_string(moves.size()));
  };
  const auto undo = [&] {
    std::error_code ignored;
    for (auto done = moves.rbegin(); done != moves.rend(); ++done) fs::rename(done->second, done->first, ignored);
  };
  try {
    for (const std::string& name : removed_) set_aside(root / name);
    const std::vector<fs::path> paths(fs::recursive_directory_iterator(staged), {});
    for (const fs::path& path : paths) {
      if (fs::is_directory(path)) continue;
      const fs::path relative = path.lexically_relative(staged);
      const fs::path target = root / relative;
      if (!lies_within(real_path(target.parent_path()), root)) fail("'{}' leaves the folder", relative.string());
      if (fs::is_directory(fs::symlink_status(target))) fail("'{}' is a folder", relative.string());
      create_folders(target.parent_path(), created_);
      set_aside(target);
      move(path, target);
    }
  } catch (const fs::filesystem_error& e) {
    undo();
    fail("cannot write the folder {}: {}: {}", folder_, e.path1().filename().string(), e.code().message());
  } catch (...) {
    undo();
    rethrow_with_context("cannot write the folder " + folder_);
  }
  created_.clear();
}

std::string path_within(const std::string& folder, const std::string& relative) {
  if (!fs::path(relative).is_absolute() && relative.find('\0') == std::string::npos) {
    const fs::path root = real_path(folder);
    const fs::path path = real_path(root / relative);
    if (lies_within(path, root)) return path;
    if (is_blob_of(root / relative, root) && lies_within(real_path((root / relative).parent_path()), root)) return path;
  }
  fail("the path '{}' leaves the model's folder", relative);
}

std::string data_path(const std::string& model_file, const std::string& relative) {
  const fs::path way(relative);
  const fs::path folder = fs::absolute(model_file).parent_path();
  // The model's text may only name a link within the folder. Where that leads was chosen by whoever made the links.
  if (way.is_relative() && std::find(way.begin(), way.end(), "..") == way.end() &&
      relative.find('\0') == std::string::npos) {
    constexpr int kMostLinks = 40;  // As many as Linux follows.
    const fs::path real = real_path(folder / way);
    std::error_code error;
    fs::path file = model_file;
    for (int i = 0; i < kMostLinks && fs::is_symlink(file, error); ++i) {
      file = link_target(file);
      const fs::path other = file.parent_path();
      if (real.parent_path() == other) return real;
      if (real == real_path(other / way) && (lies_within(real, other) || is_blob_of(other / way, other))) return real;
    }
  }
  return path_within(folder, relative);
}

}  // namespace lockstep
