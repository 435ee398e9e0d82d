#pragma once

#include "advice/checks.hpp"
#include "advice/fabric.hpp"

namespace farspan::advice {

/// "mlx5_0 port 1", and "mlx5_0 port 1 (eth0)".
std::string name_port(const RdmaPort& port);
std::string name_port(const RdmaPort& port, const WireInterface& wire);

/// Gathers what is found on many ports, which are mostly alike, into few findings.
class FabricReport {
 public:
  /// Joins an earlier finding with the same cause and severity, whose fix then stands for both.
  void add(Finding finding);
  /// `command` shows the item instead. That of the first place stands for all with the same `why`.
  void add_unread(const std::string& place, const std::string& item, const std::string& why,
                  const std::string& command);

  /// Appends the findings, and one remark on all that is unread.
  void append_to(Findings& findings) const;

 private:
  struct Unread {
    std::vector<std::string> places;
    std::string item;
    std::string why;
    std::string command;
  };

  Findings findings_;
  std::vector<Unread> unread_;
};

/// The pause, discard, error and retransmit counters of an active port.
void check_counters(FabricReport& report, const RdmaPort& port,
                    std::optional<double> uptime_seconds);

}  // namespace farspan::advice
