#include "bodies.hpp"

namespace farspan::test::bodies {

extern "C" __global__ void walk(Walk body) {
  body(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

extern "C" __global__ void search(graph_search::Step body) {
  body(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

extern "C" __global__ void consume(Consume body) {
  body(threadIdx.x, blockDim.x, [](const FedChunk& chunk) { return chunk.data; });
}

}  // namespace farspan::test::bodies
