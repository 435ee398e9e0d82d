#include "paging/frame_pool.hpp"

#include <thread>

#include "base/log.hpp"
#include "farspan/error.hpp"

namespace farspan::paging {
namespace {

class AllOf final : public device::Event {
 public:
  AllOf(std::vector<std::shared_ptr<Event>> events, std::shared_ptr<Event> one_more)
      : events_(std::move(events)) {
    if (one_more) events_.push_back(std::move(one_more));
  }

  bool fired() override {
    return std::all_of(events_.begin(), events_.end(), [](auto& event) { return event->fired(); });
  }

 private:
  std::vector<std::shared_ptr<Event>> events_;
};

}  // namespace

FramePool::FramePool(device::Backend& backend, std::size_t bytes, Duration patience)
    : backend_(backend),
      patience_(patience),
      bytes_(bytes),
      memory_(bytes == 0 ? nullptr : backend.allocate(bytes)),
      space_(bytes) {}

FramePool::~FramePool() {
  const Clock::time_point start = Clock::now();
  try {
    for (AllOf uses(other_uses_, last_use_); !uses.fired();) {
      const Duration waited = Clock::now() - start;
      if (waited >= patience_) {
        log::warning("kernels are still using a stream's frames after {}; they are not freed",
                     format_duration(waited));
        static_cast<void>(memory_.release());
        return;
      }
      std::this_thread::sleep_for(std::min<Duration>(waited / 8, 1ms));
    }
  } catch (const Error& error) {
    log::debug("freeing frames of a failed device: {}", error.what());
  }
}

std::optional<Frame> FramePool::take(std::size_t bytes) {
  if (bytes == 0) return Frame{};
  const auto offset = space_.take(cost(bytes));
  if (!offset) return std::nullopt;
  return Frame{memory_->data() + *offset, bytes};
}

void FramePool::give_back(Frame frame) {
  if (frame.size != 0) space_.give_back(frame.data - memory_->data(), cost(frame.size));
}

void FramePool::note_use(Queue queue, std::span<const Queue> others) {
  has_been_used_ = true;
  last_use_ = backend_.record(queue);
  for (Queue other : others) other_uses_.push_back(backend_.record(other));
}

std::unique_ptr<device::Event> FramePool::after_uses(Queue queue) {
  if (!has_been_used_) return nullptr;
  std::erase_if(other_uses_, [](auto& use) { return use->fired(); });
  if (other_uses_.empty()) return backend_.record(queue);
  return std::make_unique<AllOf>(other_uses_, backend_.record(queue));
}

}  // namespace farspan::paging
