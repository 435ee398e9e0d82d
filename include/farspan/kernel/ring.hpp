#pragma once

#include "farspan/kernel/threads.hpp"

namespace farspan::kernel {

/// One entry of the ring, which fits a word so that it is posted by one store.
struct Request {
  static constexpr std::uint32_t kMostDocks = 1U << 16U;

  std::uint32_t line;
  std::uint32_t dock;
  bool writes;

  [[nodiscard]] FARSPAN_ANYWHERE Word pack(Word lap) const {
    return mark_of(lap) | (Word{writes} << 48U) | (Word{dock} << 32U) | line;
  }
  static Request unpack(Word word) {
    return {static_cast<std::uint32_t>(word), static_cast<std::uint16_t>(word >> 32U),
            ((word >> 48U) & 1U) != 0};
  }
  /// Whether a slot has the request of this lap, and not still that of the lap before.
  static bool is_of_lap(Word word, Word lap) { return word >> 49U << 49U == mark_of(lap); }

 private:
  /// Never 0, as a slot is at first.
  FARSPAN_ANYWHERE static Word mark_of(Word lap) { return (lap + 1) << 49U; }
};

/// What the host stores in a dock's answer.
FARSPAN_ANYWHERE inline Word answer_to(Word ticket, bool has_failed) {
  return ((ticket + 1) << 1U) | Word{has_failed};
}

/// How kernels ask the host for lines. A dock is room for one line in host memory, and for one
/// request at a time. The ring has a slot for each dock, and the host reads it in order, so whoever
/// holds a dock finds a free slot: posting never waits, and giving up leaves no gap.
struct Ring {
  static constexpr std::uint32_t kNoDock = ~0U;

  /// A power of two.
  std::uint32_t docks;

  // In device memory.
  NearWord* tickets;
  /// For each dock, the answer to its last request as if that succeeded, plus 1 while it is held.
  NearWord* holders;

  // In host memory.
  SharedWord* slots;    ///< Written by kernels.
  SharedWord* answers;  ///< Written by the host.

  /// Tries a few docks, from `hint` on, which it advances.
  [[nodiscard]] FARSPAN_ANYWHERE std::uint32_t try_take(std::uint32_t& hint) const {
    for (unsigned tries = 0; tries < 8; ++tries) {
      const std::uint32_t dock = hint++ & (docks - 1);
      const Word last = holders[dock].peek();
      // If its last holder has given up, the host may still be using it.
      if ((last & 1U) == 0 && (answers[dock].load() & ~Word{1}) == last &&
          holders[dock].replace(last, last | 1U)) {
        return dock;
      }
    }
    return kNoDock;
  }

  FARSPAN_ANYWHERE void post(const Request& request) const {
    const Word ticket = tickets->add(1);
    holders[request.dock].store(answer_to(ticket, false) | 1U);
    slots[ticket & (docks - 1)].store(request.pack(lap_of(ticket)));
  }

  enum class Answer { none, done, failed };

  [[nodiscard]] FARSPAN_ANYWHERE Answer answer(std::uint32_t dock) const {
    const Word word = answers[dock].load();
    if ((word | 1U) != holders[dock].peek()) return Answer::none;
    return (word & 1U) == 0 ? Answer::done : Answer::failed;
  }

  FARSPAN_ANYWHERE void give_back(std::uint32_t dock) const { holders[dock].clear(1); }

  /// Laps are 0 and 1 in turn.
  [[nodiscard]] FARSPAN_ANYWHERE Word lap_of(Word ticket) const {
    return (ticket & docks) != 0 ? 1 : 0;
  }
};

}  // namespace farspan::kernel
