// Why a traced program waited. docs/doctor.md gives the rules in words.

#include <cmath>

#include "advice/checks.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::advice {
namespace {

/// Waiting is a problem from this share of the run, and this many seconds.
constexpr double kWaitShare = 0.25;
constexpr double kThrashingWaitShare = 0.1;
constexpr double kLeastWait = 0.05;
/// With transfers under way for this share of the run, starting them earlier gains little.
constexpr double kBusyShare = 0.75;
/// A slow node takes this many times as long as the middle one, which has had enough requests.
constexpr double kSlowFactor = 4;
constexpr double kLeastRequests = 4;

double quotient(double part, double whole) { return whole > 1e-12 ? part / whole : 0; }

std::string size_text(double bytes) {
  return format_size(static_cast<std::uint64_t>(std::min(bytes, 1e19)));
}

std::string time_text(double seconds) {
  return format_duration(
      std::chrono::duration_cast<Duration>(std::chrono::duration<double>(std::min(seconds, 1e9))));
}

double mean_time(const TraceTotals& totals) { return quotient(totals.summed, totals.count); }
/// These two are means over the time when any was under way.
double mean_depth(const TraceTotals& totals) { return quotient(totals.summed, totals.busy); }
double mean_bytes(const TraceTotals& totals) { return quotient(totals.byte_seconds, totals.busy); }

/// By time, since one burst, such as loading the data, would outweigh the rest in a mean.
bool is_deep(const TraceTotals& totals) { return totals.deep > totals.busy / 2; }

std::string shallow_text(const TraceTotals& totals, std::string_view noun) {
  return fmt::format(
      "for {:.0f}% of the time with {} under way, they were fewer than 32 and under 256 KiB "
      "together",
      100 - 100 * quotient(totals.deep, totals.busy), noun);
}

/// Its requests' bytes count also if they were never answered.
double time_per_byte(const TraceTotals& node) {
  const double asked = quotient(node.byte_seconds, node.summed) * node.count;
  return quotient(node.busy, std::max({node.bytes, asked, 4096 * node.count}));
}

std::string load_text(const TraceTotals& totals, std::string_view noun) {
  return fmt::format("{:.1f} {} and {} were in flight on average, moving {}/s", mean_depth(totals),
                     noun, size_text(mean_bytes(totals)),
                     size_text(quotient(totals.bytes, totals.busy)));
}

class TraceJudge {
 public:
  TraceJudge(Findings& findings, std::string_view file, const Trace& trace)
      : findings_(findings), file_(printable(file)), trace_(trace) {
    for (const TraceTotals& totals : trace.totals) {
      if (totals.of == "transfers") transfers_ = totals;
      if (totals.of == "requests") requests_ = totals;
      if (totals.of == "copies") copies_ = totals;
      if (totals.of == "waits") waits_ = totals;
      if (totals.of == "waits_for_data") waits_for_data_ = totals;
      if (totals.of == "node") nodes_.push_back(totals);
      if (totals.of == "stream" || totals.of == "cache" || totals.of == "mapping")
        pagers_.push_back(totals);
    }
    double from = HUGE_VAL;
    for (const TraceTotals* totals : {&transfers_, &waits_}) {
      if (totals->count != 0) from = std::min(from, totals->from);
    }
    run_ = std::max({std::max(transfers_.to, waits_.to) - from, transfers_.busy, waits_.busy});
  }

  void judge() {
    const bool thrashes = check_thrashing();
    const bool has_slow_node = check_nodes();
    // Either of those fills the link and keeps the device waiting, so it is named instead.
    if (!thrashes && !has_slow_node && is_long(waits_, kWaitShare)) explain_waits();
    check_wholeness();
    if (run_ == 0) return;
    add("trace-summary", Severity::info, "What the trace covers.",
        fmt::format("{}. {:.0f} transfers moved {}, and were under way for {}", waited(),
                    transfers_.count, size_text(transfers_.bytes), share(transfers_)),
        "For each fetch, copy and wait, open the file at ui.perfetto.dev.");
  }

 private:
  void add(const char* code, Severity severity, std::string cause, const std::string& evidence,
           std::string fix) {
    findings_.push_back({code, severity, std::move(cause), fmt::format("{}: {}.", file_, evidence),
                         std::move(fix)});
  }

  [[nodiscard]] bool is_long(const TraceTotals& totals, double least_share) const {
    return totals.busy >= kLeastWait && totals.busy >= least_share * run_;
  }
  [[nodiscard]] std::string share(const TraceTotals& totals) const {
    return fmt::format("{:.0f}%", std::min(100 * quotient(totals.busy, run_), 100.0));
  }
  [[nodiscard]] std::string waited() const {
    return fmt::format("The program waited for {} of {}", share(waits_), time_text(run_));
  }

  bool check_thrashing() {
    bool thrashes = false;
    for (const TraceTotals& pager : pagers_) {
      const double again = std::min(pager.refetched_bytes, pager.fetched_bytes);
      if (again == 0 || again < pager.fetched_bytes / 2 || again < pager.budget ||
          pager.evicted_bytes < again / 2)
        continue;
      const bool hurts = is_long(pager, kThrashingWaitShare);
      thrashes |= hurts;
      add("thrashing", hurts ? Severity::warning : Severity::info,
          fmt::format("A {} {} evicts pages that it needs again{}.", pager.of, pager.subject,
                      hurts ? "" : ", though the program seldom waits for them"),
          fmt::format("With a budget of {} it touched {} in pages of {}, and evicted {}. Of the {} "
                      "that it fetched, {:.0f}% had been fetched before. The program waited for it "
                      "for {} of {}",
                      size_text(pager.budget), size_text(pager.touched_bytes),
                      size_text(pager.unit_bytes), size_text(pager.evicted_bytes),
                      size_text(pager.fetched_bytes), 100 * quotient(again, pager.fetched_bytes),
                      share(pager), time_text(run_)),
          fmt::format("Raise the budget; {} holds all that it touched. Or work in blocks that fit "
                      "the budget, or use a stream if the order is known.{}",
                      size_text(std::max(pager.touched_bytes, pager.budget) * 1.25),
                      pager.of == "cache" ? " A tier or smaller pages may help too." : ""));
    }
    return thrashes;
  }

  /// A node that only has more to do takes longer for a request but not for a byte, and one with
  /// smaller requests the other way round.
  bool check_nodes() {
    std::map<std::string, std::vector<const TraceTotals*>> middles;  // By transport.
    for (const TraceTotals& node : nodes_) {
      if (node.count >= kLeastRequests && node.least != 0) middles[node.transport].push_back(&node);
    }
    for (auto& [transport, alike] : middles) {
      std::sort(alike.begin(), alike.end(),
                [](const auto* a, const auto* b) { return mean_time(*a) < mean_time(*b); });
    }
    bool has_slow_node = false;
    for (const TraceTotals& node : nodes_) {
      const auto& alike = middles[node.transport];
      if (alike.empty()) continue;
      const TraceTotals& middle = *alike[(alike.size() - 1) / 2];
      if (mean_time(node) <= kSlowFactor * mean_time(middle) ||
          time_per_byte(node) <= kSlowFactor * time_per_byte(middle) || !is_long(node, 0.1))
        continue;
      const bool hurts = is_long(waits_, kWaitShare) && node.busy >= waits_.busy / 2;
      has_slow_node |= hurts;
      add("slow-node", hurts ? Severity::warning : Severity::info,
          fmt::format("Node {}, or the way to it, is much slower than the others{}.", node.subject,
                      hurts ? "" : ", though the program seldom waits for it"),
          fmt::format("Its {:.0f} requests took {} on average and moved {}/s, against {} and {}/s "
                      "for node {}. It owed replies for {} of the time. {}",
                      node.count, time_text(mean_time(node)),
                      size_text(quotient(node.bytes, node.busy)), time_text(mean_time(middle)),
                      size_text(quotient(middle.bytes, middle.busy)), middle.subject, share(node),
                      waited()),
          fmt::format("Look at its load and spill with `farspan top`, and at its NIC with `farspan "
                      "doctor` on its host. `farspan drain {}` moves its data away; with "
                      "redundancy, reads go around it.",
                      node.subject));
    }
    return has_slow_node;
  }

  void explain_waits() {
    if (!is_long(transfers_, kBusyShare)) {
      return starved(fmt::format("nothing was being fetched for {:.0f}% of the time",
                                 100 - 100 * quotient(transfers_.busy, run_)));
    }
    if (is_long(copies_, kBusyShare) && copies_.busy > requests_.busy && is_deep(copies_)) {
      return saturated("the link between the host and the device", copies_, "copies", "",
                       "Check the slot with `farspan doctor --measure`, or move fewer bytes.");
    }
    // Reads from shared memory make no requests.
    if (requests_.busy < transfers_.busy / 2) {
      if (!is_deep(transfers_)) return starved(shallow_text(transfers_, "transfers"));
      return saturated("copying from shared memory", transfers_, "transfers", "",
                       "Raise `threads` if there are idle cores, or move fewer bytes.");
    }
    explain_requests();
  }

  /// On a full link requests queue, and take far longer than the quickest. On one that is only
  /// long, they all take the same.
  void explain_requests() {
    double unloaded = 0;
    for (const TraceTotals& node : nodes_) unloaded += node.count * node.least;
    const bool queues = unloaded != 0 && requests_.summed >= 2 * unloaded;
    const std::string times = fmt::format(". A request took {} on average, and {} at best",
                                          time_text(mean_time(requests_)),
                                          time_text(quotient(unloaded, requests_.count)));
    if (unloaded == 0) return cannot_tell("no request was answered", "Run `farspan status`.");
    if (!is_deep(requests_)) return starved(shallow_text(requests_, "requests") + times);
    if (mean_depth(requests_) < 2) {
      return cannot_tell(
          "its requests were large and came one at a time, which a full link and a "
          "distant node slow down alike",
          "Keep several transfers under way, as a stream does, and trace it again.");
    }
    if (!queues)
      return starved("requests did not queue: " + load_text(requests_, "requests") + times);
    saturated(
        nodes_.size() == 1 ? "the link to node " + nodes_.front().subject : "the link to the nodes",
        requests_, "requests", times,
        "Fetching further ahead will not help. Move fewer bytes, or take a faster path: "
        "`farspan paths` shows what was chosen. If the rate is far below the link's, look "
        "for neighbours or a busy node with `farspan top`, and raise `threads`.");
  }

  void saturated(std::string_view path, const TraceTotals& load, std::string_view noun,
                 std::string_view more, const char* fix) {
    add("saturated-link", Severity::warning,
        fmt::format("The program needs data faster than {} gives it.", path),
        fmt::format("{}. For {} of that time there were {} under way: {}{}", waited(), share(load),
                    noun, load_text(load, noun), more),
        fix);
  }

  void starved(const std::string& why) {
    if (!is_long(waits_for_data_, kWaitShare)) {
      return cannot_tell("much of that was for writes, and " + why,
                         "Start writes early and wait for them late, several at a time.");
    }
    std::string fix =
        "Ask for data before it is needed, and for more at once: use a stream, gather many ranges "
        "or keys in one call, or start several transfers before waiting for the first.";
    std::string most;
    const auto pager = std::max_element(pagers_.begin(), pagers_.end(),
                                        [](auto& a, auto& b) { return a.busy < b.busy; });
    if (pager != pagers_.end() && pager->busy >= waits_for_data_.busy / 2) {
      most = fmt::format(". Most waits were for a {} {}, with a budget of {} and {} of {}",
                         pager->of, pager->subject, size_text(pager->budget),
                         pager->of == "stream" ? "chunks" : "pages", size_text(pager->unit_bytes));
      fix = pager->of == "stream"
                ? "Give the stream a budget of more chunks, at least four, and let each chunk go "
                  "as soon as it has been used."
                : "Leave prefetch on, give will_need hints, or use a stream if the order is known.";
    }
    add("starved-device", Severity::warning,
        "The computation stands still while the link has room: data is asked for too late, or too "
        "little at a time.",
        fmt::format("{}, yet {}{}", waited(), why, most), std::move(fix));
  }

  void cannot_tell(const std::string& why, const char* fix) {
    add("need-more", Severity::info, "The trace does not show why the program waited.",
        fmt::format("{}, but {}", waited(), why), fix);
  }

  void check_wholeness() {
    if (run_ == 0) {
      add("need-more", Severity::info, "The trace has nothing to judge.",
          "It has no transfer and no wait",
          "Trace a longer run. Reads of up to 256 KiB from shared memory leave no event.");
    }
    std::vector<std::string> flaws;
    if (!trace_.has_ended)
      flaws.emplace_back("it has no end, since it was cut off or its connection was never closed");
    if (trace_.damaged != 0)
      flaws.push_back(fmt::format("{:.0f} of its records cannot be read", trace_.damaged));
    if (trace_.dropped != 0)
      flaws.push_back(fmt::format("{:.0f} events were dropped", trace_.dropped));
    if (flaws.empty()) return;
    add("trace-incomplete", Severity::info, "Part of the trace is missing.",
        topology::join(flaws, "; "),
        "The findings rest on the last totals that could be read, which count dropped events too. "
        "For a whole timeline, trace a shorter run and close the pool.");
  }

  Findings& findings_;
  const std::string file_;
  const Trace& trace_;
  TraceTotals transfers_, requests_, copies_, waits_, waits_for_data_;
  std::vector<TraceTotals> nodes_, pagers_;
  /// From the first transfer or wait to the last, in seconds.
  double run_ = 0;
};

}  // namespace

void check_trace(Findings& findings, std::string_view file, const Trace& trace) {
  TraceJudge(findings, file, trace).judge();
}

}  // namespace farspan::advice
