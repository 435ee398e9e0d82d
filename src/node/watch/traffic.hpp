#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "farspan/activity.hpp"
#include "transport/loop.hpp"

namespace farspan::node {

/// What one loop has served for one tenant. Only that loop counts, so that a request costs no lock,
/// no atomic addition and no cache line of another thread.
class alignas(64) Tally {
 public:
  enum class Kind { read, write, get, put };
  /// Up to a second, and one for the rest.
  static constexpr std::size_t kLatencies = 22;

  void count(Kind kind, std::uint64_t bytes) {
    Count& own = counts_[static_cast<std::size_t>(kind)];
    raise(own.requests, 1);
    raise(own.bytes, bytes);
  }

  /// Before a request. The time, if it is one of the few that are timed, and otherwise zero.
  [[nodiscard]] Clock::time_point start() {
    if (until_timed_-- != 0) return {};
    until_timed_ = kTimedEvery - 1;
    return Clock::now();
  }
  /// Takes what `start` returned. Any thread.
  void finish(Clock::time_point started) {
    if (started != Clock::time_point{}) note_latency(Clock::now() - started);
  }
  void note_latency(Duration latency);

  /// Any thread.
  [[nodiscard]] Traffic read() const;

 private:
  /// A prime, so that it does not fall into step with a client's batches.
  static constexpr unsigned kTimedEvery = 61;

  using Figure = std::atomic<std::uint64_t>;
  struct Count {
    Figure requests{0};
    Figure bytes{0};
  };

  static void raise(Figure& figure, std::uint64_t by) {
    figure.store(figure.load(std::memory_order_relaxed) + by, std::memory_order_relaxed);
  }

  unsigned until_timed_ = 0;
  std::array<Count, 4> counts_{};
  std::array<Figure, kLatencies> latencies_{};
  Figure latency_ns_{0};
};

void add_traffic(Traffic& sum, const Traffic& more);

/// A node's tallies. Thread-safe.
class TrafficBook {
 public:
  /// It lasts as long as this does. Keep it, since finding it takes a lock.
  [[nodiscard]] Tally& tally(const std::string& tenant, const transport::Loop& loop);
  [[nodiscard]] Traffic of(const std::string& tenant) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::map<const transport::Loop*, Tally>> tallies_;  // Guarded by `mutex_`.
};

}  // namespace farspan::node
