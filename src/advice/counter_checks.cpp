// The counters of RDMA ports. The limits are in docs/doctor.md.
//
// Remote access errors, flushed work and exhausted retries are left out: revoking a key or losing
// a node causes them.

#include <fmt/core.h>
#include <fnmatch.h>

#include <array>

#include "advice/fabric_report.hpp"
#include "base/text.hpp"
#include "topology/words.hpp"

namespace farspan::advice {
namespace {

using namespace topology;

struct Symptom {
  const char* code;
  const char* item;
  const char* cause;
  const char* advice;
};

constexpr Symptom kPauses{
    "rdma-pauses", "The pause counters", "Flow control often stops an RDMA port.",
    "Pauses that a port receives, and waits, mean congestion in the fabric or a slow peer. Those "
    "that it sends mean that this machine's PCIe link or memory does not keep up."};
constexpr Symptom kDiscards{
    "rdma-discards", "The discard counters", "An RDMA port discards packets.",
    "Check that the NIC and the switches agree on flow control and the MTU, and that the NIC has "
    "its full PCIe link."};
constexpr Symptom kLinkErrors{"rdma-link-errors", "The link's error counters",
                              "An RDMA port's link damages packets or keeps going down.",
                              "Reseat or replace the cable and its transceivers."};
constexpr Symptom kRetransmits{
    "rdma-retransmits", "The retransmit counters",
    "RDMA packets are lost or come out of order, and are sent again.",
    "Look for drops on the switches and at the peers, and check that flow control covers this "
    "traffic and that the MTU fits on every hop."};

/// What a counter is held against.
enum class Basis {
  rdma_packets,
  wire_packets,  ///< TCP's too, which the port's own counters of the link include.
  words_sent,
  time,
};

/// A counter is high if it is above both `share` of its basis and `per_day` for each day since
/// boot. The first spares busy machines, and the second idle ones.
struct CounterRule {
  const Symptom* symptom;
  Basis basis;
  double share;
  double per_day;
  /// Patterns for the names in the port's sysfs folders, and in its interface's statistics.
  std::string_view of_port;
  std::string_view of_interface;
};

// The names are those of InfiniBand and of the drivers mlx4, mlx5, bnxt, ice, irdma, efa and rxe.
constexpr std::array kCounterRules{
    CounterRule{&kPauses, Basis::wire_packets, 1e-2, 1e4, "",
                "[rt]x_pause_ctrl_phy [rt]x_prio[0-7]_pause [rt]x_global_pause [rt]x_pause_frames "
                "[rt]x_pfc_frames link_xoff_[rt]x.nic [rt]x_priority_[0-7]_xoff.nic"},
    CounterRule{&kPauses, Basis::words_sent, 1, 1e6, "port_xmit_wait", ""},
    CounterRule{&kPauses, Basis::time, 0, 1, "", "tx_pause_storm_error_events"},
    CounterRule{&kPauses, Basis::time, 0, 10, "", "tx_pause_storm_warning_events"},
    CounterRule{&kDiscards, Basis::wire_packets, 1e-4, 100, "port_xmit_discards",
                "[rt]x_discards_phy rx_prio[0-7]_discards rx_prio[0-7]_buf_discard "
                "rx_prio[0-7]_cong_discard [rt]x_stat_discard rx_dropped.nic"},
    CounterRule{&kDiscards, Basis::rdma_packets, 1e-4, 100,
                "out_of_buffer rx_out_of_buffer [rt]x_roce_discards ip[46]InDiscards rx_drops "
                "rq_num_rnr send_rnr_err send_err",
                ""},
    CounterRule{&kLinkErrors, Basis::wire_packets, 1e-6, 100, "symbol_error port_rcv_errors",
                "rx_crc_errors_phy rx_fcs_err_frames rx_crc_errors.nic"},
    CounterRule{&kLinkErrors, Basis::time, 0, 5, "link_downed link_error_recovery", ""},
    CounterRule{&kRetransmits, Basis::rdma_packets, 1e-4, 100,
                "packet_seq_err out_of_sequence implied_nak_seq_err local_ack_timeout_err "
                "roce_adp_retrans [rs]q_num_oos sq_num_to to_retransmits seq_err_naks_rcvd "
                "oos_drop_count tcpRetransSegs rcvd_seq_err out_of_seq_request completer_retry_err",
                ""},
};

/// Each driver's counters of all packets, in both directions.
constexpr std::array kPortPackets{"port_xmit_packets port_rcv_packets", "sent_pkts rcvd_pkts",
                                  "[rt]x_pkts", "ip[46]InPkts ip[46]OutPkts"};
constexpr std::array kInterfacePackets{"[rt]x_packets_phy", "[rt]x_total_frames",
                                       "[rt]x_unicast.nic"};

bool matches_counter(std::string_view patterns, const std::string& name) {
  const std::vector<std::string_view> words = split_words(patterns);
  return std::any_of(words.begin(), words.end(), [&](std::string_view pattern) {
    return fnmatch(std::string(pattern).c_str(), name.c_str(), 0) == 0;
  });
}

/// InfiniBand's counters stop at the end of their 8, 16 or 32 bits.
bool has_stopped(const std::string& name, std::uint64_t value) {
  if (value == 0xFF) return matches_counter("link_downed link_error_recovery", name);
  if (value == 0xFFFF)
    return matches_counter("symbol_error port_rcv_errors port_xmit_discards", name);
  return value == 0xFFFF'FFFF && name.starts_with("port_");
}

/// Nothing if there is no such counter, or one of them is of no use.
std::optional<double> sum_counters(const Counters& counters, std::string_view patterns) {
  std::optional<double> sum;
  for (const auto& [name, value] : counters) {
    if (!matches_counter(patterns, name)) continue;
    if (!value || has_stopped(name, *value)) return std::nullopt;
    sum = sum.value_or(0) + static_cast<double>(*value);
  }
  return sum;
}

template <class Alternatives>
std::optional<double> count_packets(const Counters& counters, const Alternatives& alternatives) {
  std::optional<double> most;
  for (const char* patterns : alternatives) most = std::max(most, sum_counters(counters, patterns));
  return most;
}

/// The counters of a port or of an interface, with what they are held against.
struct CounterSource {
  std::string place;
  /// Shows them.
  std::string command;
  const Counters* counters;
  std::string_view CounterRule::*patterns;
  /// The symptoms that it should have counters for.
  std::vector<const Symptom*> expected;
  /// Rules with another basis do not apply to it.
  std::map<Basis, std::optional<double>> bases;
};

/// What to say of a counter that is high, or "".
std::string judge_counter(FabricReport& report, const CounterSource& source,
                          const CounterRule& rule, const std::string& name,
                          std::optional<std::uint64_t> value, double days) {
  const auto unread = [&](const char* why, const std::string& command) {
    report.add_unread(source.place, "The counter " + name, why, command);
    return std::string();
  };
  if (!value) return unread("it gives no number", source.command);
  const auto count = static_cast<double>(*value);
  const bool is_stopped = has_stopped(name, *value);
  if (count > rule.per_day * std::max(days, 1.0)) {
    std::string figure = fmt::format("{} is {}{}", name, is_stopped ? "full at " : "", *value);
    if (rule.basis == Basis::time) return figure;
    const std::optional<double> basis = source.bases.at(rule.basis);
    if (!basis) return unread("there is no count of traffic to hold it against", source.command);
    if (count > rule.share * *basis) {
      return fmt::format("{} for {:.0f} {}", figure, *basis,
                         rule.basis == Basis::words_sent ? "words sent" : "packets");
    }
  }
  return is_stopped ? unread("it is full, and counts no further until it is reset", "perfquery -R")
                    : "";
}

void judge_source(FabricReport& report, const CounterSource& source,
                  std::optional<double> uptime_seconds) {
  const double days = uptime_seconds.value_or(0) / 86400;
  for (const Symptom* symptom : {&kPauses, &kDiscards, &kLinkErrors, &kRetransmits}) {
    bool has_counter = false;
    std::vector<std::string> high;
    for (const CounterRule& rule : kCounterRules) {
      if (rule.symptom != symptom) continue;
      for (const auto& [name, value] : *source.counters) {
        if (!source.bases.contains(rule.basis) || !matches_counter(rule.*source.patterns, name))
          continue;
        has_counter = true;
        if (std::string text = judge_counter(report, source, rule, name, value, days);
            !text.empty())
          high.push_back(std::move(text));
      }
    }
    if (!has_counter && std::count(source.expected.begin(), source.expected.end(), symptom) > 0) {
      report.add_unread(source.place, symptom->item, "the driver shows none by a known name",
                        source.command);
    }
    if (high.empty()) continue;
    if (!uptime_seconds) {
      report.add_unread("this machine", "The uptime",
                        "/proc does not show it, so the counters are taken to be of one day",
                        "uptime");
    }
    report.add({symptom->code, Severity::warning, symptom->cause,
                fmt::format("On {}, {}{}.", source.place, join(high),
                            days >= 1 ? fmt::format(", in {:.1f} days", days) : ""),
                fmt::format("These are totals since boot: see with `watch -d {}` whether they "
                            "still rise. {}",
                            printable(source.command), symptom->advice)});
  }
}

CounterSource port_counter_source(const RdmaPort& port) {
  const std::optional<double> packets = count_packets(port.counters, kPortPackets);
  CounterSource source{
      name_port(port),
      fmt::format("grep -r . /sys/class/infiniband/{}/ports/{}/*counters", port.device,
                  port.number),
      &port.counters,
      &CounterRule::of_port,
      {&kDiscards, &kRetransmits},
      {{Basis::rdma_packets, packets}, {Basis::wire_packets, packets}, {Basis::time, {}}}};
  // Only InfiniBand waits for credits. RoCE's pauses and link are its interface's.
  if (port.kind == PortKind::infiniband) {
    source.expected.insert(source.expected.end(), {&kPauses, &kLinkErrors});
    source.bases[Basis::words_sent] = sum_counters(port.counters, "port_xmit_data");
  }
  return source;
}

}  // namespace

void check_counters(FabricReport& report, const RdmaPort& port,
                    std::optional<double> uptime_seconds) {
  CounterSource own = port_counter_source(port);
  std::optional<double> wire_packets;
  if (port.interfaces.value && !port.is_soft) {
    for (const WireInterface& wire : *port.interfaces.value) {
      const std::string place = name_port(port, wire);
      const std::string command = "ethtool -S " + wire.name;
      if (!wire.statistics.value) {
        report.add_unread(place, "The pause, discard and error counters", wire.statistics.why_not,
                          command);
        continue;
      }
      const std::optional<double> packets =
          count_packets(*wire.statistics.value, kInterfacePackets);
      if (packets) wire_packets = wire_packets.value_or(0) + *packets;
      judge_source(report,
                   {place,
                    command,
                    &*wire.statistics.value,
                    &CounterRule::of_interface,
                    {&kPauses, &kDiscards, &kLinkErrors},
                    {{Basis::wire_packets, packets}, {Basis::time, {}}}},
                   uptime_seconds);
    }
  }
  own.bases[Basis::wire_packets] = std::max(own.bases[Basis::wire_packets], wire_packets);
  judge_source(report, own, uptime_seconds);
}

}  // namespace farspan::advice
