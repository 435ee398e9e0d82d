#include "client/trace/meter.hpp"

#include <unistd.h>

#include <bit>

#include "base/units.hpp"

namespace farspan::client::trace {
namespace {

/// Each power of two of nanoseconds, up to three days, is cut into eight buckets.
constexpr unsigned kBucketBits = 3;
constexpr std::uint64_t kBucketSteps = 1U << kBucketBits;
constexpr unsigned kLatencyBits = 48;
constexpr std::size_t kLatencyBuckets = (kLatencyBits - kBucketBits + 1) * kBucketSteps;

std::size_t bucket_of(std::uint64_t nanos) {
  nanos = std::min(nanos, (std::uint64_t{1} << kLatencyBits) - 1);
  const std::uint64_t shift = std::bit_width(nanos >> (kBucketBits + 1));
  return shift * kBucketSteps + (nanos >> shift);
}

std::uint64_t middle_of(std::size_t bucket) {
  const std::uint64_t shift = std::max<std::uint64_t>(bucket / kBucketSteps, 1) - 1;
  return ((bucket - shift * kBucketSteps) << shift) + (std::uint64_t{1} << shift) / 2;
}

class Counter {
 public:
  void add(std::uint64_t amount) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void raise(std::uint64_t least) {
    for (std::uint64_t known = get(); known < least;)
      value_.compare_exchange_weak(known, least, std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

thread_local unsigned waits_of_thread = 0;

}  // namespace

struct alignas(64) Meter::Share {
  struct Operations {
    Counter failed, cancelled, bytes, nanos, longest;
    std::array<Counter, kLatencyBuckets> succeeded;
  };
  Counter hits, misses, waited;
  std::array<Operations, 5> operations;  // By kind.
};

Meter::Meter(const std::string& trace_path)
    : tracer_(trace_path.empty() ? nullptr : std::make_unique<Tracer>(trace_path)) {}

Meter::~Meter() {
  for (const auto& share : shares_) delete share.load();
}

Meter::Share& Meter::own_share() {
  std::atomic<Share*>& place = shares_[thread_number() % shares_.size()];
  Share* known = place.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto fresh = std::make_unique<Share>();
  return place.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

void Meter::count(Kind kind, Outcome outcome, std::uint64_t bytes, Duration took) {
  Share::Operations& own = own_share().operations[static_cast<std::size_t>(kind)];
  own.bytes.add(bytes);
  if (outcome != Outcome::succeeded)
    return (outcome == Outcome::failed ? own.failed : own.cancelled).add(1);
  const std::uint64_t nanos = std::chrono::nanoseconds(took).count();
  own.succeeded[bucket_of(nanos)].add(1);
  own.nanos.add(nanos);
  own.longest.raise(nanos);
}

void Meter::count_keys(std::uint64_t hits, std::uint64_t misses) {
  Share& own = own_share();
  own.hits.add(hits);
  own.misses.add(misses);
}

void Meter::count_wait(Duration waited) {
  own_share().waited.add(std::chrono::nanoseconds(waited).count());
}

OperationStats Meter::read(Kind kind) const {
  OperationStats stats;
  std::array<std::uint64_t, kLatencyBuckets> buckets{};
  std::uint64_t succeeded = 0;
  std::uint64_t nanos = 0;
  std::uint64_t longest = 0;
  for (const auto& place : shares_) {
    const Share* share = place.load(std::memory_order_acquire);
    if (share == nullptr) continue;
    const Share::Operations& own = share->operations[static_cast<std::size_t>(kind)];
    stats.failed += own.failed.get();
    stats.cancelled += own.cancelled.get();
    stats.bytes += own.bytes.get();
    nanos += own.nanos.get();
    longest = std::max(longest, own.longest.get());
    for (std::size_t i = 0; i < buckets.size(); ++i) buckets[i] += own.succeeded[i].get();
  }
  for (const std::uint64_t count : buckets) succeeded += count;
  stats.count = succeeded + stats.failed + stats.cancelled;
  if (succeeded == 0) return stats;
  const auto percentile = [&](std::uint64_t percent) {
    std::size_t bucket = 0;
    for (std::uint64_t seen = buckets[0]; seen < divide_up(succeeded * percent, 100);)
      seen += buckets[++bucket];
    return std::chrono::nanoseconds(std::min(middle_of(bucket), longest));
  };
  stats.mean = std::chrono::nanoseconds(nanos / succeeded);
  stats.p50 = percentile(50);
  stats.p90 = percentile(90);
  stats.p99 = percentile(99);
  stats.longest = std::chrono::nanoseconds(longest);
  return stats;
}

ClientStats Meter::read() const {
  ClientStats stats{.elapsed = Clock::now() - started_,
                    .reads = read(Kind::read),
                    .writes = read(Kind::write),
                    .gets = read(Kind::get),
                    .puts = read(Kind::put),
                    .queries = read(Kind::query)};
  for (const auto& place : shares_) {
    const Share* share = place.load(std::memory_order_acquire);
    if (share == nullptr) continue;
    stats.hits += share->hits.get();
    stats.misses += share->misses.get();
    stats.waited += std::chrono::nanoseconds(share->waited.get());
  }
  if (tracer_) {
    stats.trace_file = tracer_->path();
    stats.trace_events_dropped = tracer_->dropped();
  }
  return stats;
}

template <class Visit>
void Wait::for_each_gauge(Tracer& tracer, Visit visit) const {
  visit(tracer.waits.gauge);
  if (reason_.is_for_data) visit(tracer.waits_for_data.gauge);
  if (reason_.pager != nullptr) visit(reason_.pager->track.gauge);
}

Wait::Wait(Meter* meter, Reason reason, Clock::time_point since)
    : meter_(waits_of_thread++ == 0 ? meter : nullptr), reason_(reason), since_(since) {
  if (meter_ == nullptr || meter_->tracer() == nullptr) return;
  for_each_gauge(*meter_->tracer(), [this](Gauge& gauge) { gauge.enter(since_, 0); });
}

Wait::~Wait() {
  --waits_of_thread;
  if (meter_ == nullptr) return;
  const Clock::time_point now = Clock::now();
  meter_->count_wait(now - since_);
  Tracer* tracer = meter_->tracer();
  if (tracer == nullptr) return;
  for_each_gauge(*tracer, [&](Gauge& gauge) { gauge.leave(since_, now, 0, 0); });
  tracer->add({.verb = reason_.text,
               .subject = reason_.pager != nullptr ? &reason_.pager->track.name : nullptr,
               .from = since_,
               .to = now,
               .thread = gettid()});
}

}  // namespace farspan::client::trace
