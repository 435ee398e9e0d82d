#pragma once

#include <thread>

#include "farspan/kernel/belt.hpp"
#include "paging/stream.hpp"

namespace farspan::paging {

/// The state behind a public Feed: a stream, and a thread that offers its chunks on a belt. The
/// stream has a queue of its own, since in the kernel's it would wait for that kernel to end.
class Feed {
 public:
  Feed(const std::shared_ptr<client::Region>& region, const StreamOptions& options);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  [[nodiscard]] bool is_inherited() const { return region_->is_inherited(); }
  /// With the device's pointers.
  [[nodiscard]] const kernel::Belt& belt() const { return belt_; }
  void wait();
  [[nodiscard]] StreamStats stats() const { return parts_->stream->stats(); }

 private:
  /// All that a kernel can reach.
  struct Parts {
    std::shared_ptr<void> queue;
    std::optional<Stream> stream;
    std::unique_ptr<device::Memory> near;
    std::unique_ptr<device::Memory> shared;
  };

  void run() noexcept;
  /// These return whether there was anything to do.
  bool offer(Clock::time_point limit);
  bool reap();
  void stop() noexcept;
  /// Only chunks that have been used are written back.
  void let_all_go() noexcept;

  const std::shared_ptr<client::Region> region_;
  device::Backend& backend_;
  Queue queue_;
  std::unique_ptr<Parts> parts_ = std::make_unique<Parts>();
  kernel::Belt belt_{};
  kernel::Belt::Board* board_ = nullptr;
  bool has_kernel_ended_ = false;

  // The thread's, until it has been joined.
  std::uint64_t offered_ = 0;
  std::vector<std::uint64_t> out_;
  std::optional<Error> failure_;

  std::atomic<std::uint64_t> used_{0};
  std::atomic<bool> is_stopping_{false};
  std::thread thread_;
};

}  // namespace farspan::paging
