#include "paging/stream.hpp"

#include <bit>

#include "base/fail.hpp"

namespace farspan::paging {
namespace {

/// Bounds the bookkeeping when chunks are tiny.
constexpr std::size_t kMaxAhead = 4096;

/// What keeps one lane busy. A stream on the host fetches only this much at once, and takes the
/// lowest free frame for each next chunk. While the caller keeps up, the same few frames are then
/// used again, still cached; fresh memory, which is slow to touch, is left for when there is time.
constexpr std::uint64_t kFlightBytesPerLane = 8_MiB;
constexpr std::size_t kFlightChunks = 3;

/// Small enough that several are in flight and the first comes soon, large enough to hide what
/// each one costs.
std::uint64_t default_chunk_bytes(std::uint64_t budget) {
  return std::clamp(std::bit_floor(budget / 8), FramePool::cost(1), 16_MiB);
}

}  // namespace

Stream::Stream(std::shared_ptr<client::Region> region, const StreamOptions& options,
               bool feeds_kernel)
    : region_(std::move(region)),
      options_(options),
      backend_(device::backend(options.device)),
      region_size_(region_->size()),
      feeds_kernel_(feeds_kernel) {
  region_->check_access(options_.mode == Mode::write);
  if (options_.order) {
    if (options_.chunk_bytes != 0) {
      fail(ErrorCode::invalid_argument, "a stream takes an order or chunk_bytes, not both");
    }
    for (const Range& range : *options_.order) region_->check_range(range.offset, range.size);
    count_ = options_.order->size();
  } else {
    if (options_.chunk_bytes == 0) options_.chunk_bytes = default_chunk_bytes(options_.budget);
    count_ = divide_up(region_size_, options_.chunk_bytes);
  }
  stats_.frame_bytes = frame_bytes();
  watch_.emplace(*region_, Watch::Kind::stream, options_.budget, largest_chunk());
  frames_.emplace(backend_, stats_.frame_bytes, *region_->pool().settings().queue_timeout);
  const bool is_staged = feeds_kernel_ && !options_.device.is_host();
  if (stats_.frame_bytes != 0 && region_->atlas().has_rails() && !is_staged) {
    enrolment_.emplace(region_->shared_pool(), frames_->memory(), options_.device);
  }
  try {
    const Lock lock(mutex_);
    fetch_ahead();
  } catch (const std::exception&) {
    abandon();
    throw;
  }
}

Range Stream::range_at(std::uint64_t index) const {
  if (options_.order) return (*options_.order)[index];
  const std::uint64_t offset = index * options_.chunk_bytes;
  return {offset, std::min(options_.chunk_bytes, region_size_ - offset)};
}

std::uint64_t Stream::largest_chunk() const {
  if (!options_.order) return std::min(options_.chunk_bytes, region_size_);
  std::uint64_t largest = 0;
  for (const Range& range : *options_.order) largest = std::max(largest, range.size);
  return largest;
}

/// The budget, or less if all the chunks together need less.
std::uint64_t Stream::frame_bytes() const {
  std::uint64_t total = 0;
  for (std::uint64_t i = 0; i < count_ && total <= options_.budget; ++i)
    total += FramePool::cost(range_at(i).size);
  const std::uint64_t largest = FramePool::cost(largest_chunk());
  if (largest > options_.budget) {
    fail(ErrorCode::invalid_argument,
         "cannot stream {} with a budget of {} bytes: its largest chunk needs {}, and twice that "
         "lets it fetch ahead",
         region_->describe(), options_.budget, largest);
  }
  return std::min(total, options_.budget);
}

bool Stream::overlaps_live(Range range) const {
  const auto after = live_.lower_bound(range.offset + range.size);
  return range.size != 0 && after != live_.begin() && std::prev(after)->second > range.offset;
}

void Stream::fetch_ahead() {
  while (fetched_ < count_ && ahead_.size() < kMaxAhead && !is_closed_ && !failure_) {
    if (options_.device.is_host() && flying_chunks_ >= kFlightChunks &&
        flying_bytes_ >= kFlightBytesPerLane * region_->pool().lane_count()) {
      return;
    }
    const Range range = range_at(fetched_);
    // It must see what an earlier chunk of the same bytes is going to write.
    if (overlaps_live(range)) return;
    const auto frame = frames_->take(range.size);
    if (!frame) return;
    if (options_.mode == Mode::write && range.size != 0) {
      live_.emplace(range.offset, range.offset + range.size);
    }
    start(ahead_.emplace_back(Piece{fetched_++, range, *frame, nullptr}), false);
  }
}

void Stream::start(Piece& piece, bool writes) {
  region_->check_access(writes);
  client::Terms terms{.writes = writes,
                      .device = options_.device,
                      .in_background = true,
                      .priority = writes ? Priority::demand : Priority::prefetch,
                      .feeds_kernel = feeds_kernel_};
  if (!options_.device.is_host()) {
    terms.backend = &backend_;
    terms.after = frames_->after_uses(options_.queue);
  }
  if (!writes && options_.device.is_host() && piece.range.size != 0) {
    ++flying_chunks_;
    flying_bytes_ += piece.range.size;
    terms.on_ending = [this, size = piece.range.size] { on_fetched(size); };
  }
  client::Item item{piece.range.offset, piece.frame.data, piece.range.size};
  piece.transfer = region_->start({&item, item.size == 0 ? 0U : 1U}, std::move(terms));
}

void Stream::on_fetched(std::uint64_t size) noexcept {
  --flying_chunks_;
  flying_bytes_ -= size;
  // A lane must not block. If this fails, the next landing or the caller's next call makes up for
  // it.
  const Lock lock(mutex_, std::try_to_lock);
  try {
    if (lock) fetch_ahead();
  } catch (const std::exception&) {
    note_failure(current_error(), false);
  }
}

std::optional<Stream::Piece> Stream::next() {
  Lock lock(mutex_);
  await_next(lock, Clock::time_point::max());
  if (failure_) throw Error(*failure_);
  if (is_closed_) return std::nullopt;
  if (ahead_.empty()) {
    if (fetched_ < count_) refuse_to_wait();
    return std::nullopt;
  }
  Piece piece = std::move(ahead_.front());
  ahead_.pop_front();
  piece.transfer.reset();
  kept_.emplace(piece.index, Kept{piece});
  if (options_.mode == Mode::write) region_->count_open_chunks(1);
  ++stats_.chunks;
  stats_.bytes_read += piece.range.size;
  return piece;
}

bool Stream::is_out_of_frames() const {
  const Lock lock(mutex_);
  return !failure_ && !is_closed_ && ahead_.empty() && fetched_ < count_;
}

bool Stream::wait_until(Clock::time_point limit) {
  Lock lock(mutex_);
  return await_next(lock, limit);
}

/// Returns true once the next piece has landed, the stream has failed or ended, or only the caller
/// can make room.
bool Stream::await_next(Lock& lock, Clock::time_point limit) {
  try {
    while (!failure_ && !is_closed_) {
      reap_write_backs();
      fetch_ahead();
      if (ahead_.empty() && behind_.empty()) break;
      const auto transfer = (ahead_.empty() ? behind_ : ahead_).front().transfer;
      if (transfer && !transfer->done()) {
        if (!await(lock, transfer, limit)) return false;
      } else if (!ahead_.empty()) {
        if (transfer) transfer->check();
        break;
      }
    }
  } catch (const std::exception&) {
    note_failure(current_error(), false);
  }
  return true;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the lock that guards the original is let go.
bool Stream::await(Lock& lock, std::shared_ptr<client::Operation> transfer,
                   Clock::time_point limit) {
  // A GPU is not waiting as long as its queue has work.
  const auto idle = backend_.record(options_.queue);
  Clock::time_point since = Clock::now();
  lock.unlock();
  try {
    const Watch::Wait uncounted(nullptr, {}, since);
    for (const auto start = since; idle && since < limit && !transfer->done() && !idle->fired();) {
      transfer->wait_until(since + std::clamp<Duration>((since - start) / 16, 20us, 1ms));
      since = Clock::now();
    }
  } catch (const Error&) {
    lock.lock();
    throw;
  }
  bool is_done = transfer->done();
  if (!is_done && since < limit) {
    const Watch::Wait wait = watch_->wait(since);
    is_done = transfer->wait_until(limit);
  }
  const Duration waited = Clock::now() - since;
  lock.lock();
  stats_.waited += waited;
  return is_done;
}

void Stream::refuse_to_wait() const {
  const Range range = range_at(fetched_);
  if (overlaps_live(range)) {
    fail(ErrorCode::no_space,
         "chunk {} of a stream that writes {} overlaps a chunk that is still kept; let that go "
         "first",
         fetched_, region_->describe());
  }
  std::uint64_t kept_bytes = 0;
  for (const auto& [index, kept] : kept_) kept_bytes += kept.piece.range.size;
  fail(
      ErrorCode::no_space,
      "a stream over {} has no frame for chunk {} ({}): {} kept chunks pin {} of its budget of {}; "
      "let some go, or raise the budget",
      region_->describe(), fetched_, format_size(range.size), kept_.size(), format_size(kept_bytes),
      format_size(options_.budget));
}

void Stream::use_in(std::uint64_t index, Queue queue) {
  if (queue == options_.queue) return;
  if (options_.device.is_host()) fail(ErrorCode::invalid_argument, "the host has no queues");
  static_cast<void>(backend_.record(queue));  // Refuses a bad one while the caller can be told.
  const Lock lock(mutex_);
  std::vector<Queue>& queues = kept_.at(index).other_queues;
  if (std::find(queues.begin(), queues.end(), queue) == queues.end()) queues.push_back(queue);
}

void Stream::let_go(std::uint64_t index) noexcept {
  const Lock lock(mutex_);
  hand_on(kept_.extract(index).mapped());
  try {
    reap_write_backs();
    fetch_ahead();
  } catch (const std::exception&) {
    note_failure(current_error(), false);
  }
  if (is_closed_ && kept_.empty() && ahead_.empty() && behind_.empty()) free_frames();
}

void Stream::discard(std::uint64_t index) noexcept {
  const Lock lock(mutex_);
  free(kept_.extract(index).mapped().piece);
  if (options_.mode == Mode::write) region_->count_open_chunks(-1);
}

void Stream::write_back_kept() {
  const Lock lock(mutex_);
  is_closed_ = true;
  if (options_.mode != Mode::write) return;
  for (auto& [index, kept] : kept_) {
    hand_on(kept);
    kept.is_written = true;
  }
}

/// Starts the write-back of a piece that the caller has used, or else frees its frame.
void Stream::hand_on(const Kept& kept) noexcept {
  Piece piece = kept.piece;
  const bool writes = options_.mode == Mode::write && !kept.is_written;
  try {
    frames_->note_use(options_.queue, kept.other_queues);
    if (writes) {
      start(piece, true);
      behind_.push_back(piece);
    } else if (!kept.is_written) {
      free(piece);
    }
  } catch (const std::exception&) {
    note_failure(current_error(), writes);
    if (writes) {
      client::WriteOrder& order = region_->writes();
      const client::Item item{piece.range.offset, nullptr, piece.range.size};
      order.note_failure(current_error());
      order.note_outcome({&item, item.size == 0 ? 0U : 1U}, order.latest(), true);
    }
  }
  // Only now, so that a flush that follows is sure to cover the write.
  if (writes) region_->count_open_chunks(-1);
}

void Stream::reap_write_backs() {
  while (!behind_.empty() && (!behind_.front().transfer || behind_.front().transfer->done())) {
    const Piece piece = std::move(behind_.front());
    behind_.pop_front();
    free(piece);
    try {
      if (piece.transfer) piece.transfer->check();
      stats_.bytes_written += piece.range.size;
    } catch (const Error& error) {
      note_failure(error, true);
    }
  }
}

void Stream::note_failure(const Error& error, bool of_write_back) {
  if (!failure_) failure_ = error;
  if (of_write_back && !write_failure_) write_failure_ = error;
}

void Stream::free_frames() {
  enrolment_.reset();
  frames_.reset();
}

void Stream::free(const Piece& piece) {
  frames_->give_back(piece.frame);
  if (piece.range.size != 0) live_.erase(piece.range.offset);
}

void Stream::abandon() noexcept {
  Lock lock(mutex_);
  is_closed_ = true;
  // From the back, so that cancelling one does not start the next.
  for (; !ahead_.empty(); ahead_.pop_back()) {
    if (ahead_.back().transfer) ahead_.back().transfer->cancel();
  }
  for (reap_write_backs(); !behind_.empty(); reap_write_backs()) {
    const auto transfer = behind_.front().transfer;
    lock.unlock();  // So that letting a chunk go never waits for a node.
    transfer->wait_until();
    lock.lock();
  }
  if (kept_.empty()) free_frames();
}

void Stream::close() {
  abandon();
  const Lock lock(mutex_);
  if (write_failure_) throw Error(*write_failure_);
}

StreamStats Stream::stats() const {
  const Lock lock(mutex_);
  return stats_;
}

}  // namespace farspan::paging
