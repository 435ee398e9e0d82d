#include "collective/cost.hpp"

#include <fmt/core.h>

#include <bit>
#include <map>
#include <set>

#include "base/units.hpp"
#include "collective/program.hpp"
#include "collective/signature.hpp"
#include "collective/trees.hpp"

namespace farspan::collective {
namespace {

constexpr double microseconds_per_byte(double gb_per_s) { return 1 / (1000 * gb_per_s); }

/// Planning figures for one pair of ranks.
struct LinkCost {
  /// Microseconds from one to the other, and of a core's time for each batch of messages.
  double hop = 0;
  double batch = 0;
  /// A core's time for each byte that it sends or receives.
  double rate = 0;
};

constexpr LinkCost kShmCost{0.15, 0.03, microseconds_per_byte(20)};
constexpr LinkCost kFarShmCost{0.35, 0.03, microseconds_per_byte(12)};
constexpr LinkCost kTcpCost{12, 3, microseconds_per_byte(6)};
constexpr LinkCost kRdmaCost{3, 0.3, microseconds_per_byte(12)};
constexpr double kStepCost = 0.03;
constexpr double kCombineRate = microseconds_per_byte(50);
constexpr double kBetweenSocketsRate = microseconds_per_byte(16);
constexpr double kUnknownNicGbPerS = 3;

const LinkCost& link_cost(const Seating& seating, unsigned a, unsigned b) {
  const Transport transport = seating.transport(a, b);
  if (transport == Transport::shm) return seating.are_neighbours(a, b) ? kShmCost : kFarShmCost;
  return transport == Transport::rdma ? kRdmaCost : kTcpCost;
}

/// For all that crosses from the place of `a` to where `b` is.
double boundary_rate(const Seating& seating, unsigned a, unsigned b) {
  const protocol::RankCard& card = seating.card(a);
  if (card.machine == seating.card(b).machine) return kBetweenSocketsRate;
  const bool is_rdma = seating.transport(a, b) == Transport::rdma;
  const double mbit_per_s = is_rdma ? card.rdma_mbit_per_s : card.tcp_mbit_per_s;
  return microseconds_per_byte(mbit_per_s == 0 ? kUnknownNicGbPerS : mbit_per_s / 8000);
}

/// What a collective with a root costs hardly depends on which that is.
Shape typical_shape(const Seating& seating, Collective collective, Algorithm algorithm) {
  return {collective, algorithm, is_pairwise(collective) ? seating.size() - 1 : 0};
}

}  // namespace

const std::vector<CostModel::Profile>& CostModel::profiles(Collective collective) const {
  Profiles& known = profiles_[static_cast<std::size_t>(collective)];
  std::call_once(known.made, [&] {
    for (const Algorithm algorithm : algorithms_of(collective)) {
      Profile& profile = known.each.emplace_back(Profile{algorithm});
      if (seating_.size() == 1) continue;
      add_way(profile, collective);
      // The root's machine, and one that is like most.
      add_load(profile, collective, 0);
      const unsigned other = seating_.rank_at(seating_.size() / 2);
      if (seating_.card(other).machine != seating_.card(0).machine)
        add_load(profile, collective, other);
    }
  });
  return known.each;
}

void CostModel::add_way(Profile& profile, Collective collective) const {
  const unsigned size = seating_.size();
  const auto add_hop = [&](Profile& way, unsigned a, unsigned b, unsigned times) {
    const LinkCost& link = link_cost(seating_, a, b);
    way.hops += times;
    way.latency += times * link.hop;
    way.way_rate += times * 2 * link.rate;
  };
  if (algorithms_of(collective).size() == 1 || profile.algorithm == Algorithm::direct) {
    const unsigned hops = collective == Collective::barrier ? std::bit_width(size - 1) : 1;
    return add_hop(profile, 0, seating_.rank_at(size - 1), hops);
  }
  const Forest forest(seating_, collective, profile.algorithm, 0);
  std::multimap<unsigned, std::pair<unsigned, unsigned>> edges;  // By round.
  for (unsigned rank = 0; rank < size; ++rank) {
    if (const auto parent = forest.branch(0, rank).parent)
      edges.insert({parent->round, {rank, parent->peer}});
  }
  std::vector<Profile> ways(size, profile);
  for (const auto& [round, edge] : edges) {
    Profile way = ways[edge.first];
    add_hop(way, edge.first, edge.second, collective == Collective::all_reduce ? 2 : 1);
    if (way.latency > ways[edge.second].latency) ways[edge.second] = way;
    if (way.latency > profile.latency) profile = way;
  }
}

/// Goes through the schedules of all ranks on the machine of `member`.
void CostModel::add_load(Profile& profile, Collective collective, unsigned member) const {
  struct Flow {
    double bytes = 0;
    double rate = 0;
  };
  // By direction, and by place; the whole machine has none.
  std::map<std::pair<bool, std::vector<std::string>>, Flow> flows;
  const Shape shape = typical_shape(seating_, collective, profile.algorithm);
  for (unsigned rank = 0; rank < (is_pairwise(collective) ? 1 : seating_.size()); ++rank) {
    const protocol::RankCard& card = seating_.card(rank);
    if (card.machine != seating_.card(member).machine) continue;
    const Schedule schedule = make_schedule(seating_, shape, rank);
    profile.parts = schedule.parts;
    profile.slice_bytes = slice_bytes(schedule, seating_.message_bytes());
    std::set<std::tuple<bool, unsigned, unsigned>> batches;
    double overhead = kStepCost * static_cast<double>(schedule.steps.size());
    double rate = 0;
    unsigned messages = 0;
    for (const Step& step : schedule.steps) {
      const double share = step.is_word() ? 0 : 1.0 / schedule.parts;
      if (step.with.kind != Place::Kind::none) rate += share * kCombineRate;
      const bool sends = step.to.is_peer();
      if (!sends && !step.from.is_peer()) continue;
      const unsigned peer = sends ? step.to.peer : step.from.peer;
      const LinkCost& link = link_cost(seating_, rank, peer);
      rate += share * link.rate;
      if (batches.emplace(sends, peer, step.round).second) {
        overhead += link.batch;
        messages += sends ? 1 : 0;
      }
      const bool leaves_machine = seating_.card(peer).machine != card.machine;
      if (!leaves_machine && seating_.are_neighbours(rank, peer)) continue;
      Flow& flow = flows[{sends, leaves_machine ? std::vector<std::string>() : card.place}];
      flow.bytes += share;
      flow.rate += share * boundary_rate(seating_, rank, peer);
    }
    profile.messages = std::max(profile.messages, messages);
    profile.overhead = std::max(profile.overhead, overhead);
    profile.rank_rate = std::max(profile.rank_rate, rate);
  }
  for (const auto& [key, flow] : flows) {
    if (flow.rate <= profile.crossing_rate) continue;
    profile.crossing_rate = flow.rate;
    profile.crossings = flow.bytes;
    profile.crosses_hosts = key.second.empty();
  }
}

double CostModel::estimate(const Profile& profile, std::uint64_t bytes) const {
  const auto all = static_cast<double>(bytes);
  const double load = std::max(profile.rank_rate, profile.crossing_rate);
  // The first slices fill the pipeline, and the rest follow at the pace of its narrowest point.
  const double wave = std::max(1.0, 1.0 * profile.parts * profile.slice_bytes);
  const double first = std::min(all, wave);
  const double filling = std::max(load, profile.way_rate / profile.parts);
  // Each later slice takes its batches again.
  const double pace = std::max(profile.rank_rate + profile.overhead / wave, profile.crossing_rate);
  return profile.latency + profile.overhead + filling * first + pace * (all - first);
}

Algorithm CostModel::choose(Collective collective, std::uint64_t bytes) const {
  const std::uint64_t key = std::min(bytes, 1024_TiB) << 4U | static_cast<unsigned>(collective);
  const std::uint64_t latest = latest_.load(std::memory_order_relaxed);
  if (latest >> 4U == key) return static_cast<Algorithm>(latest & 0xFU);
  const std::span<const Algorithm> algorithms = algorithms_of(collective);
  if (algorithms.size() == 1) return algorithms[0];
  Algorithm best{};
  double least = 0;
  for (const Profile& profile : profiles(collective)) {
    const double time = estimate(profile, bytes);
    if (best != Algorithm{} && time >= least) continue;
    best = profile.algorithm;
    least = time;
  }
  latest_.store(key << 4U | static_cast<unsigned>(best), std::memory_order_relaxed);
  return best;
}

Choice CostModel::explain(Collective collective, std::uint64_t bytes) const {
  Choice choice{choose(collective, bytes)};
  const auto all = static_cast<double>(bytes);
  for (const Profile& profile : profiles(collective)) {
    std::string basis = fmt::format(
        "hops on the longest way: {} ({:.3g} us); batches from the busiest rank: {} ({:.3g} us); "
        "its copying and adding: {:.0f} us",
        profile.hops, profile.latency, profile.messages, profile.overhead, profile.rank_rate * all);
    if (profile.crossings != 0) {
      basis += fmt::format("; across the boundary of a {}: {} ({:.0f} us)",
                           profile.crosses_hosts ? "host" : "domain within a host",
                           format_size(static_cast<std::uint64_t>(profile.crossings * all)),
                           profile.crossing_rate * all);
    }
    choice.estimates.push_back({profile.algorithm, estimate(profile, bytes), std::move(basis)});
  }
  std::stable_sort(choice.estimates.begin(), choice.estimates.end(),
                   [](const auto& a, const auto& b) { return a.microseconds < b.microseconds; });
  const Choice::Estimate& best = choice.estimates[0];
  const auto second =
      std::find_if(choice.estimates.begin(), choice.estimates.end(),
                   [&](auto& other) { return other.microseconds > best.microseconds; });
  choice.reason = fmt::format("{} of {} among {} ranks takes {}", to_string(collective),
                              format_size(bytes), seating_.size(), to_string(best.algorithm));
  if (choice.estimates.size() == 1) {
    choice.reason += ", its only algorithm.";
  } else if (second == choice.estimates.end()) {
    choice.reason += ", since all would take equally long.";
  } else {
    choice.reason +=
        fmt::format(", for which the model expects {:.1f} us against {:.1f} us for {}.",
                    best.microseconds, second->microseconds, to_string(second->algorithm));
  }
  return choice;
}

}  // namespace farspan::collective
