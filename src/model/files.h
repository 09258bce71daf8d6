// Files, read without copying and written without ever being half there.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Whether the file is only the text that Git LFS leaves in place of one that it has not fetched.
bool is_lfs_pointer(const std::string& path);

// A read-only mapping of a whole file.
class MappedFile {
 public:
  // Throws if the path is not a readable, regular file, or is a Git LFS pointer. The message gives the cause alone.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  // Lets go of the memory that reading has taken. The bytes stay readable.
  void drop_pages() const;

 private:
  std::string_view bytes_;
};

// Has every mapped file drop its pages.
void drop_mapped_pages();

// A folder under the system's temporary one, which goes with all that it holds, even if the process is killed.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int remover_ = 0;    // A process that waits for the end of this one,
  int lifeline_ = -1;  // which it tells by this pipe.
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

// Changes several files of a folder, all or none. They are written to a temporary folder within it, and commit() moves
// them into place. Other files are left alone.
class FolderWriter {
 public:
  // Creates the folder if need be.
  explicit FolderWriter(std::string folder);
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;
  ~FolderWriter();

  // The path at which to write the file that is to become `relative`.
  std::string stage(const std::string& relative);
  void write(const std::string& relative, std::string_view bytes) { write_file(stage(relative), bytes); }
  // Has commit() remove a file or a folder that lies directly in this one.
  void remove(const std::string& name) { removed_.push_back(name); }
  void commit();

 private:
  std::string folder_;
  std::string temporary_;
  std::vector<std::string> removed_;
  std::vector<std::string> created_;  // Folders that go again without a commit.
};

// The path of `relative` under `folder`. Throws if it leaves the folder, whether by "..", by being absolute or through
// a link. Only a snapshot in a Hugging Face cache may link out, to the blobs of its own repository.
std::string path_within(const std::string& folder, const std::string& relative);

}  // namespace lockstep
