#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/pages.hpp"
#include "farspan/units.hpp"
#include "loop/contender.hpp"

namespace farspan::bench {

struct Turn {
  Cell cell{};
  /// Reads the clock after every operation, which needs a depth of 1.
  bool latency = false;
  Duration warm_up{};
  Duration length{};
  /// Equal seeds give equal sequences of blocks.
  std::uint64_t seed = 0;
};

struct Measurement {
  std::uint64_t blocks = 0;
  /// From the first start to the last completion.
  Duration elapsed{};
  /// Zero unless the turn asked for it.
  Duration median_latency{};
};

/// The measuring loop that every contender runs in. It owns the client's buffers.
class Loop {
 public:
  Loop(Contender& contender, std::uint64_t working_set);

  /// Stores the working set through the contender, unless what is there suits `cell`.
  void prepare(const Cell& cell);

  /// Prepares, warms up and measures. Then, off the clock, checks the last timed operation of
  /// every slot and throws ErrorCode::corrupt if one moved the wrong bytes.
  Measurement run(const Turn& turn);

 private:
  [[nodiscard]] std::span<std::byte> buffers(const Cell& cell) const;
  /// One lap over `offsets_`, started and awaited.
  void lap(const Cell& cell);
  Measurement measure_throughput(const Cell& cell, Duration length, std::uint64_t seed);
  Measurement measure_latency(const Cell& cell, Duration length, std::uint64_t seed);
  void load_buffers(const Cell& cell);
  void check(const Cell& cell);

  Contender& contender_;
  std::uint64_t working_set_;
  Pages buffers_;
  /// The block that each item of each slot moved last.
  std::vector<std::uint64_t> offsets_;
  std::vector<Duration> latencies_;
  bool stored_ = false;
  /// Whether the working set is still the start of the pattern.
  bool pristine_ = false;
  /// Where in the pattern the buffers' bytes for writing begin. It never returns to an old place.
  std::uint64_t written_position_;
};

}  // namespace farspan::bench
