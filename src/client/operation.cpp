#include "client/operation.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

/// Blocks that are written or decoded are gone through twice, so their segments are kept within the
/// processor's cache.
constexpr std::uint32_t kCachedBlocks = 64;
/// With redundancy each job has no more than this under way, which bounds the buffers that parity
/// takes, and what is done again when a node fails.
constexpr std::size_t kReadWindow = 16_MiB;
constexpr std::size_t kWriteWindow = 8_MiB;
constexpr std::size_t kDecodeWindow = 4_MiB;

trace::Wait::Reason reason_to_wait(const Terms& terms) {
  return {terms.writes ? "wait for a write" : "wait for a read", !terms.writes};
}

}  // namespace

Lane& choose_lane(Pool& pool, const Terms& terms) {
  if (terms.lane != nullptr) return *terms.lane;
  return terms.in_background ? pool.next_lane() : pool.home_lane();
}

void check_queue_wait(const Terms& terms, const ClientSettings& settings, Duration waited) {
  if (terms.deadline.time() || waited < *settings.queue_timeout) return;
  fail(ErrorCode::timed_out,
       "earlier work in the CUDA stream has not finished in {}; raise queue-timeout if that is "
       "normal",
       format_duration(waited));
}

Operation::Operation(Region& region, std::span<const Item> items, std::uint64_t bytes, Terms terms)
    : Completion(std::move(terms.mailbox), terms.tag),
      region_(region),
      terms_(std::move(terms)),
      bytes_(bytes),
      home_(*this, choose_lane(region.pool(), terms_)) {
  if (items.size() == 1) {
    only_item_ = items.front();
    items_ = {&only_item_, 1};
  } else {
    many_items_.assign(items.begin(), items.end());
    items_ = many_items_;
  }
  if (terms_.lane != nullptr) return;
  Pool& pool = region.pool();
  const std::uint64_t lanes = std::min<std::uint64_t>(pool.lane_count(), bytes / kBytesPerLane);
  for (std::size_t i = 1; i < lanes; ++i) {
    away_.emplace_back(*this, pool.lane((home_.lane().index() + i) % pool.lane_count()));
  }
}

void Operation::start() {
  if (terms_.backend == nullptr) count_waits(region_.pool().meter(), reason_to_wait(terms_));
  if (terms_.writes) region_.writes().enter(items_, weak_from_this(), ticket_);
  if (!ticket_.must_wait) admitted_.store(true, std::memory_order_relaxed);
  transport::Loop& loop = home_.lane().loop();
  if (terms_.in_background || !loop.try_run([this] { home_.begin(); })) {
    loop.post([self = shared_from_this()] { self->home_.begin(); });
  }
}

void Operation::admit() {
  admitted_ = true;
  home_.lane().loop().post([self = shared_from_this()] { self->home_.proceed(); });
}

void Operation::launch() {
  // Only now: a write that pads the last block must know of any growth that earlier writes saw.
  region_size_ = region_.size();
  if (ticket_.must_wait || terms_.backend != nullptr) times_.started = Clock::now();
  trace::Meter& meter = region_.pool().meter();
  // Until now a device was still at earlier work, and so was not waiting.
  if (terms_.backend != nullptr) count_waits(meter, reason_to_wait(terms_), times_.started);
  if (trace::Tracer* tracer = meter.tracer())
    tracer->transfers.gauge.enter(traced_since_.emplace(times_.started), bytes_);
  const Layout& layout = region_.atlas().layout();
  const bool decodes = region_.atlas().is_decoding();
  std::uint32_t max_blocks = terms_.writes || decodes ? kCachedBlocks : protocol::kGroupBlocks;
  if (terms_.backend != nullptr) {
    // The least staging that a lane can have is one group.
    const std::uint32_t rows =
        protocol::kGroupBlocks / codec::kRunBlocks / layout.redundancy.data();
    max_blocks = std::min(max_blocks, rows * codec::kRunBlocks);
  }
  plan_.emplace(layout, items_, max_blocks,
                terms_.writes ? Plan::Rows::always : Plan::Rows::where_whole);
  if (layout.redundancy != Redundancy()) {
    max_under_way_ = decodes ? kDecodeWindow : kReadWindow;
    if (terms_.writes) max_under_way_ = kWriteWindow;
  }
  if (away_.empty()) return;
  running_jobs_ += away_.size();
  for (Job& job : away_) job.lane().loop().post([&job] { job.begin(); });
}

std::optional<Segment> Operation::next_segment() {
  std::unique_lock lock(mutex_, std::defer_lock);
  if (!away_.empty()) lock.lock();
  if (plan_->done()) return std::nullopt;
  return plan_->next();
}

std::string Operation::describe() const {
  const std::string where = items_.size() == 1 ? fmt::format("at offset {}", items_.front().offset)
                                               : fmt::format("in {} ranges", items_.size());
  return fmt::format("cannot {} {} {} of {}", terms_.writes ? "write" : "read", format_size(bytes_),
                     where, region_.describe());
}

void Operation::fail(const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (done() || error_) return;
  error_ = make_error(cause.code(), "{}: {}", describe(), cause.what());
  failed_ = true;
  const auto stop = [this](Job& job) {
    job.lane().loop().post([self = shared_from_this(), &job] { job.stop(); });
  };
  stop(home_);
  for (Job& job : away_) stop(job);
}

void Operation::on_job_ended() {
  if (--running_jobs_ != 0) return;
  times_.finished = Clock::now();
  if (terms_.on_ending) terms_.on_ending();
  std::unique_lock lock(mutex_);
  count_ending();
  if (terms_.writes) {
    if (error_) region_.writes().note_failure(*error_);
    region_.writes().note_outcome(items_, ticket_.number, error_.has_value());
    for (const auto& follower : region_.writes().leave(ticket_)) follower->admit();
  }
  complete(std::move(lock));
}

void Operation::count_ending() {
  using trace::Meter;
  Meter& meter = region_.pool().meter();
  Meter::Outcome outcome = error_ ? Meter::Outcome::failed : Meter::Outcome::succeeded;
  if (error_ && error_->code() == ErrorCode::cancelled) outcome = Meter::Outcome::cancelled;
  meter.count(terms_.writes ? Meter::Kind::write : Meter::Kind::read, outcome, error_ ? 0 : bytes_,
              times_.finished - started_);
  if (!traced_since_) return;
  meter.tracer()->transfers.gauge.leave(*traced_since_, times_.finished, bytes_,
                                        error_ ? std::nullopt : std::optional(bytes_));
  meter.tracer()->add({.verb = terms_.writes   ? "write"
                               : is_prefetch() ? "read ahead"
                                               : "read",
                       .from = *traced_since_,
                       .to = times_.finished,
                       .bytes = bytes_,
                       .trouble = error_ ? to_string(error_->code()).data() : nullptr});
}

std::optional<TransferTimes> Operation::times() const {
  return done() && !error_ ? std::optional(times_) : std::nullopt;
}

bool Operation::wait_until(Clock::time_point limit) {
  return done() || await(home_.lane().loop(), !terms_.in_background, limit);
}

void Operation::cancel() {
  if (done()) return;
  fail({ErrorCode::cancelled, "it was cancelled"});
  wait_until();
}

void Operation::check() const {
  if (error_) throw Error(*error_);
}

}  // namespace farspan::client
