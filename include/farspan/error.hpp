#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "farspan/export.hpp"

namespace farspan {

/// Why a call failed. The numbers cross the wire, so they never change.
enum class ErrorCode {
  invalid_argument = 1,  ///< The call, a setting or an input file is wrong.
  not_found = 2,         ///< No such region.
  already_exists = 3,    ///< The name is taken.
  out_of_range = 4,      ///< The range is not inside the region.
  no_space = 5,          ///< The pool, a budget or the machine is out of memory.
  busy = 6,              ///< Another writer holds the lease, or a node is overloaded.
  fenced = 7,            ///< This writer has been replaced.
  timed_out = 8,
  cancelled = 9,
  unavailable = 10,  ///< A node, the catalog or a rank cannot be reached. It may come back.
  lost = 11,         ///< The data is gone: its node restarted, or the region was removed.
  corrupt = 12,      ///< The bytes do not match their checksum.
  device = 13,       ///< The CUDA driver failed or is missing.
  protocol = 14,     ///< The peer is not Farspan, or sent something malformed.
  unsupported = 15,
  system = 16,    ///< The operating system refused something.
  denied = 17,    ///< The token or key is missing, wrong or revoked, or does not allow this.
  mismatch = 18,  ///< The ranks of a group disagree on a call, or on who they are.
};

/// The enumerator's name, such as "timed_out".
FARSPAN_API std::string_view to_string(ErrorCode code) noexcept;

/// The one exception that Farspan throws.
class FARSPAN_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  // Errors cross threads, so copies do not share their text: std::runtime_error would count its
  // references where the thread sanitizer cannot see it.
  Error(const Error& other) : std::runtime_error(other.what()), code_(other.code_) {}
  Error& operator=(const Error& other) {
    std::runtime_error::operator=(std::runtime_error(other.what()));
    code_ = other.code_;
    return *this;
  }

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace farspan
