#pragma once

#include "farspan/activity.hpp"
#include "farspan/stats.hpp"
#include "node/watch/census.hpp"

namespace farspan::node {

/// All that one scrape shows.
struct Readings {
  NodeActivity node{};
  bool is_ready = false;
  bool has_spill_problem = false;
  std::uint64_t refusals = 0;
  std::optional<Census::Result> pool{};
  /// If it has a DPDK port.
  std::optional<PacketStats> frames{};
};

inline constexpr std::string_view kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

/// In Prometheus's text format. docs/monitoring.md lists the names, which are kept for good.
std::string format_metrics(const Readings& readings);

}  // namespace farspan::node
