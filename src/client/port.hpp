#pragma once

#include <array>
#include <deque>

#include "base/range_allocator.hpp"
#include "client/job.hpp"
#include "client/trace/tracer.hpp"
#include "device/backend.hpp"

namespace farspan::client {

/// A lane's way to one device: the jobs that have steps to start, oldest first but demand before
/// prefetch, and for a CUDA device the staging memory and the copies in flight. All calls are made
/// on the lane.
///
/// The device is polled rather than asked for callbacks, which never come once a context has
/// failed.
class Port {
 public:
  /// `backend` is null for the host.
  Port(transport::Loop& loop, device::Backend* backend, std::size_t staging_bytes, Duration spin);

  [[nodiscard]] device::Backend* backend() const { return backend_; }
  /// Null, or always the same. Steps bring their own.
  void trace_to(trace::Tracer* tracer) { tracer_ = tracer; }

  void enqueue(Job& job);
  void dequeue(Job& job);
  /// A job in the queue starts a step.
  void note_start(const Job& job, std::size_t bytes);
  /// Lets the jobs start steps. Not from a step's or a link's callback.
  void pump();
  void pump_soon() { pumper_.schedule(); }

  [[nodiscard]] bool has_staging() const { return staging_ != nullptr; }
  /// Null if there is no room now.
  [[nodiscard]] std::byte* take_staging(std::size_t bytes);
  void give_back_staging(const std::byte* staging, std::size_t bytes);
  /// Registers the staging the first time. Null if that has failed.
  [[nodiscard]] const transport::rdma::Registered* staging_keys(
      const transport::rdma::Fabric& fabric);
  /// Room for the sums of so many bytes, or null if there is none now. The first call may throw.
  [[nodiscard]] std::uint32_t* take_sums(std::size_t bytes);
  void give_back_sums(const std::uint32_t* sums, std::size_t bytes);

  /// Has a direct step start its sums, once what NICs have written is visible. Then calls its
  /// `on_copied`.
  void sum(Step& step);
  /// Copies the caller's parts of a segment, then calls the step's `on_copied`.
  void copy(device::Direction direction, const Segment& segment, std::byte* staging, Step& step);
  /// The same for these pieces of a value, of which the staging starts with `offset`.
  void copy(device::Direction direction, std::span<const Item> pieces, std::uint64_t offset,
            std::byte* staging, Passenger& passenger);
  /// Calls the job's `proceed` in a while.
  void poll_again(std::shared_ptr<Operation> owner, Job& job);

 private:
  struct Copy {
    std::uint64_t mark = 0;
    Passenger* passenger = nullptr;
    std::optional<Error> error{};
    /// Has no verb unless there is a trace.
    trace::Span span{.verb = nullptr};
  };
  struct Channel {
    std::unique_ptr<device::Copier> copier;
    std::deque<Copy> copies;

    /// The copier has failed: nothing is running any more, and what was copied is unknown.
    void give_up(const Error& error) {
      for (Copy& copy : copies) copy = {0, copy.passenger, error, copy.span};
    }
  };

  std::deque<Job*>::iterator first_prefetch();
  void start_sums();
  /// `for_each_part(copy)` calls `copy(offset, caller, size)`.
  template <class ForEachPart>
  void copy_parts(device::Direction direction, ForEachPart for_each_part, std::byte* staging,
                  Passenger& passenger);
  void trace_start(Copy& copy, const char* verb, std::size_t bytes);
  void trace_end(const Copy& copy);
  void mark(Channel& channel, std::size_t copies);
  void poll();
  bool reap(Channel& channel);

  device::Backend* const backend_;
  const Duration spin_;
  trace::Tracer* tracer_ = nullptr;
  std::deque<Job*> jobs_;
  /// The demand that has gone ahead of the prefetch that is waiting.
  std::size_t overtaken_ = 0;
  transport::Loop::Chore pumper_;

  std::unique_ptr<device::Memory> staging_;
  RangeAllocator staging_space_;
  const std::size_t staging_bytes_;
  std::optional<std::unique_ptr<transport::rdma::Registered>> staging_keys_;
  std::unique_ptr<device::Memory> sums_;
  RangeAllocator sum_space_;
  std::array<Channel, 3> channels_;  // By direction, and then the one for sums.
  std::vector<Step*> unsummed_;
  transport::Loop::Chore sum_starter_;
  std::vector<std::pair<std::shared_ptr<Operation>, Job*>> waiting_;
  Clock::time_point active_at_;
  bool is_polling_ = false;
  transport::Loop::Chore poller_;
  transport::Loop::Timer poll_timer_;
};

}  // namespace farspan::client
