#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "collective/request.hpp"
#include "device/backend.hpp"
#include "device/nccl.hpp"

namespace farspan::collective {

/// A rank's communicator of NCCL, used so that every wait can end. `abort` and
/// `finish` may be called at any time, and the rest by one thread at a time.
class NcclCalls {
 public:
  /// Throws if NCCL could not carry it out. Nothing has been started then.
  void check(const Order& order, const CallOptions& options, unsigned rank, unsigned size) const;

  static nccl::UniqueId make_id();
  void start(Device device, const nccl::UniqueId& id, unsigned rank, unsigned size,
             Clock::time_point limit);
  [[nodiscard]] bool has_started() const { return !device_.is_host(); }

  /// Returns once the work is in `queue`, with a test for its end, which throws if NCCL has failed.
  std::function<bool()> enqueue(const Order& order, unsigned rank, unsigned size, Queue queue,
                                Clock::time_point limit);

  /// Stops its work on the GPU, for good.
  void abort();
  /// Gives the last messages a moment to leave, and frees it.
  void finish();

 private:
  /// An input that has been set aside, in the caller's queue.
  struct Copy {
    std::unique_ptr<device::Memory> memory;
    std::unique_ptr<device::Event> made;
  };

  std::shared_ptr<Copy> set_aside(const Order& order, Queue queue);
  /// `how` is NCCL's abort or destroy. Both may wait for the caller's queues and for other ranks.
  void end(nccl::Result (*how)(nccl::Communicator));

  /// Whether all that NCCL does on the host is done.
  bool is_settled();
  void settle(Clock::time_point limit);

  Device device_;
  std::mutex mutex_;
  nccl::Communicator communicator_ = nullptr;  // Guarded by `mutex_`, as is the rest.
  bool has_ended_ = false;
  /// Those of calls that have not been seen to finish.
  std::vector<std::shared_ptr<Copy>> copies_;
};

}  // namespace farspan::collective
