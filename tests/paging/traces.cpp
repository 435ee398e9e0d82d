#include "paging/traces.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <list>
#include <numeric>
#include <random>
#include <unordered_map>
#include <utility>

#include "paging/trend.hpp"

namespace farspan::test {
namespace {

constexpr unsigned kPasses = 6;

class Lru {
 public:
  enum class Outcome { hit, prefetched, miss };

  Lru(std::uint64_t frames, bool evicts_early) : frames_(frames), evicts_early_(evicts_early) {}

  Outcome use(std::uint64_t page) {
    const auto known = places_.find(page);
    if (known == places_.end()) {
      ++cost.waits;
      fetch(page, false);
      return Outcome::miss;
    }
    const bool was_prefetched = std::exchange(known->second->second, false);
    order_.splice(was_prefetched && evicts_early_ ? order_.begin() : order_.end(), order_,
                  known->second);
    return was_prefetched ? Outcome::prefetched : Outcome::hit;
  }

  void fetch(std::uint64_t page, bool is_ahead) {
    if (places_.contains(page)) return;
    if (order_.size() == frames_) {
      places_.erase(order_.front().first);
      order_.pop_front();
    }
    places_[page] = order_.insert(order_.end(), {page, is_ahead});
    ++cost.fetches;
  }

  Cost cost;

 private:
  using Order = std::list<std::pair<std::uint64_t, bool>>;
  const std::uint64_t frames_;
  const bool evicts_early_;
  Order order_;
  std::unordered_map<std::uint64_t, Order::iterator> places_;
};

Cost run_leap(const Trace& trace, Lru cache) {
  constexpr unsigned kMostWindow = 8;
  paging::Trend trend(16, 32);
  std::int64_t latest = 0;
  std::int64_t stride = 1;
  unsigned hits = 0;
  unsigned window = 0;
  for (const std::uint64_t page : trace.pages) {
    const Lru::Outcome outcome = cache.use(page);
    if (outcome == Lru::Outcome::hit) continue;
    const std::int64_t step = static_cast<std::int64_t>(page) - std::exchange(latest, page);
    trend.add(step);
    if (outcome == Lru::Outcome::prefetched) {
      ++hits;
      continue;
    }
    const auto majority = trend.majority();
    stride = majority.value_or(stride);
    const unsigned earned =
        hits == 0 ? step == stride : std::min(std::bit_ceil(hits + 1), kMostWindow);
    window = std::max(earned, window / 2);
    hits = 0;
    for (std::int64_t i = 1; i <= window; ++i) {
      const std::int64_t around = i % 2 == 1 ? (i + 1) / 2 : -i / 2;
      cache.fetch(page + (majority ? i : around) * stride, true);
    }
  }
  return cache.cost;
}

}  // namespace

std::vector<Trace> make_traces(std::uint64_t pages, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::uint64_t> in_order(pages);
  std::iota(in_order.begin(), in_order.end(), 0);
  std::vector<std::uint64_t> shuffled = in_order;
  std::shuffle(shuffled.begin(), shuffled.end(), random);

  Trace strided{"strided"};
  for (std::uint64_t lane = 0; lane < 10; lane += 3) {
    for (std::uint64_t page = lane; page < pages; page += 10) strided.pages.push_back(page);
  }
  Trace interleaved{"interleaved"};
  std::array<std::uint64_t, 4> next{0, pages / 2 - 1, pages / 2, 3 * pages / 4};
  constexpr std::array<std::int64_t, 4> kSteps{1, -1, 1, 3};
  for (std::uint64_t i = 0; i < pages / 4; ++i) {
    const std::size_t which = random() % next.size();
    interleaved.pages.push_back(std::exchange(next[which], next[which] + kSteps[which]));
  }
  Trace looping{"looping", {}, true};
  Trace irregular{"repeating irregular", {}, true};
  for (unsigned pass = 0; pass < kPasses; ++pass) {
    looping.pages.insert(looping.pages.end(), in_order.begin(), in_order.end());
    irregular.pages.insert(irregular.pages.end(), shuffled.begin(), shuffled.end());
  }
  std::vector<double> weights(pages);
  for (std::uint64_t rank = 0; rank < pages; ++rank) weights[rank] = std::pow(rank + 1, -0.99);
  std::discrete_distribution<std::uint64_t> rank(weights.begin(), weights.end());
  Trace zipf{"Zipf"};
  Trace uniform{"uniform"};
  for (std::uint64_t i = 0; i < kPasses * pages; ++i) {
    zipf.pages.push_back(shuffled[rank(random)]);
    uniform.pages.push_back(random() % pages);
  }
  return {{"sequential", in_order}, strided, interleaved, looping, irregular, zipf, uniform};
}

Cost cost_of_cache(const Trace& trace, const Region& region, std::uint64_t frames,
                   void (*look)(std::uint64_t offset, ConstBuffer page)) {
  Cache cache = region.cache({.budget = frames * kTracePageBytes, .page_bytes = kTracePageBytes});
  for (const std::uint64_t page : trace.pages) {
    const Pin pin = cache.pin(page * kTracePageBytes, kTracePageBytes);
    look(pin.offset(), {pin.data(), pin.size()});
  }
  return {cache.stats().misses, cache.stats().bytes_read / kTracePageBytes};
}

Cost cost_of_mapping(const Trace& trace, const Region& region, std::uint64_t frames,
                     void (*look)(std::uint64_t offset, ConstBuffer page)) {
  const Mapping mapping = region.map({.budget = frames * kTracePageBytes});
  for (const std::uint64_t page : trace.pages)
    look(page * kTracePageBytes, {mapping.data() + page * kTracePageBytes, 8});
  return {mapping.stats().misses, mapping.stats().bytes_read / kTracePageBytes};
}

Cost cost_of_next_page(const Trace& trace, std::uint64_t frames) {
  Lru cache(frames, false);
  for (const std::uint64_t page : trace.pages) {
    if (cache.use(page) == Lru::Outcome::miss) cache.fetch(page + 1, true);
  }
  return cache.cost;
}

Cost cost_of_leap(const Trace& trace, std::uint64_t frames) {
  const Cost plain = run_leap(trace, {frames, false});
  const Cost early = run_leap(trace, {frames, true});
  return early.waits < plain.waits ? early : plain;
}

}  // namespace farspan::test
