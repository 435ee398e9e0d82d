#pragma once

#include <chrono>
#include <string>

#include "advice/call_format.hpp"

namespace farspan::nccl {

/// A new call log, mapped so that what is written outlives a killed process. While it is open, a
/// thread advances its clock. Not thread-safe, and a forked child must leave it alone.
class CallFile {
 public:
  /// Takes the communicator's fields from `identity`, and the rest from the process and the
  /// settings. Throws if those are wrong, or the file cannot be made.
  CallFile(const advice::CallHeader& identity, std::chrono::steady_clock::time_point began);
  CallFile(const CallFile&) = delete;
  CallFile& operator=(const CallFile&) = delete;
  /// Marks it as closed.
  ~CallFile();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] advice::CallHeader& header() const { return *header_; }

  /// Returns its serial number.
  std::uint64_t append(advice::CallRecord call);
  /// Null once it has been overwritten.
  [[nodiscard]] advice::CallRecord* find(std::uint64_t serial) const;
  /// Notes that the job has moved.
  void touch();
  /// Any thread may call this one.
  void advance_clock() const;

 private:
  [[nodiscard]] advice::CallRecord& slot(std::uint64_t serial) const;

  const std::chrono::steady_clock::time_point began_;
  std::string path_;
  /// Kept apart from the header's, which others could write to.
  std::uint32_t capacity_;
  std::uint64_t records_ = 0;
  advice::CallHeader* header_ = nullptr;
};

}  // namespace farspan::nccl
