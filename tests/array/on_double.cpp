#include <thread>

#include "array/bodies.hpp"
#include "cuda_double/lines.hpp"

namespace farspan::test::bodies {
namespace {

using cuda_double::Block;

/// Each of the block's threads is one of the host's.
template <class Body>
void run_at_once(const Block& block, const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(block.threads.x);
  for (unsigned thread = 0; thread < block.threads.x; ++thread) {
    threads.emplace_back(body, block.index.x * block.threads.x + thread,
                         block.grid.x * block.threads.x);
  }
}

void walk(const Block& block, Walk body) {
  body.array = on_host(block, body.array);
  body.indices = block.on_host(body.indices, body.size);
  body.results = block.on_host(body.results, body.size);
  run_at_once(block, body);
}

void search(const Block& block, graph_search::Step body) {
  const std::size_t vertices = body.order - body.levels;
  body.graph = on_host(block, body.graph);
  body.levels = block.on_host(body.levels, vertices);
  body.order = block.on_host(body.order, vertices);
  body.reached = block.on_host(body.reached, 1);
  run_at_once(block, body);
}

void consume(const Block& block, Consume body) {
  body.feed = on_host(block, body.feed);
  body.sums = block.on_host(body.sums, std::bit_cast<kernel::Belt>(body.feed).count);
  body.failed_blocks = block.on_host(body.failed_blocks, 1);
  body(0, 1, [&](const FedChunk& chunk) { return block.on_host(chunk.data, chunk.size); });
}

}  // namespace
}  // namespace farspan::test::bodies

CUDA_DOUBLE_KERNELS(registry) {
  registry.add("walk", farspan::test::bodies::walk);
  registry.add("search", farspan::test::bodies::search);
  registry.add("consume", farspan::test::bodies::consume);
}
