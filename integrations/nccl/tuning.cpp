#include "tuning.hpp"

#include <fmt/core.h>

#include <bit>

namespace farspan::nccl {
namespace {

/// A method must take less than this share of the time of NCCL's quickest run.
constexpr double kBeyondNoise = 0.95;
/// NCCL multiplies a cost by 1024 where the method would lose precision, as rings do with FP8.
constexpr float kShunned = 256;

enum Outcome : unsigned { unmeasured, grouped, uncompared, unavailable, as_fast, chosen };

constexpr std::array kReasons{
    "no run covers this size", "it is one of many in a group, which the runs do not measure",
    "no run shows how fast NCCL's own choice is; add one without NCCL_ALGO and NCCL_PROTO",
    "the faster runs used what NCCL does not offer here",
    "no run is clearly faster than its own choice"};

}  // namespace

std::optional<Method> Costs::resolve(const Method& method) const {
  if (!are_estimates && !(method.algorithm && method.protocol)) return std::nullopt;
  std::optional<Method> best;
  for (unsigned index = 0; index < entries.size(); ++index) {
    const Method each{index / protocols, index % protocols};
    const bool is_allowed = method.algorithm.value_or(*each.algorithm) == each.algorithm &&
                            method.protocol.value_or(*each.protocol) == each.protocol;
    if (is_allowed && entries[index] >= 0 && (!best || entries[index] < of(*best))) best = each;
  }
  return best;
}

struct Tuning::Decision {
  Outcome outcome;
  /// What was measured, and the entry that this comes to.
  Method measured{};
  Method entry{};
  double microseconds = 0;
  double own_microseconds = 0;
};

Tuning::Tuning(const Results& results, std::size_t ranks, std::size_t nodes, Log log)
    : log_(log), nodes_(nodes) {
  std::map<std::tuple<unsigned, Method, double>, std::vector<double>> samples;
  std::size_t used = 0;
  for (const Run& run : results.runs) {
    if (run.ranks != ranks || run.nodes != nodes) continue;
    ++used;
    log_.info(fmt::format("{}: {} with {}", run.place, kTunedCollectives[run.collective],
                          to_string(run.method)),
              kLogTuning);
    for (const auto& row : run.rows)
      samples[{run.collective, run.method, row.bytes}].push_back(row.microseconds);
  }
  std::uint64_t digest = 0;
  for (auto& [key, times] : samples) {
    const auto& [collective, method, bytes] = key;
    std::sort(times.begin(), times.end());
    const Times kept{times[times.size() / 2], times.front()};
    curves_[collective][method][bytes] = kept;
    for (const char letter : fmt::format("{} {} {} {} {};", collective, to_string(method), bytes,
                                         kept.median, kept.least))
      digest = (digest ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  }
  log_.info(fmt::format("{} of {} are of {} on {}; {}", used,
                        topology::count_of(results.runs.size(), "run"),
                        topology::count_of(ranks, "rank"), topology::count_of(nodes, "node"),
                        used == 0 ? "every choice is left to NCCL"
                                  : fmt::format("every rank must show the digest {:016x}", digest)),
            kLogInit | kLogTuning);
}

std::optional<Tuning::Times> Tuning::times_at(const Curve& curve, double bytes) {
  const auto above = curve.lower_bound(bytes);
  if (above == curve.end()) return std::nullopt;
  if (above->first == bytes) return above->second;
  if (above == curve.begin()) return std::nullopt;
  const auto& [low_bytes, low] = *std::prev(above);
  const auto& [high_bytes, high] = *above;
  const double share = (bytes - low_bytes) / (high_bytes - low_bytes);
  return Times{low.median + share * (high.median - low.median),
               low.least + share * (high.least - low.least)};
}

Tuning::Decision Tuning::decide(int collective, double bytes, int pipelined,
                                const Costs& costs) const {
  if (pipelined > 1) return {grouped};
  const std::optional<Method> own = costs.resolve({});
  constexpr double kNever = std::numeric_limits<double>::infinity();
  Decision best{.outcome = unmeasured, .microseconds = kNever, .own_microseconds = kNever};
  double barred_microseconds = kNever;
  for (const auto& [method, curve] : curves_[collective]) {
    const std::optional<Times> times = times_at(curve, bytes);
    if (!times) continue;
    best.outcome = uncompared;
    const std::optional<Method> entry = costs.resolve(method);
    if (method == Method{} || (entry && entry == own)) {
      best.own_microseconds = std::min(best.own_microseconds, times->least);
    } else if (!entry || (own && costs.of(*entry) > kShunned * costs.of(*own))) {
      barred_microseconds = std::min(barred_microseconds, times->median);
    } else if (times->median < best.microseconds) {
      best.measured = method;
      best.entry = *entry;
      best.microseconds = times->median;
    }
  }
  if (best.own_microseconds == kNever) return best;
  const double to_beat = kBeyondNoise * best.own_microseconds;
  best.outcome = best.microseconds < to_beat     ? chosen
                 : barred_microseconds < to_beat ? unavailable
                                                 : as_fast;
  return best;
}

void Tuning::report(int collective, std::size_t bytes, const Decision& decision) {
  const Method& measured = decision.measured;
  const unsigned method_number =
      measured.algorithm.value_or(kAlgorithms.size()) * (kProtocols.size() + 1) +
      measured.protocol.value_or(kProtocols.size());
  const std::uint64_t bit =
      std::uint64_t{1} << (decision.outcome + (decision.outcome == chosen ? method_number : 0));
  auto& reported = reported_[collective][std::bit_width(bytes)];
  if ((reported.load(std::memory_order_relaxed) & bit) != 0 || (reported.fetch_or(bit) & bit) != 0)
    return;
  const std::string outcome =
      decision.outcome == chosen
          ? fmt::format("chose {}, which takes {:.1f} us where NCCL's choice takes {:.1f}",
                        to_string(measured), decision.microseconds, decision.own_microseconds)
          : fmt::format("left to NCCL, since {}", kReasons[decision.outcome]);
  log_.info(fmt::format("{} of {} bytes: {}", kTunedCollectives[collective], bytes, outcome),
            kLogInit | kLogTuning);
}

std::optional<Method> Tuning::choose(int collective, std::size_t bytes, int pipelined,
                                     const Costs& costs) noexcept {
  if (collective < 0 || collective >= std::ssize(kTunedCollectives)) return std::nullopt;
  const Decision decision = decide(collective, static_cast<double>(bytes), pipelined, costs);
  // The choice stands even if it cannot be logged, since the other ranks make it too.
  log_.attempt("a choice is not logged", [&] { report(collective, bytes, decision); });
  return decision.outcome == chosen ? std::optional(decision.entry) : std::nullopt;
}

}  // namespace farspan::nccl
