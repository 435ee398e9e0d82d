#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "base/descriptor.hpp"
#include "pool/fixture.hpp"

namespace farspan::test {

/// A node with this memory has slabs of 1 MiB, and three of them in RAM.
inline constexpr std::uint64_t kSpillMemory = 4_MiB;
/// Where the blocks start in the file of such a slab.
inline constexpr std::size_t kFirstSpilledBlock = 12_KiB;

/// On a real disk, where the machine's folder for temporary files is on one.
class SpillFolder {
 public:
  [[nodiscard]] std::string path() const { return std::filesystem::canonical(folder_ / ""); }
  [[nodiscard]] std::vector<std::string> flags(std::uint64_t size = 16_MiB) const {
    return {"--spill", path(), "--spill-size", std::to_string(size)};
  }

  /// They have no names, so these are the node's descriptors.
  [[nodiscard]] std::vector<std::string> files(pid_t node) const {
    std::vector<std::string> paths;
    for (const auto& entry :
         std::filesystem::directory_iterator("/proc/" + std::to_string(node) + "/fd")) {
      std::error_code closed;
      if (read_symlink(entry, closed).string().starts_with(path() + "/"))
        paths.push_back(entry.path());
    }
    return paths;
  }

  /// Changes whenever a slab moves to or from the disk.
  [[nodiscard]] std::set<ino_t> inodes(pid_t node) const {
    std::set<ino_t> found;
    for (const std::string& file : files(node)) {
      if (struct stat facts{}; stat(file.c_str(), &facts) == 0) found.insert(facts.st_ino);
    }
    return found;
  }

 private:
  TemporaryFolder folder_{UINT64_MAX};
};

inline Bytes peek_file(const std::string& path, std::size_t offset, std::size_t size) {
  Bytes bytes(size);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  bytes.resize(
      std::max<ssize_t>(pread(file.get(), bytes.data(), size, static_cast<off_t>(offset)), 0));
  return bytes;
}

inline void poke_file(const std::string& path, std::size_t offset, const Bytes& bytes) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  ASSERT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)),
            std::ssize(bytes));
  ASSERT_EQ(fdatasync(file.get()), 0);
}

inline void flip_in_file(const std::string& path, std::size_t offset) {
  poke_file(path, offset, {~peek_file(path, offset, 1).at(0)});
}

}  // namespace farspan::test
