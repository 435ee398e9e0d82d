#pragma once

#include <list>

#include "client/completion.hpp"
#include "client/gateway.hpp"
#include "client/job.hpp"
#include "client/write_order.hpp"
#include "device/backend.hpp"
#include "farspan/transfer.hpp"

namespace farspan::client {

class Pool;
class Region;

/// How a transfer is to be carried out.
struct Terms {
  bool writes = false;
  Device device{};
  /// Both are null for host memory. The region sets the second.
  device::Backend* backend = nullptr;
  Gateway* gateway = nullptr;
  /// The buffers are touched only once this has fired.
  std::unique_ptr<device::Event> after{};
  Deadline deadline{};
  std::shared_ptr<Mailbox> mailbox{};
  std::uint64_t tag = 0;
  /// Leaves all the work to the lanes' threads, because the caller's core is for computing.
  bool in_background = false;
  Priority priority = Priority::demand;
  /// A kernel that may fill the GPU waits for these bytes, so no other can be had to verify them.
  bool feeds_kernel = false;
  /// Keeps it to this one lane.
  Lane* lane = nullptr;
  /// Called on a lane just before it is done. It must not block.
  std::function<void()> on_ending{};
};

/// A lane is worth waking for this much.
inline constexpr std::uint64_t kBytesPerLane = 2_MiB;

/// Where the work begins.
[[nodiscard]] Lane& choose_lane(Pool& pool, const Terms& terms);

/// Throws if `terms.after` has been waited for too long.
void check_queue_wait(const Terms& terms, const ClientSettings& settings, Duration waited);

/// One read, write, gather or scatter. A small one is a single Job on the calling thread's lane; a
/// large one has a job on several lanes, which share its plan. The region must outlive it until it
/// is done. Thread-safe.
class Operation : public Completion, public std::enable_shared_from_this<Operation> {
 public:
  /// For a write, the items ascend without overlap.
  Operation(Region& region, std::span<const Item> items, std::uint64_t bytes, Terms terms);

  void start();

  [[nodiscard]] bool has_fixed_deadline() const { return terms_.deadline.time().has_value(); }
  /// For Exchange::patient_since.
  [[nodiscard]] std::optional<Clock::time_point> patient_since() const {
    return has_fixed_deadline() ? std::nullopt : std::optional(started_);
  }
  [[nodiscard]] Region& region() const { return region_; }
  [[nodiscard]] bool is_prefetch() const { return terms_.priority == Priority::prefetch; }
  [[nodiscard]] transport::rdma::NicSet near_nics() const {
    return terms_.gateway != nullptr ? terms_.gateway->near_nics() : transport::rdma::kAllNics;
  }
  /// Of a write: higher than that of the handle's earlier ones.
  [[nodiscard]] std::uint64_t number() const { return ticket_.number; }
  /// Whether it was done by `limit`.
  bool wait_until(Clock::time_point limit = Clock::time_point::max());
  /// Stops it and waits.
  void cancel();
  /// Once it is done, throws what it failed with, if anything.
  void check() const;
  /// Nothing unless it has succeeded.
  [[nodiscard]] std::optional<TransferTimes> times() const;

 private:
  friend class Job;
  friend class Step;

  void admit();
  /// Makes the plan, and starts the jobs on other lanes.
  void launch();
  std::optional<Segment> next_segment();
  /// Keeps the first cause, and tells every job to stop.
  void fail(const Error& cause);
  void on_job_ended();
  void count_ending();
  [[nodiscard]] std::string describe() const;

  Region& region_;
  Terms terms_;
  const std::uint64_t bytes_;
  const Clock::time_point started_ = Clock::now();
  TransferTimes times_{started_, {}};
  /// Set by `launch` if there is a trace.
  std::optional<Clock::time_point> traced_since_;
  Item only_item_;
  std::vector<Item> many_items_;
  std::span<const Item> items_;

  WriteOrder::Ticket ticket_;
  std::atomic<bool> admitted_{false};
  std::uint64_t region_size_ = 0;  // This and the next are set by `launch`.
  std::size_t max_under_way_ = SIZE_MAX;

  Job home_;
  std::list<Job> away_;
  std::atomic<std::size_t> running_jobs_{1};

  std::optional<Plan> plan_;  // This group is guarded by `mutex_`.
  std::optional<Error> error_;
  std::atomic<bool> failed_{false};
};

}  // namespace farspan::client
