#include "advice/fabric_report.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "topology/words.hpp"

namespace farspan::advice {

std::string name_port(const RdmaPort& port) {
  return printable(fmt::format("{} port {}", port.device, port.number));
}

std::string name_port(const RdmaPort& port, const WireInterface& wire) {
  return fmt::format("{} ({})", name_port(port), printable(wire.name));
}

void FabricReport::add(Finding finding) {
  constexpr std::string_view kLikewise = " Do likewise for the others.";
  for (Finding& earlier : findings_) {
    if (earlier.cause != finding.cause || earlier.severity != finding.severity) continue;
    earlier.evidence += ' ' + finding.evidence;
    if (earlier.fix != finding.fix && !earlier.fix.ends_with(kLikewise)) earlier.fix += kLikewise;
    return;
  }
  findings_.push_back(std::move(finding));
}

void FabricReport::add_unread(const std::string& place, const std::string& item,
                              const std::string& why, const std::string& command) {
  for (Unread& earlier : unread_) {
    if (earlier.item == item && earlier.why == why)
      return topology::add_once(earlier.places, place);
  }
  unread_.push_back({{place}, item, why, printable(command)});
}

void FabricReport::append_to(Findings& findings) const {
  using topology::join;
  findings.insert(findings.end(), findings_.begin(), findings_.end());
  if (unread_.empty()) return;
  std::vector<std::string> sentences;
  std::vector<std::string> commands;
  bool has_others = false;
  for (const Unread& unread : unread_) {
    sentences.push_back(fmt::format("{} of {}: {}.", unread.item, join(unread.places), unread.why));
    topology::add_once(commands, '`' + unread.command + '`');
    has_others = has_others || unread.places.size() > 1;
  }
  findings.push_back({"need-more", Severity::info,
                      "Some of the RDMA ports' state could not be read, and is not judged.",
                      join(sentences, " "),
                      fmt::format("On the host, run {}{}.", join(commands),
                                  has_others ? ", and likewise for the other ports" : "")});
}

}  // namespace farspan::advice
