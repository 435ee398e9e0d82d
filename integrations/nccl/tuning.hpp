#pragma once

#include <atomic>
#include <map>
#include <span>

#include "results.hpp"
#include "support.hpp"

namespace farspan::nccl {

/// NCCL's estimate for each algorithm and protocol. A negative one is not available.
struct Costs {
  std::span<const float> entries;
  unsigned protocols = 0;
  /// If not, they tell only what is available.
  bool are_estimates = true;

  [[nodiscard]] float of(const Method& method) const {
    return entries[*method.algorithm * protocols + *method.protocol];
  }
  /// What NCCL picks when it is held to `method`. Nothing if it cannot, or that is not known.
  [[nodiscard]] std::optional<Method> resolve(const Method& method) const;
};

/// The choices for one communicator. They depend only on the runs and on what NCCL gives every
/// rank alike.
class Tuning {
 public:
  Tuning(const Results& results, std::size_t ranks, std::size_t nodes, Log log);

  /// An available algorithm and protocol, or nothing to leave it to NCCL. Each outcome is logged
  /// once for a collective and a power of two of the size. Thread-safe.
  std::optional<Method> choose(int collective, std::size_t bytes, int pipelined,
                               const Costs& costs) noexcept;

  [[nodiscard]] std::size_t nodes() const { return nodes_; }

 private:
  /// Microseconds at one size, over all runs of a method.
  struct Times {
    double median = 0;
    double least = 0;
  };
  using Curve = std::map<double, Times>;
  struct Decision;

  static std::optional<Times> times_at(const Curve& curve, double bytes);
  [[nodiscard]] Decision decide(int collective, double bytes, int pipelined,
                                const Costs& costs) const;
  void report(int collective, std::size_t bytes, const Decision& decision);

  const Log log_;
  const std::size_t nodes_;
  std::array<std::map<Method, Curve>, kTunedCollectives.size()> curves_;
  /// A bit for each outcome, by collective and by the width of the size.
  std::array<std::array<std::atomic<std::uint64_t>, 65>, kTunedCollectives.size()> reported_{};
};

}  // namespace farspan::nccl
