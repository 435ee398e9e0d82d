#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "farspan/units.hpp"
#include "stores/client.hpp"

namespace farspan::bench {

inline constexpr std::size_t kKeyBytes = 32;

/// Values pass through this much of the client's memory in rotation, however many are in flight.
inline constexpr std::size_t kArenaBytes = 64_MiB;

struct StoreTurn {
  /// Any but remove.
  Verb verb = Verb::get;
  std::uint64_t keys = 0;
  /// Keys in a batch, and batches in flight.
  unsigned batch = 1;
  unsigned depth = 1;
  /// Equal seeds give equal sequences of keys.
  std::uint64_t seed = 0;
  /// Leaves what it has put to the store's eviction.
  bool keep = false;
};

/// The measuring loop that every store's client runs in.
class StoreLoop {
 public:
  StoreLoop(StoreClient& client, std::span<std::byte> arena);

  /// Stores the working set, once. `value_bytes` is a multiple of 8.
  void fill(std::size_t value_bytes, std::uint64_t keys);

  /// Throws unless every key of the working set is there.
  void require_all() { sweep(Verb::exists); }

  /// Looks up distinct random keys of the working set, or puts fresh ones in its place, and
  /// returns how long that took. Then, off the clock, checks the last arena's worth of values and
  /// throws ErrorCode::corrupt if one is wrong.
  Duration run(const StoreTurn& turn);

 private:
  /// Makes `keys_` the names of `numbers_`.
  void name_keys();
  void choose_range(std::uint64_t first, std::uint64_t count);
  void choose_at_random(std::uint64_t count, std::uint64_t seed);
  /// Applies `verb` to `keys_` from index `first` on. Key `i` has place `i % places` in the arena.
  Duration pass(Verb verb, std::size_t first, unsigned batch, unsigned depth);
  /// Applies `verb` to the whole working set.
  void sweep(Verb verb);
  Duration look_up(const StoreTurn& turn);
  Duration put(const StoreTurn& turn);
  /// How many values the arena holds when no batch may wrap around.
  [[nodiscard]] std::size_t places(unsigned batch) const;
  [[nodiscard]] std::span<std::byte> place(std::size_t index) const;

  StoreClient& client_;
  std::span<std::byte> arena_;
  std::size_t value_bytes_ = 0;
  /// The working set is the keys numbered below this.
  std::uint64_t stored_ = 0;
  std::uint64_t next_fresh_ = 0;
  std::vector<std::uint64_t> numbers_;
  std::string names_;
  std::vector<std::string_view> keys_;
};

/// Announces the client's version, then answers commands until standard input ends:
///
///     fill VALUE_BYTES KEYS                                    -> done:
///     count                                                    -> done:
///     run get|put|exists KEYS BATCH DEPTH SEED keep|remove     -> done: NANOSECONDS
void take_turns(StoreClient& client, std::span<std::byte> arena);

}  // namespace farspan::bench
