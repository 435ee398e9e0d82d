#pragma once

#include "device/backend.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::device {

/// Moves the pages of managed memory between one GPU and the host, in order, on a stream of its
/// own. One thread at a time. Destroying it waits for its moves.
class Migrator {
 public:
  /// Throws invalid_argument unless `device` is a GPU and all of `buffer` is managed memory, and
  /// unsupported if the device cannot move pages while kernels run.
  Migrator(Device device, ConstBuffer buffer);

  /// Starts a move. A move to the host only copies pages that are duplicated.
  void move(ConstBuffer pages, Direction direction);
  /// Later moves wait for `event`, which is of this device.
  void follow(const Event& event);
  /// An event behind the moves so far.
  [[nodiscard]] std::unique_ptr<Event> mark();
  /// Later work in `queue` waits for `event`.
  void hold(Queue queue, const Event& event) const;

  /// Whether readers get copies of these pages, instead of taking them away from each other. When
  /// that ends, the device's copy is the one that stays. It acts at once, ahead of queued moves.
  void duplicate(ConstBuffer pages, bool is_duplicated) const;

 private:
  void advise(ConstBuffer pages, cuda::Advice advice) const;

  Device device_;
  int handle_;
  cuda::OwnedStream stream_;
};

}  // namespace farspan::device
