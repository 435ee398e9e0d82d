#pragma once

#include "device/backend.hpp"
#include "device/place_kernel.hpp"
#include "transport/dpdk/parcel.hpp"

namespace farspan::transport::dpdk {

/// Hands cargo to a persistent kernel, which puts it in place. It starts the kernel when there is
/// work, and the kernel ends soon after there is none, since a program may wait for the whole
/// device. One thread at a time.
class Placer {
 public:
  static constexpr unsigned kItems = device::place_kernel::kItems;

  Placer(PacketList& list, device::Backend& backend);

  [[nodiscard]] device::Backend& backend() const { return backend_; }
  /// After that it places nothing, and the checksums of the blocks show it.
  [[nodiscard]] bool has_failed() const { return has_failed_; }

  /// Whether `add` may be called.
  [[nodiscard]] bool has_room();
  void add(Parcel& parcel, std::byte* destination);
  /// Hands over what has been added, and returns a mark for it.
  std::uint64_t submit();
  /// Whether nothing touches the destinations up to that mark any more. Never blocks.
  [[nodiscard]] bool has_reached(std::uint64_t mark);

 private:
  [[nodiscard]] device::place_kernel::Item& item(std::uint64_t number) const;
  void reap();
  void keep_running();
  void give_up(const std::exception& error);

  PacketList& list_;
  device::Backend& backend_;
  const std::unique_ptr<device::Memory> items_;
  const std::shared_ptr<void> queue_;
  /// Behind the kernel that was started last. Null if it is known to have ended.
  std::unique_ptr<device::Event> ended_;
  std::vector<void*> added_;
  /// Counts of items.
  std::uint64_t submitted_ = 0, reaped_ = 0;
  std::atomic<bool> has_failed_{false};
};

}  // namespace farspan::transport::dpdk
