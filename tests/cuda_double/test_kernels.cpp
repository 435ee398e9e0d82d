#include <atomic>
#include <cstdint>
#include <numeric>

#include "cuda_double/kernels.hpp"

namespace {

using farspan::cuda_double::Block;

/// Adds `amount` plus its own position to each byte.
void add(const Block& block, unsigned char* data, unsigned char amount, std::size_t count) {
  unsigned char* bytes = block.on_host(data, count);
  const std::size_t number = std::size_t{block.index.y} * block.grid.x + block.index.x;
  for (unsigned thread = 0; thread < block.threads.x; ++thread) {
    const std::size_t at = number * block.threads.x + thread;
    if (at < count) bytes[at] += amount + at;
  }
}

/// The kernel of examples/managed_vs_stream.cpp.
void add_up(const Block& block, const std::uint64_t* numbers, std::uint64_t count,
            std::uint64_t* total) {
  const std::uint64_t* values = block.on_host(numbers, count);
  const auto edge = [&](std::uint64_t index) { return values + count * index / block.grid.x; };
  std::atomic_ref(*block.on_host(total, 1)) +=
      std::accumulate(edge(block.index.x), edge(block.index.x + 1), std::uint64_t{0});
}

}  // namespace

CUDA_DOUBLE_KERNELS(registry) {
  registry.add("add", add);
  registry.add("add_up", add_up);
}
