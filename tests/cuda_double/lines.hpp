#pragma once

#include <bit>

#include "cuda_double/kernels.hpp"
#include "farspan/kernel.hpp"

/// Lets the host body of a kernel use a device array or a feed. Each aborts, like Block::on_host,
/// unless all of its parts lie where the device can reach them.
namespace farspan::cuda_double {

inline kernel::Lines on_host(const Block& block, kernel::Lines lines) {
  const std::size_t frames = std::size_t{lines.sets} * lines.ways;
  kernel::Ring& ring = lines.ring;
  ring.tickets = block.on_host(ring.tickets, 1);
  ring.holders = block.on_host(ring.holders, ring.docks);
  ring.slots = block.on_host(ring.slots, ring.docks);
  ring.answers = block.on_host(ring.answers, ring.docks);
  lines.fault = block.on_host(lines.fault, 1);
  lines.states = block.on_host(lines.states, frames);
  lines.hands = block.on_host(lines.hands, lines.sets);
  lines.frames = block.on_host(lines.frames, frames * lines.line_bytes());
  lines.docks = block.on_host(lines.docks, ring.docks * lines.line_bytes());
  return lines;
}

template <class T>
ArrayView<T> on_host(const Block& block, const ArrayView<T>& view) {
  return ArrayView<T>(on_host(block, std::bit_cast<kernel::Lines>(view)));
}

/// Its chunks' pointers are still the device's.
inline FeedView on_host(const Block& block, const FeedView& view) {
  auto belt = std::bit_cast<kernel::Belt>(view);
  belt.board = block.on_host(belt.board, 1);
  belt.taken = block.on_host(belt.taken, 1);
  return FeedView(belt);
}

}  // namespace farspan::cuda_double
