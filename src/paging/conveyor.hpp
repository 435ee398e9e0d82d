#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "device/backend.hpp"
#include "farspan/error.hpp"

namespace farspan::paging {

/// Carries out copies in the order that they were asked for, on a thread of its own. Thread-safe.
class Conveyor {
 public:
  /// Higher for a later copy, and never 0.
  using Ticket = std::uint64_t;
  struct Place {
    Device device;
    std::byte* data = nullptr;
  };

  Conveyor(device::Backend& backend, std::size_t bytes_each);
  Conveyor(const Conveyor&) = delete;
  Conveyor& operator=(const Conveyor&) = delete;
  /// Finishes the copies.
  ~Conveyor();

  Ticket copy(Place to, Place from);
  [[nodiscard]] bool has_ended(Ticket ticket) const { return ticket <= ended_; }
  void wait_until(Ticket ticket, Clock::time_point limit);
  /// Of one that has ended. Once a copy has failed, all later ones do.
  [[nodiscard]] bool has_failed(Ticket ticket) const { return ticket >= failed_from_; }
  [[nodiscard]] bool is_broken() const { return failed_from_ != UINT64_MAX; }

 private:
  void run();

  const std::unique_ptr<device::Mover> mover_;
  const std::size_t bytes_each_;
  std::atomic<Ticket> ended_{0};
  std::atomic<Ticket> failed_from_{UINT64_MAX};

  std::mutex mutex_;  // Guards the next group.
  std::condition_variable asked_, finished_;
  std::vector<std::pair<Place, Place>> waiting_;
  Ticket latest_ = 0;
  bool is_stopping_ = false;

  std::thread thread_;
};

}  // namespace farspan::paging
