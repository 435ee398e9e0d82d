#pragma once

#include "farspan/kernel/threads.hpp"

namespace farspan::kernel {

/// How a feed's chunks reach a running kernel. Chunk `i` uses slot `i % kSlots`, and the flags of a
/// slot hold `i + 1`.
struct Belt {
  static constexpr Word kSlots = 1024;

  /// Written by the host, `ready` last.
  struct Offer {
    SharedWord ready;
    std::byte* data;
    Word offset;
    Word size;
  };

  /// In host memory.
  struct Board {
    Offer offers[kSlots];  // NOLINT(modernize-avoid-c-arrays): std::array is for the host alone.
    SharedWord offered;    ///< Written by the host: how many have been.
    SharedWord has_ended;  ///< Written by the host: no more will be offered.
    // Written by kernels.
    alignas(64) SharedWord done[kSlots];  // NOLINT(modernize-avoid-c-arrays)
    SharedWord gave_up;
  };

  Word count;
  Word patience;  ///< In nanoseconds.
  Board* board;
  NearWord* taken;  ///< In device memory.

  enum class Outcome : unsigned { chunk, end, failure };

  /// Waits for the next chunk that nobody has taken, and sets `index` to it.
  [[nodiscard]] FARSPAN_ANYWHERE Outcome take(Word& index) const {
    index = taken->add(1);
    if (index >= count) return Outcome::end;
    Word offered = 0;
    for (Patience wait(patience); board->has_ended.load() == 0;) {
      if (board->offers[index % kSlots].ready.load() == index + 1) return Outcome::chunk;
      // The chunks before this one may take any time in all.
      if (const Word now = board->offered.load(); now != offered) {
        offered = now;
        wait = Patience(patience);
      }
      if (wait.pause()) continue;
      board->gave_up.store(index + 1);
      break;
    }
    return Outcome::failure;
  }

  FARSPAN_ANYWHERE void finish(Word index) const { board->done[index % kSlots].store(index + 1); }
};

}  // namespace farspan::kernel
