#pragma once

#include "collective/schedule.hpp"

namespace farspan::collective {

/// A schedule with what it takes to run its steps as soon as they can be, instead of by round.
struct Program {
  /// Slice S of a step waits for slice S - lag of another, or for its last.
  struct Need {
    unsigned step = 0;
    unsigned lag = 0;
  };

  /// The steps that take turns at one direction of one line, or those that use no line.
  struct Queue {
    enum class Kind { sends, receives, local } kind = Kind::local;
    /// An index into `peers`.
    unsigned line = 0;
    std::vector<unsigned> steps{};
  };

  /// Which of the scratch slots each place of a step is in, and which line it uses.
  struct Slots {
    unsigned from = 0;
    unsigned to = 0;
    unsigned with = 0;
    unsigned line = 0;
    /// What it writes is a result that no step reads.
    bool is_final = false;
  };

  explicit Program(Schedule made);

  Schedule schedule;
  /// By step.
  std::vector<std::vector<Need>> needs;
  std::vector<Slots> slots;
  /// Those that send come first.
  std::vector<Queue> queues;
  std::vector<unsigned> peers;
  unsigned slot_count = 0;
  /// How many slices each slot holds at once.
  unsigned window = 1;
};

/// The size of a slice: at most a message, and small enough to bound the scratch of many parts.
std::size_t slice_bytes(const Schedule& schedule, std::size_t message_bytes);

}  // namespace farspan::collective
