#pragma once

#include <vector>

#include "collective/seating.hpp"

/// What one rank does in a call, apart from sizes, addresses and transports.
namespace farspan::collective {

/// What a schedule depends on.
struct Shape {
  Collective collective{};
  Algorithm algorithm{};
  /// For a send or receive, the other rank.
  unsigned root = 0;
  /// An average divides the sum, but for float16 the inputs, since their sum would soon overflow.
  enum class Divides : std::uint8_t { nothing, sum, inputs } divides = Divides::nothing;
  /// Each pair of ranks has counts of its own.
  bool has_counts = false;

  friend auto operator<=>(const Shape&, const Shape&) = default;
};

/// Where a step finds or puts its part. Input and output may be the same memory.
struct Place {
  enum class Kind : std::uint8_t {
    none,
    input,
    output,
    /// Two areas of the rank's own.
    sums,
    shares,
    /// No bytes, only word of which ranks have been heard from.
    word,
    peer,
  };

  Kind kind = Kind::none;
  unsigned peer = 0;

  [[nodiscard]] bool is_peer() const { return kind == Kind::peer; }
  [[nodiscard]] bool is_scratch() const { return kind == Kind::sums || kind == Kind::shares; }
};

/// Copies `from` to `to`, combined with `with` if there is one. At most one of the first two is a
/// peer, and then that has the matching step in the same round.
struct Step {
  unsigned round = 0;
  unsigned part = 0;
  Place from{};
  Place to{};
  Place with{};
  /// By the number of ranks.
  bool divides = false;
  /// It also waits for the first message of every earlier step that receives.
  bool awaits_all = false;

  [[nodiscard]] bool is_word() const {
    return from.kind == Place::Kind::word || to.kind == Place::Kind::word;
  }
};

/// No rank can finish one before word of every other's call has reached it.
///
/// Large parts are cut into slices, and the steps are run for each. Slice S takes round R at the
/// time S * stride + R, and each line carries its messages in the order of those times.
struct Schedule {
  /// By round. Within one the sends come first.
  std::vector<Step> steps;
  unsigned parts = 1;
  unsigned stride = 1;
  /// Most ranks are idle until the first slice has reached them.
  bool is_pipeline = false;
};

Schedule make_schedule(const Seating& seating, const Shape& shape, unsigned rank);

}  // namespace farspan::collective
