#pragma once

#include "client/enrolment.hpp"
#include "device/sweep_kernel.hpp"
#include "paging/proxy.hpp"

namespace farspan::paging {

/// The state behind a public DeviceArray. Only kernels touch the cache, so whatever the host wants
/// done there is a sweep in the array's queue. Thread-safe.
class Array final : private client::Lodger {
 public:
  Array(std::shared_ptr<client::Region> region, const ArrayOptions& options);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  [[nodiscard]] bool is_inherited() const { return region_->is_inherited(); }
  /// With the device's pointers.
  [[nodiscard]] const kernel::Lines& lines(bool writes) const;
  void wait(Deadline deadline);
  void close();
  [[nodiscard]] ArrayStats stats() const;

 private:
  using Task = device::sweep_kernel::Task;

  /// A word for faults, and the way by which they reach the host.
  struct Channel {
    kernel::NearWord* fault = nullptr;
    kernel::SharedWord* report = nullptr;
    std::mutex mutex;  // Held while it is in use.
    /// Behind a report that has not been read.
    std::unique_ptr<device::Event> reporting;
  };

  void shape();
  void allocate();
  void check_is_open() const;
  /// Waits for it, and throws its fault.
  void sweep(Task task, Task report, Deadline deadline);
  void launch(Task task, const Channel& channel);
  void collect(Task report, Channel& channel, Deadline deadline);
  [[noreturn]] void raise(kernel::Word fault) const;
  void free_memory() noexcept;

  void start_write_backs(Deadline deadline) override;
  void drop_clean() override;

  const std::shared_ptr<client::Region> region_;
  const ArrayOptions options_;
  device::Backend& backend_;
  kernel::Lines lines_{};
  std::uint64_t near_bytes_ = 0;
  std::unique_ptr<device::Memory> near_;
  std::unique_ptr<device::Memory> shared_;
  std::optional<client::Enrolment> enrolment_;
  std::optional<Proxy> proxy_;
  Channel accesses_;
  Channel sweeps_;
  std::atomic<bool> is_closed_{false};
};

}  // namespace farspan::paging
