#include "paging/feed.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "paging/uses.hpp"

namespace farspan::paging {

using kernel::Belt;

Feed::Feed(const std::shared_ptr<client::Region>& region, const StreamOptions& options)
    : region_(region), backend_(device::backend(options.device)), queue_(options.queue) {
  check_queue(options.device, queue_);
  static_cast<void>(backend_.record(queue_));  // Refuses a bad one.
  parts_->near = backend_.allocate(sizeof(kernel::NearWord));
  backend_.clear({parts_->near->data(), sizeof(kernel::NearWord)});
  parts_->shared = backend_.allocate_staging(sizeof(Belt::Board));
  board_ = new (parts_->shared->data()) Belt::Board{};

  parts_->queue = backend_.make_queue();
  StreamOptions own = options;
  own.queue = parts_->queue.get();
  belt_ = {
      .count = parts_->stream.emplace(region, own, true).chunk_count(),
      .patience = static_cast<kernel::Word>(
          std::chrono::nanoseconds(*region->pool().settings().queue_timeout).count()),
      .board = reinterpret_cast<Belt::Board*>(backend_.address_of_staging(parts_->shared->data())),
      .taken = reinterpret_cast<kernel::NearWord*>(parts_->near->data())};
  thread_ = start_thread("farspan-feed", [this] { run(); });
}

Feed::~Feed() {
  stop();
  if (has_kernel_ended_ ||
      await_queue(backend_, queue_, *region_->pool().settings().queue_timeout)) {
    let_all_go();
  } else {
    parts_->stream->abandon();
    static_cast<void>(parts_.release());
  }
}

void Feed::run() noexcept {
  try {
    Poller poller(*region_->pool().settings().spin);
    while (!is_stopping_ && used_ < belt_.count && board_->gave_up.load() == 0) {
      const bool has_reaped = reap();
      // The stream counts this wait, so it is made only while the kernel has nothing.
      if (offer(Clock::now() + (out_.empty() ? 1ms : 0ms)) || has_reaped) {
        poller.note_work();
      } else if (!out_.empty()) {
        poller.pause();
      }
    }
  } catch (const std::exception&) {
    failure_ = current_error();
  }
  board_->has_ended.store(1);
}

bool Feed::offer(Clock::time_point limit) {
  Stream& stream = *parts_->stream;
  const bool has_slot = out_.empty() || offered_ - out_.front() < Belt::kSlots;
  if (offered_ == belt_.count || !has_slot || !stream.wait_until(limit) ||
      (!out_.empty() && stream.is_out_of_frames())) {
    return false;
  }
  const Stream::Piece piece = stream.next().value();
  out_.push_back(offered_++);
  Belt::Offer& offer = board_->offers[piece.index % Belt::kSlots];
  offer.data = piece.frame.data;
  offer.offset = piece.range.offset;
  offer.size = piece.range.size;
  offer.ready.store(piece.index + 1);
  board_->offered.store(offered_);
  return true;
}

bool Feed::reap() {
  const std::size_t count = std::erase_if(out_, [&](std::uint64_t index) {
    if (board_->done[index % Belt::kSlots].load() != index + 1) return false;
    parts_->stream->let_go(index);
    return true;
  });
  used_ += count;
  return count != 0;
}

void Feed::wait() {
  with_context([&] { return "cannot feed " + region_->describe(); },
               [&] {
                 if (const auto end = backend_.record(queue_)) {
                   await_progress(*end, *region_->pool().settings().queue_timeout,
                                  [&] { return used_.load(); });
                 }
                 has_kernel_ended_ = true;
                 stop();
                 let_all_go();
                 if (failure_) throw Error(*failure_);
                 parts_->stream->close();
                 if (const kernel::Word late = board_->gave_up.load(); late != 0) {
                   fail(ErrorCode::timed_out,
                        "the kernel waited for chunk {} for all of queue-timeout; if another was "
                        "launched for the first time meanwhile, set CUDA_MODULE_LOADING=EAGER",
                        late - 1);
                 }
                 if (used_ != belt_.count) {
                   fail(ErrorCode::invalid_argument,
                        "only {} of its {} chunks have been used; launch the kernel in the feed's "
                        "queue before waiting, and have it call for_each",
                        used_.load(), belt_.count);
                 }
               });
}

void Feed::stop() noexcept {
  is_stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void Feed::let_all_go() noexcept {
  reap();
  for (const std::uint64_t index : std::exchange(out_, {})) parts_->stream->discard(index);
}

}  // namespace farspan::paging
