#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace farspan::client::trace {

/// The file of one trace. One thread at a time.
class File {
 public:
  /// Empties or makes `path`. If another connection has it open, or has written it since this
  /// program started, it takes the first of "run.1.json", "run.2.json"... for which that is not so.
  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Throws, and leaves the file as it was, unless all of it could be written.
  void append(std::string_view text);

 private:
  [[nodiscard]] bool try_claim();

  std::string path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

}  // namespace farspan::client::trace
