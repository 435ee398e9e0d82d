#pragma once

#include <cstdint>
#include <functional>
#include <sstream>
#include <string>
#include <string_view>

#include "base/fail.hpp"
#include "loop/contender.hpp"

namespace farspan::bench {

/// The words of a command line or of a command, taken one by one.
class Words {
 public:
  explicit Words(const std::string& line) : words_(line) {}

  /// Throws an error that names `what` if the next word is missing or is not a T.
  template <class T = std::string>
  T next(std::string_view what) {
    T value{};
    if (!(words_ >> value)) fail(ErrorCode::invalid_argument, "expected {}", what);
    return value;
  }

  /// Takes a word that must be `yes` or `no`, and returns whether it was `yes`.
  bool either(std::string_view yes, std::string_view no);

 private:
  std::istringstream words_;
};

/// The body of a contender's `main`: runs `body` on the arguments and prints what it throws.
int run_program(int argc, char** argv, const std::function<void(Words&)>& body);

/// Prints a line for the runner, at once.
void answer(std::string_view line);

/// Prints "ready <text>" for bench/run.
void announce(std::string_view text);

/// Announces the contender's version, then answers commands until standard input ends:
///
///     prepare CELL                                       -> done:
///     run CELL latency|throughput WARM_UP LENGTH SEED    -> done: BLOCKS ELAPSED MEDIAN_LATENCY
///
/// CELL is `read|write SIZE DEPTH ITEMS GROUP`. Sizes are in bytes and times in nanoseconds.
void take_turns(Contender& contender, std::uint64_t working_set);

}  // namespace farspan::bench
