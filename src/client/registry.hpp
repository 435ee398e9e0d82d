#pragma once

#include <map>
#include <shared_mutex>

#include "device/backend.hpp"
#include "transport/rdma/memory.hpp"

namespace farspan::client {

/// A buffer that has been registered, or that has been refused. Thread-safe.
struct Enrolled {
  Buffer buffer;
  /// Null for host memory.
  device::Backend* backend = nullptr;
  /// What Backend::allocation_id said of its first byte.
  std::uint64_t allocation = 0;
  /// Null if it has been refused.
  std::unique_ptr<transport::rdma::Registered> keys{};
  mutable std::atomic<bool> is_known_stale{false};

  [[nodiscard]] bool covers(ConstBuffer part) const {
    const auto lead = reinterpret_cast<std::uintptr_t>(part.data()) -
                      reinterpret_cast<std::uintptr_t>(buffer.data());
    return lead <= buffer.size() && part.size() <= buffer.size() - lead;
  }
  /// Whether its memory has been freed. It asks the driver, and warns the first time.
  [[nodiscard]] bool is_stale() const;
};

/// The buffers that a client has registered. They may overlap. Thread-safe.
class Registry {
 public:
  using Entry = std::shared_ptr<const Enrolled>;

  void add(Entry entry);
  void remove(const Entry& entry);
  /// One that covers `part` and is not stale, with keys if any has them. Null if there is none.
  [[nodiscard]] Entry find(ConstBuffer part, const device::Backend* backend) const;

 private:
  std::atomic<bool> is_empty_{true};
  mutable std::shared_mutex mutex_;  // Guards the rest.
  std::multimap<std::uintptr_t, Entry> entries_;
  /// No entry is larger, which bounds a search.
  std::size_t largest_ = 0;
};

}  // namespace farspan::client
