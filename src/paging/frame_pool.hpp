#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/range_allocator.hpp"
#include "base/units.hpp"
#include "device/backend.hpp"

namespace farspan::paging {

struct Frame {
  std::byte* data = nullptr;
  std::size_t size = 0;
};

/// One allocation of device memory, handed out as frames of any size. One thread at a time.
class FramePool {
 public:
  /// What a frame for `bytes` takes of the budget.
  static constexpr std::uint64_t cost(std::uint64_t bytes) { return round_up(bytes, 256); }

  /// On destruction it waits up to `patience` for the work that used its frames.
  FramePool(device::Backend& backend, std::size_t bytes, Duration patience);
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;
  ~FramePool();

  /// All frames lie in it. Only if it has any bytes.
  [[nodiscard]] Buffer memory() const { return {memory_->data(), bytes_}; }

  /// Nothing if there is no room now. Work in a queue may still be using the frame's last contents.
  [[nodiscard]] std::optional<Frame> take(std::size_t bytes);
  void give_back(Frame frame);

  /// The work that is in these queues now may be using frames. `queue` is the same in all calls.
  void note_use(Queue queue, std::span<const Queue> others);
  /// What a transfer to or from a frame must wait for. Null if nothing.
  [[nodiscard]] std::unique_ptr<device::Event> after_uses(Queue queue);

 private:
  device::Backend& backend_;
  const Duration patience_;
  const std::size_t bytes_;
  std::unique_ptr<device::Memory> memory_;
  RangeAllocator space_;
  bool has_been_used_ = false;
  std::shared_ptr<device::Event> last_use_;
  std::vector<std::shared_ptr<device::Event>> other_uses_;
};

}  // namespace farspan::paging
