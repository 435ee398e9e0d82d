#include "topology/sysfs.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"

namespace farspan::topology {

std::string system_path(const std::string& path) {
  const char* root = std::getenv("HWLOC_FSROOT");  // NOLINT(concurrency-mt-unsafe)
  return root == nullptr ? path : root + path;
}

bool has_other_system_root() { return system_path("/") != "/"; }

std::string read_system_bytes(const std::string& path) {
  std::ifstream file(system_path(path), std::ios::binary);
  std::string bytes(std::size_t{1} << 16, '\0');
  file.read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

std::string read_system_file(const std::string& path) {
  return std::string(trim(read_system_bytes(path)));
}

std::vector<std::string> list_system_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(system_path(path), error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool system_has(const std::string& path) { return access(system_path(path).c_str(), F_OK) == 0; }

}  // namespace farspan::topology
