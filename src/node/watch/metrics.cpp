#include "node/watch/metrics.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"

namespace farspan::node {
namespace {

/// `printable` leaves UTF-8 without a line break, so two characters remain to be escaped.
std::string label_pair(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : printable(value)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return text + '"';
}

class Exposition {
 public:
  /// Starts a metric, which is a counter if its name says so.
  void begin(std::string_view name, std::string_view help, std::string_view type = {}) {
    name_ = name;
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    text_ += fmt::format("# HELP farspan_{0} {1}\n# TYPE farspan_{0} {2}\n", name, help, type);
  }

  void add(std::string_view labels, auto value, std::string_view suffix = {}) {
    text_ += fmt::format("farspan_{}{}{} {}\n", name_, suffix,
                         labels.empty() ? "" : fmt::format("{{{}}}", labels), +value);
  }

  void single(std::string_view name, auto value, std::string_view help) {
    begin(name, help);
    add({}, value);
  }

  void by_tenant(std::string_view name, const auto& tenants, auto field, std::string_view help) {
    begin(name, help);
    for (const auto& tenant : tenants) add(label_pair("tenant", tenant.name), tenant.*field);
  }

  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  std::string text_;
  std::string_view name_;
};

void expose_node(Exposition& out, const Readings& readings) {
  const NodeActivity& node = readings.node;
  const NodeInfo& info = node.info;
  out.begin("node_info", "Who this node is.");
  out.add(label_pair("address", info.address) + "," + label_pair("host", info.host) + "," +
              label_pair("zone", info.zone),
          1);
  out.single("uptime_seconds", node.uptime_us / 1'000'000, "Since this node started.");
  out.single("ready", readings.is_ready, "Whether /readyz would answer 200.");
  out.single("catalog_reachable", node.reaches_catalog, "Whether the catalog answers this node.");
  out.single("draining", info.draining, "Whether it is being drained.");
  out.single("under_pressure", info.under_pressure, "Whether its machine is short of memory.");
  out.single("memory_bytes", info.memory_bytes - info.spill_bytes, "The RAM that it lends.");
  out.single("memory_used_bytes", info.used_bytes - std::min(info.used_bytes, info.spilled_bytes),
             "What regions take of that RAM.");
  out.single("slabs", info.slabs, "The slabs that it holds.");
  out.single("spill_bytes", info.spill_bytes, "The disk that it lends.");
  out.single("spill_used_bytes", info.spilled_bytes, "What regions take of that disk.");
  out.single("spill_failing", readings.has_spill_problem, "Whether that disk takes no more slabs.");
  out.single("refusals_total", readings.refusals, "Connections turned away before their hello.");
  out.single("corrupt_reads_total", info.corrupt_reads, "Reads and scrubs that found a bad block.");
  out.single("repair_bytes_total", node.repair_bytes, "Rebuilt here, or moved here.");
  out.single("repair_slabs_waiting", node.repair_slabs_waiting, "Slabs that it has yet to fill.");
  out.by_tenant("connections", node.tenants, &TenantActivity::connections, "Open connections.");
  out.by_tenant("store_bytes", node.tenants, &TenantActivity::store_bytes,
                "What stores take, in RAM and on disk.");
  out.by_tenant("store_keys", node.tenants, &TenantActivity::store_keys, "Entries of stores.");
}

void expose_frames(Exposition& out, const PacketStats& frames) {
  out.single("dpdk_packets_sent_total", frames.sent, "Frames that its DPDK port has sent.");
  out.single("dpdk_packets_resent_total", frames.resent, "Those that stood in for lost ones.");
  out.single("dpdk_packets_received_total", frames.received, "Frames that the port has received.");
  out.begin("dpdk_packets_dropped_total", "Those that were of no use.");
  out.add(label_pair("cause", "too_short"), frames.too_short);
  out.add(label_pair("cause", "foreign"), frames.foreign);
  out.add(label_pair("cause", "replayed"), frames.replayed);
  out.add(label_pair("cause", "damaged"), frames.damaged);
}

void expose_counts(Exposition& out, const std::vector<TenantActivity>& tenants,
                   std::uint64_t Traffic::Count::*field) {
  static constexpr std::array kKinds{
      std::pair("read", &Traffic::reads), std::pair("write", &Traffic::writes),
      std::pair("get", &Traffic::gets), std::pair("put", &Traffic::puts)};
  for (const TenantActivity& tenant : tenants) {
    for (const auto& [name, kind] : kKinds) {
      out.add(label_pair("tenant", tenant.name) + "," + label_pair("kind", name),
              (tenant.traffic.*kind).*field);
    }
  }
}

void expose_traffic(Exposition& out, const std::vector<TenantActivity>& tenants) {
  out.begin("requests_total", "Data requests served. One-sided reads are not seen.");
  expose_counts(out, tenants, &Traffic::Count::requests);
  out.begin("traffic_bytes_total", "The data of those requests.");
  expose_counts(out, tenants, &Traffic::Count::bytes);
  out.begin("request_duration_seconds", "The node's time for a sample of them.", "histogram");
  for (const TenantActivity& tenant : tenants) {
    const std::string label = label_pair("tenant", tenant.name);
    const std::vector<std::uint64_t>& latencies = tenant.traffic.latencies;
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < latencies.size(); ++i) {
      const double limit = std::ldexp(1e-6, static_cast<int>(i));
      count += latencies[i];
      out.add(label + "," +
                  label_pair("le", i + 1 < latencies.size() ? fmt::format("{}", limit) : "+Inf"),
              count, "_bucket");
    }
    out.add(label, static_cast<double>(tenant.traffic.latency_ns) / 1e9, "_sum");
    out.add(label, count, "_count");
  }
}

void expose_pool(Exposition& out, const Census::Result& pool) {
  out.begin("pool_nodes", "The pool's nodes.");
  out.add(label_pair("state", "up"), pool.nodes_up);
  out.add(label_pair("state", "down"), pool.nodes_down);
  out.begin("pool_regions", "The pool's regions.");
  out.add(label_pair("health", "healthy"), pool.healthy);
  out.add(label_pair("health", "degraded"), pool.degraded);
  out.add(label_pair("health", "lost"), pool.lost);
  out.single("pool_moving_slabs", pool.moving_slabs, "Slabs that are being rebuilt or moved.");
  out.by_tenant("pool_tenant_used_bytes", pool.tenants, &TenantInfo::used_bytes,
                "What a tenant's regions take of its quota.");
  out.by_tenant("pool_tenant_quota_bytes", pool.tenants, &TenantInfo::quota_bytes,
                "A tenant's quota. 0 is no limit.");
  out.by_tenant("pool_tenant_weight", pool.tenants, &TenantInfo::weight, "A tenant's weight.");
}

}  // namespace

std::string format_metrics(const Readings& readings) {
  Exposition out;
  expose_node(out, readings);
  if (readings.frames) expose_frames(out, *readings.frames);
  expose_traffic(out, readings.node.tenants);
  if (readings.pool) expose_pool(out, *readings.pool);
  return out.take();
}

}  // namespace farspan::node
