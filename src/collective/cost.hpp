#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "collective/seating.hpp"

namespace farspan::collective {

/// Chooses algorithms. It measures nothing, so every rank chooses alike, and so does every run.
/// docs/collectives.md has the method. Thread-safe.
class CostModel {
 public:
  explicit CostModel(const Seating& seating) : seating_(seating) {}

  /// `bytes` is the size of the larger buffer.
  [[nodiscard]] Algorithm choose(Collective collective, std::uint64_t bytes) const;
  [[nodiscard]] Choice explain(Collective collective, std::uint64_t bytes) const;

 private:
  /// What an algorithm's schedules come to. Times are microseconds, and rates are for each byte of
  /// the larger buffer.
  struct Profile {
    Algorithm algorithm{};
    unsigned parts = 1;
    std::size_t slice_bytes = 0;
    /// The longest way that a part takes.
    unsigned hops = 0;
    double latency = 0;
    double way_rate = 0;
    /// The busiest rank.
    unsigned messages = 0;
    double overhead = 0;
    double rank_rate = 0;
    /// The busiest boundary, and the bytes that cross it one way.
    double crossing_rate = 0;
    double crossings = 0;
    bool crosses_hosts = false;
  };
  struct Profiles {
    std::once_flag made;
    std::vector<Profile> each;
  };

  [[nodiscard]] const std::vector<Profile>& profiles(Collective collective) const;
  void add_way(Profile& profile, Collective collective) const;
  void add_load(Profile& profile, Collective collective, unsigned member) const;
  [[nodiscard]] double estimate(const Profile& profile, std::uint64_t bytes) const;

  const Seating& seating_;
  mutable std::array<Profiles, static_cast<std::size_t>(Collective::barrier) + 1> profiles_;
  /// The latest choice, which is most likely the next too: bytes, collective and algorithm.
  mutable std::atomic<std::uint64_t> latest_{0};
};

}  // namespace farspan::collective
