#include "paging/frame_pool.hpp"

#include "paging/uses.hpp"

namespace farspan::paging {

FramePool::FramePool(device::Backend& backend, std::size_t bytes, Duration patience)
    : backend_(backend),
      patience_(patience),
      bytes_(bytes),
      memory_(bytes == 0 ? nullptr : backend.allocate(bytes)),
      space_(bytes) {}

FramePool::~FramePool() {
  if (!await_last_use(AllOf(other_uses_, last_use_), patience_))
    static_cast<void>(memory_.release());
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
