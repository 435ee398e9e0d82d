#pragma once

// What both plug-ins need: NCCL's log, settings, and a border that no exception crosses.

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>

#include "base/text.hpp"
#include "interface.hpp"

#define FARSPAN_NCCL_EXPORT extern "C" __attribute__((visibility("default")))

namespace farspan::nccl {

class Log {
 public:
  /// Without a logger, as for early profilers, warnings go to standard error.
  Log(const char* speaker, Logger logger) : speaker_(speaker), logger_(logger) {}

  void info(const std::string& text, unsigned long subsystems = kLogInit) const noexcept {
    if (logger_ != nullptr)
      logger_(LogLevel::info, subsystems, speaker_, 0, "%s: %s", speaker_, text.c_str());
  }

  void warn(const char* text, const char* outcome) const noexcept {
    if (logger_ != nullptr)
      logger_(LogLevel::warn, kLogAll, speaker_, 0, "%s: %s; %s", speaker_, text, outcome);
    else
      std::fprintf(stderr, "%s: %s; %s\n", speaker_, text, outcome);
  }

  /// Returns whether `body` succeeded. Otherwise warns with the error and `outcome`.
  template <class Body>
  bool attempt(const char* outcome, Body body) const noexcept {
    try {
      body();
      return true;
    } catch (const std::exception& error) {
      warn(error.what(), outcome);
      return false;
    }
  }

 private:
  const char* speaker_;
  Logger logger_;
};

/// An environment variable, or `otherwise` if it is unset or empty.
inline std::string setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr || trim(value).empty() ? otherwise : value;
}

}  // namespace farspan::nccl
