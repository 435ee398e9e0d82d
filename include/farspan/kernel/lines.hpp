#pragma once

#include "farspan/kernel/ring.hpp"

/// The cache behind a device array. tests/array/lines.pml is a model of it, to be kept in step.
namespace farspan::kernel {

/// Why an access failed. A word holds it in its top four bits, and an index or line below them.
enum class Fault : unsigned { none, out_of_range, transfer, no_answer, crowded };

FARSPAN_ANYWHERE inline Word fault_word(Fault fault, Word detail) {
  return (Word{static_cast<unsigned>(fault)} << 60U) | (detail << 4U >> 4U);
}

inline constexpr std::int64_t kFarthestIndex = std::int64_t{1} << 50U;

/// Its detail is the index with its sign, and in the lowest byte the element's size less 1.
FARSPAN_ANYWHERE inline Word range_fault(Word index, Word element_bytes) {
  auto shown = static_cast<std::int64_t>(index);
  if (shown > kFarthestIndex) shown = kFarthestIndex;
  if (shown < -kFarthestIndex) shown = -kFarthestIndex;
  return fault_word(Fault::out_of_range, (static_cast<Word>(shown) << 8U) | (element_bytes - 1));
}

/// A frame's state is one word: its line in the upper half, these flags, and a count of its users.
namespace frame {
inline constexpr Word kUsers = (Word{1} << 24U) - 1;
inline constexpr Word kPresent = Word{1} << 24U;  ///< It belongs to that line.
inline constexpr Word kBusy = Word{1} << 25U;     ///< One user fills or saves it; others wait.
inline constexpr Word kDirty = Word{1} << 26U;
inline constexpr Word kRecent = Word{1} << 27U;

FARSPAN_ANYWHERE inline std::uint32_t line_of(Word state) { return state >> 32U; }
FARSPAN_ANYWHERE inline bool has(Word state, std::uint32_t line) {
  return (state & kPresent) != 0 && line_of(state) == line;
}
}  // namespace frame

/// Where a device array's parts lie. A line can be in any frame of one set.
struct Lines {
  static constexpr std::uint32_t kMostWays = 8;

  Word size;      ///< Of the region.
  Word patience;  ///< In nanoseconds.
  std::uint32_t line_shift;
  std::uint32_t sets;
  std::uint32_t ways;
  Ring ring;

  // In device memory.
  NearWord* fault;  ///< The first, until the host has been told.
  NearWord* states;
  /// For each set, its clock hand times two, plus 1 while a frame is being chosen.
  NearWord* hands;
  std::byte* frames;

  // In host memory.
  std::byte* docks;

  [[nodiscard]] FARSPAN_ANYWHERE std::size_t line_bytes() const {
    return std::size_t{1} << line_shift;
  }
  [[nodiscard]] FARSPAN_ANYWHERE std::byte* frame_at(std::uint32_t index) const {
    return frames + (std::size_t{index} << line_shift);
  }
  [[nodiscard]] FARSPAN_ANYWHERE std::byte* dock_at(std::uint32_t index) const {
    return docks + (std::size_t{index} << line_shift);
  }
  /// A run of lines fills the sets evenly, and yet no stride keeps hitting one.
  [[nodiscard]] FARSPAN_ANYWHERE std::uint32_t set_of(std::uint32_t line) const {
    const std::uint32_t round = line / sets;
    const auto turn = static_cast<std::uint32_t>((Word{round * 0x9E3779B9U} * sets) >> 32U);
    const std::uint32_t set = line - round * sets + turn;
    return set < sets ? set : set - sets;
  }
};

/// The next thing for a team to do.
struct Turn {
  enum Kind : unsigned { use, fill, save, fail };

  Kind kind;
  std::uint32_t frame;
  std::uint32_t dock;

  [[nodiscard]] FARSPAN_ANYWHERE Word pack() const {
    return (Word{kind} << 48U) | (Word{dock} << 32U) | frame;
  }
  FARSPAN_ANYWHERE static Turn unpack(Word word) {
    return {static_cast<Kind>(word >> 48U), static_cast<std::uint32_t>(word),
            static_cast<std::uint16_t>(word >> 32U)};
  }
};

/// The steps of one access, as a team's first lane takes them.
///
/// Nothing can deadlock, because waits run one way: for a frame while holding nothing, for a dock
/// while holding a frame, and for the host while holding both.
class Errand {
 public:
  /// The first fault goes to `fault`, and once there is one, no errand waits any more.
  FARSPAN_ANYWHERE Errand(const Lines& lines, NearWord& fault)
      : lines_(lines), fault_(fault), patience_(lines.patience) {}

  /// Unless it fails, the caller is a user of the frame. With `fill` and `save` it holds the dock.
  [[nodiscard]] FARSPAN_ANYWHERE Turn next(std::uint32_t line, bool writes) {
    // What a failed read has left a thread with must not reach the pool.
    if (writes && fault_.peek() != 0) return failure();
    const std::uint32_t set = lines_.set_of(line);
    while (true) {
      if (const std::uint32_t found = find(set, line); found != kNone) {
        NearWord& state = lines_.states[found];
        Word seen = state.enter();
        while (frame::has(seen, line) && (seen & frame::kBusy) != 0) {
          if (!pause(Fault::no_answer, line)) return leave(found);
          seen = state.load();
        }
        if (frame::has(seen, line)) {
          const Word wanted = frame::kRecent | (writes ? frame::kDirty : 0);
          if ((seen & wanted) != wanted) state.set(wanted);
          return {Turn::use, found, 0};
        }
        state.leave();
      } else if (fault_.peek() != 0) {
        return failure();
      } else if (const Turn turn = choose(set, line); turn.kind != Turn::fail) {
        return turn.kind == Turn::fill ? fetch(turn.frame, line) : begin_save(turn.frame);
      }
      if (!pause(Fault::crowded, line)) return failure();
    }
  }

  /// After the dock has been copied to the frame. The caller stays a user.
  FARSPAN_ANYWHERE void end_fill(const Turn& turn, bool writes) {
    lines_.ring.give_back(turn.dock);
    if (writes) lines_.states[turn.frame].set(frame::kDirty);
    lines_.states[turn.frame].clear(frame::kBusy);
  }

  /// For a dirty frame that the caller has made busy.
  [[nodiscard]] FARSPAN_ANYWHERE Turn begin_save(std::uint32_t index) {
    const std::uint32_t dock = take_dock(index);
    if (dock != Ring::kNoDock) return {Turn::save, index, dock};
    lines_.states[index].clear(frame::kBusy);
    return leave(index);
  }

  /// After the frame has been copied to the dock. If this fails, the frame stays dirty.
  FARSPAN_ANYWHERE bool end_save(const Turn& turn) {
    NearWord& state = lines_.states[turn.frame];
    const bool is_saved = ask({frame::line_of(state.peek()), turn.dock, true});
    lines_.ring.give_back(turn.dock);
    state.clear(frame::kBusy | (is_saved ? frame::kDirty : 0));
    state.leave();
    return is_saved;
  }

  /// Returns false, with a fault recorded, if waiting is no longer worth it.
  [[nodiscard]] FARSPAN_ANYWHERE bool pause(Fault cause, std::uint32_t line) {
    if (fault_.peek() == 0 && patience_.pause()) return true;
    fault_.replace(0, fault_word(cause, line));
    return false;
  }

 private:
  static constexpr std::uint32_t kNone = ~0U;

  FARSPAN_ANYWHERE static Turn failure() { return {Turn::fail, 0, 0}; }

  [[nodiscard]] FARSPAN_ANYWHERE Turn leave(std::uint32_t index) const {
    lines_.states[index].leave();
    return failure();
  }

  [[nodiscard]] FARSPAN_ANYWHERE std::uint32_t find(std::uint32_t set, std::uint32_t line) const {
    const std::uint32_t first = set * lines_.ways;
    std::uint32_t found = kNone;
    // With no early exit, so that the loads overlap.
    for (std::uint32_t way = 0; way < Lines::kMostWays; ++way) {
      if (way < lines_.ways && frame::has(lines_.states[first + way].peek(), line)) {
        found = first + way;
      }
    }
    return found;
  }

  /// Makes an unused frame of the set busy: a clean one for this line, a dirty one to be saved.
  /// Only the holder of the hand gives a frame to a line, so no line gets two.
  [[nodiscard]] FARSPAN_ANYWHERE Turn choose(std::uint32_t set, std::uint32_t line) const {
    NearWord& hand = lines_.hands[set];
    const Word free_hand = hand.peek() & ~Word{1};
    if (!hand.replace(free_hand, free_hand | 1U)) return failure();
    Turn turn = failure();
    auto way = static_cast<std::uint32_t>(free_hand >> 1U);
    const std::uint32_t steps = find(set, line) == kNone ? 2 * lines_.ways : 0;
    for (std::uint32_t step = 0; step < steps && turn.kind == Turn::fail; ++step) {
      const std::uint32_t index = set * lines_.ways + way;
      NearWord& state = lines_.states[index];
      const Word seen = state.peek();
      if ((seen & frame::kUsers) != 0) {
      } else if ((seen & frame::kRecent) != 0 && step < lines_.ways) {
        state.clear(frame::kRecent);
      } else if ((seen & frame::kDirty) != 0) {
        // The hand stays, so that this frame is the one taken once it is clean.
        if (!state.replace(seen, (seen | frame::kBusy) + 1)) continue;
        turn = {Turn::save, index, 0};
        break;
      } else if (state.replace(seen, (Word{line} << 32U) | frame::kPresent | frame::kBusy | 1U)) {
        turn = {Turn::fill, index, 0};
      }
      way = way + 1 == lines_.ways ? 0 : way + 1;
    }
    hand.store(Word{way} << 1U);
    return turn;
  }

  [[nodiscard]] FARSPAN_ANYWHERE Turn fetch(std::uint32_t index, std::uint32_t line) {
    const std::uint32_t dock = take_dock(index);
    if (dock != Ring::kNoDock) {
      if (ask({line, dock, false})) return {Turn::fill, index, dock};
      lines_.ring.give_back(dock);
    }
    lines_.states[index].clear(frame::kPresent | frame::kBusy);
    return leave(index);
  }

  [[nodiscard]] FARSPAN_ANYWHERE std::uint32_t take_dock(std::uint32_t index) {
    const std::uint32_t line = frame::line_of(lines_.states[index].peek());
    // Spreads neighbouring sets over the docks.
    for (std::uint32_t hint = (index * 0x9E3779B9U) >> 16U;;) {
      const std::uint32_t dock = lines_.ring.try_take(hint);
      if (dock != Ring::kNoDock || !pause(Fault::no_answer, line)) return dock;
    }
  }

  [[nodiscard]] FARSPAN_ANYWHERE bool ask(const Request& request) {
    lines_.ring.post(request);
    while (true) {
      const Ring::Answer answer = lines_.ring.answer(request.dock);
      if (answer == Ring::Answer::done) return true;
      if (answer == Ring::Answer::failed) break;
      if (!pause(Fault::no_answer, request.line)) return false;
    }
    fault_.replace(0, fault_word(Fault::transfer, request.line));
    return false;
  }

  const Lines& lines_;
  NearWord& fault_;
  Patience patience_;
};

/// Calls `use` with the address of the byte at `offset`, while its line is held. Returns false,
/// without having called it, if the line cannot be had.
template <class Lanes = Team, class Use>
FARSPAN_ANYWHERE bool visit(const Lines& lines, Word offset, bool writes, Use&& use) {
  const auto line = static_cast<std::uint32_t>(offset >> lines.line_shift);
  const Lanes team((Word{line} << 1U) | Word{writes}, reinterpret_cast<Word>(lines.states));
  const bool leads = team.rank() == 0;
  Errand errand(lines, *lines.fault);
  for (bool has_failed = false;;) {
    Word word = Turn{Turn::fail, 0, 0}.pack();
    if (leads && !has_failed) word = errand.next(line, writes).pack();
    const Turn turn = Turn::unpack(team.share(word));
    if (turn.kind == Turn::fail) return false;
    std::byte* const frame = lines.frame_at(turn.frame);
    if (turn.kind != Turn::use) {
      std::byte* const dock = lines.dock_at(turn.dock);
      const bool fills = turn.kind == Turn::fill;
      copy_share(fills ? frame : dock, fills ? dock : frame, lines.line_bytes(), team.rank(),
                 team.size());
      team.meet();
      if (!fills) {
        has_failed = leads && !errand.end_save(turn);
        continue;
      }
      if (leads) errand.end_fill(turn, writes);
    }
    use(frame + (offset & (lines.line_bytes() - 1)));
    team.meet();
    if (leads) lines.states[turn.frame].leave();
    return true;
  }
}

}  // namespace farspan::kernel
