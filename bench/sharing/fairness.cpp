// Two tenants on one node, behind a shaped link.

#include <future>
#include <thread>

#include "base/fail.hpp"
#include "faults/network.hpp"
#include "sharing/site.hpp"

namespace farspan::bench {
namespace {

constexpr std::uint64_t kLinkBytesPerSecond = 250'000'000;
/// A node counts a link as contested for this long after a neighbour's last request.
constexpr Duration kContestEnd = 2100ms;

void shape(const std::string& interface) {
  const std::string command =
      fmt::format("tc qdisc add dev {} root tbf rate {}bps burst 256kb latency 5ms", interface,
                  kLinkBytesPerSecond);
  if (test::Process({"/bin/sh", "-c", command}).wait() != 0)
    fail(ErrorCode::system, "this failed: {}", command);
}

/// The clients share a core, so none of them polls.
Work start_work(Site& site, unsigned weight, Mode mode, std::uint64_t size, std::uint64_t depth) {
  return {site.connect({.spin = 0s}, weight), {mode, size, depth, 16_MiB}};
}

/// Returns what `own` gives while the neighbour works from before it until after it.
template <class Own>
auto beside(Work& neighbour, Duration time, Own own) {
  const auto other = std::async(std::launch::async, [&] { neighbour.run(time * 3 / 2); });
  std::this_thread::sleep_for(time / 5);
  return own(time);
}

void measure_weights(const Effort& effort, Site& site, Mode mode) {
  Work heavy = start_work(site, 3, mode, 256_KiB, 16);
  Work light = start_work(site, 1, mode, 256_KiB, 16);
  const auto speed_of = [](Work& work) {
    return [&work](Duration time) { return work.gb_per_s(time); };
  };
  const auto both =
      take_turns(effort, {[&](Duration time) { return beside(light, 2 * time, speed_of(heavy)); },
                          [&](Duration time) { return beside(heavy, 2 * time, speed_of(light)); }});
  // Straight away, so that the link still counts as contested.
  const double after = light.gb_per_s(2 * effort.turn);
  if (effort.turns > 1) std::this_thread::sleep_for(kContestEnd);
  fmt::print("| {} | {:.0f} | {:.0f} | {:.2f} | {:.0f} | {:.0f} |\n",
             mode == Mode::read ? "Reads" : "Writes", 1000 * median(both[0]),
             1000 * median(both[1]), ratio(both[0], both[1]), 1000 * after,
             1000 * light.gb_per_s(2 * effort.turn));
}

void measure_small_reads(const Effort& effort, Site& site, std::string_view name, Mode mode) {
  Work small = start_work(site, 1, Mode::read, 4_KiB, 1);
  Work bulk = start_work(site, 1, mode, 1_MiB, 8);
  const auto p99 = [&](Duration time) { return 1e6 * to_seconds(small.run(time).p99); };
  std::vector<double> speeds;
  const auto figures = take_turns(effort, {p99, [&](Duration time) {
                                             auto other = std::async(std::launch::async, [&] {
                                               return bulk.gb_per_s(time * 3 / 2);
                                             });
                                             std::this_thread::sleep_for(time / 5);
                                             const double own = p99(time);
                                             speeds.push_back(1000 * other.get());
                                             return own;
                                           }});
  fmt::print("| {} | {:.0f} | {:.0f} | {:.1f} | {:.0f} |\n", name, median(figures[0]),
             median(figures[1]), ratio(figures[1], figures[0]), median(speeds));
}

}  // namespace

void measure_fairness(const Effort& effort) {
  const faults::Host host(0, false);
  shape("host0");
  std::optional<Site> paced;
  std::optional<Site> unpaced;
  {
    const faults::Host::Visit there = host.visit();
    shape("eth0");
    paced.emplace(true, 256_MiB,
                  std::vector<std::string>{"--bandwidth", std::to_string(kLinkBytesPerSecond)},
                  host.ip());
    unpaced.emplace(true, 256_MiB, std::vector<std::string>{"--bandwidth", "0"}, host.ip());
  }
  fmt::print(
      "| MB/s | Weight 3 | Weight 1 | Ratio | Weight 1, the other just idle | Weight 1 alone |\n"
      "|---|---|---|---|---|---|\n");
  for (const Mode mode : {Mode::read, Mode::write}) measure_weights(effort, *paced, mode);
  fmt::print(
      "\n| The neighbour | p99 alone, us | p99 beside it, us | Ratio | The neighbour's MB/s |\n"
      "|---|---|---|---|---|\n");
  measure_small_reads(effort, *paced, "Reads", Mode::read);
  measure_small_reads(effort, *paced, "Writes", Mode::write);
  measure_small_reads(effort, *unpaced, "Reads, with `--bandwidth 0`", Mode::read);
}

}  // namespace farspan::bench
