#include "harness.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/log.hpp"

namespace farspan::fuzz {
namespace {

struct Folder {
  Folder() { require(mkdtemp(path.data()) != nullptr, "a temporary folder can be made"); }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = "/dev/shm/farspan-fuzz-XXXXXX";
};

}  // namespace

void require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "it does not hold that {}\n", what);
  std::abort();
}

std::string temporary(const std::string& name) {
  static const Folder kFolder;
  return kFolder.path + "/" + name;
}

void write_file(const std::string& path, std::string_view bytes) {
  require(static_cast<bool>(std::ofstream(path) << bytes), "a file can be written");
}

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find(kCut));
  input.remove_prefix(std::min(input.size(), part.size() + kCut.size()));
  return part;
}

}  // namespace farspan::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  using namespace farspan;
  log::set_level(log::Level::off);
  constexpr std::string_view kFlag = "--seeds=";
  for (int i = 1; i < *count; ++i) {
    const std::string word = (*words)[i];
    if (!word.starts_with(kFlag)) continue;
    const std::filesystem::path folder = word.substr(kFlag.size());
    std::filesystem::create_directories(folder);
    for (int number = 0; const std::string& seed : fuzz::seeds())
      fuzz::write_file(folder / fmt::format("seed-{}", number++), seed);
  }
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  farspan::fuzz::run({data, size});
  return 0;
}
