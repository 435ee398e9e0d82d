#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "farspan/activity.hpp"

namespace farspan::cli {

/// What was served each second between two looks.
struct Rates {
  double bytes_out = 0;
  double bytes_in = 0;
  double requests = 0;
  /// As in Traffic, for that time alone.
  std::vector<std::uint64_t> latencies{};

  void add(const Traffic& before, const Traffic& after, double seconds);
  /// The limit in microseconds that this part of the sample kept to. Nothing without a sample.
  [[nodiscard]] std::optional<std::uint64_t> latency_us(double part) const;
};

/// One picture of `farspan top`.
struct TopFrame {
  struct Node {
    NodeActivity now{};
    /// Nothing unless it has answered twice.
    std::optional<Rates> rates{};
    double repair_rate = 0;
  };
  /// On all nodes together.
  struct Tenant {
    Rates rates{};
    std::uint64_t connections = 0;
    std::uint64_t store_bytes = 0;
    std::optional<TenantInfo> info{};
  };

  std::vector<Node> nodes{};
  std::map<std::string, Tenant> tenants{};
  /// Nothing while the catalog is away.
  std::optional<std::vector<RegionInfo>> regions{};
  /// Unless empty, why no node has answered.
  std::string problem{};
};

/// Turns the nodes' counts into rates.
class TopHistory {
 public:
  /// `status` is the latest that is to be had.
  TopFrame next(const Activity& activity, const std::optional<PoolStatus>& status);

 private:
  std::map<std::uint64_t, NodeActivity> answers_;  // The last of each node, by its id.
};

std::string format_top(const TopFrame& frame);
/// One line.
std::string format_top_json(const TopFrame& frame);

}  // namespace farspan::cli
