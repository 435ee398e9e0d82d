#pragma once

#include <list>
#include <mutex>

#include "device/backend.hpp"
#include "transport/rdma/memory.hpp"
#include "transport/window.hpp"

namespace farspan::client {

class Peer;

/// A slab, as a client knows it. With a window or a grant it can be read without its node. It keeps
/// every one that it has had, so that transfers need no reference count. Thread-safe unless noted.
class Slab : public std::enable_shared_from_this<Slab> {
 public:
  Slab(std::uint64_t own_id, Peer* own_peer, std::uint32_t own_piece)
      : id(own_id), peer(own_peer), piece(own_piece) {}

  /// The latest, even if it has been closed.
  [[nodiscard]] const transport::Window* window() const {
    return window_.load(std::memory_order_acquire);
  }
  /// Null also while it is spilled, when reading the window would only fill its holes with pages.
  [[nodiscard]] const transport::Window* open_window() const {
    const transport::Window* latest = window();
    return latest != nullptr && latest->is_open() && !is_spilled() ? latest : nullptr;
  }
  /// One that a GPU can copy from.
  [[nodiscard]] const transport::Window* pinned_window() const {
    const transport::Window* pinned = pinned_.load(std::memory_order_acquire);
    return pinned != nullptr && pinned->is_open() && !is_spilled() ? pinned : nullptr;
  }
  [[nodiscard]] const transport::rdma::Grant* open_grant() const {
    const transport::rdma::Grant* latest = grant_.load(std::memory_order_acquire);
    return latest != nullptr && !latest->is_revoked.load(std::memory_order_relaxed) ? latest
                                                                                    : nullptr;
  }

  /// What its node said last: that it is on disk, and must be read through the node.
  [[nodiscard]] bool is_spilled() const { return is_spilled_.load(std::memory_order_relaxed); }
  void note_spilled(bool is) {
    if (is != is_spilled()) is_spilled_.store(is, std::memory_order_relaxed);
  }

  // On the first lane only.
  void add(std::shared_ptr<transport::Window> fresh) {
    window_ = windows_.emplace_back(std::move(fresh)).get();
  }
  void add(protocol::RdmaGrant fresh) { grant_ = &grants_.emplace_back(std::move(fresh)); }
  void refuse(const Error& cause) { grant_ = &grants_.emplace_back(cause); }

  /// Pins the open window, if there is one. That takes a while, so not on a lane.
  void pin(device::Backend& backend) {
    const transport::Window* open = open_window();
    if (open == nullptr || open == pinned_) return;
    const std::lock_guard lock(pin_mutex_);
    if (open == pinned_ || open != window()) return;
    pins_.push_back(backend.pin_read_only(open->memory()));
    pinned_ = open;
  }

  /// From now on it is read through its node.
  void close() const {
    if (transport::Window* latest = window_.load(std::memory_order_acquire)) latest->close();
    if (const transport::rdma::Grant* latest = open_grant()) latest->is_revoked = true;
  }

  const std::uint64_t id;
  Peer* const peer;
  /// Within its column.
  const std::uint32_t piece;
  /// A window or grant has been asked for, or has been refused for good.
  std::atomic<bool> is_being_mapped{false};

 private:
  std::atomic<bool> is_spilled_{false};
  std::atomic<transport::Window*> window_{nullptr};
  std::vector<std::shared_ptr<transport::Window>> windows_;
  std::atomic<const transport::rdma::Grant*> grant_{nullptr};
  std::list<transport::rdma::Grant> grants_;
  std::atomic<const transport::Window*> pinned_{nullptr};
  std::mutex pin_mutex_;
  std::vector<std::unique_ptr<device::Memory>> pins_;  // They end before the windows.
};

}  // namespace farspan::client
