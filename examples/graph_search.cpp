// Searches a graph in the pool with a tenth of it on the device: a GPU if nvcc has compiled this
// file, and otherwise threads of the host.
//
//   graph_search [VERTICES] [POOL]

#include "graph_search.hpp"

#include <algorithm>
#include <farspan/farspan.hpp>
#include <iostream>
#include <thread>
#include <utility>

namespace {

#ifdef __CUDACC__

constexpr const char* kDevice = "cuda:0";

__global__ void expand(graph_search::Step step) {
  step(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

void must(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

std::shared_ptr<std::uint32_t> allocate(std::size_t count) {
  std::uint32_t* memory = nullptr;
  must(cudaMallocManaged(&memory, count * sizeof *memory));
  return {memory, cudaFree};
}

void launch(const graph_search::Step& step) {
  expand<<<256, 128>>>(step);
  must(cudaGetLastError());
}

#else

constexpr const char* kDevice = "host";

std::shared_ptr<std::uint32_t> allocate(std::size_t count) {
  const auto memory = std::make_shared<std::vector<std::uint32_t>>(count);
  return {memory, memory->data()};
}

void launch(const graph_search::Step& step) {
  constexpr std::uint32_t kThreads = 8;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (std::uint32_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back(step, thread, kThreads);
  }
}

#endif

bool search(std::uint32_t vertices, const char* address) {
  const std::vector<std::uint32_t> graph = graph_search::make_graph(vertices, 16);
  auto pool = farspan::connect(address);
  auto region = pool.create_scratch(graph.size() * sizeof graph[0]);
  region.write(0, graph).wait();
  auto array = region.array({.device = kDevice, .budget = region.size() / 10});

  const auto memory = allocate(std::size_t{2} * vertices + 1);
  std::uint32_t* const levels = memory.get();
  std::uint32_t* const order = levels + vertices;
  std::uint32_t* const reached = order + vertices;
  std::fill_n(levels, vertices, graph_search::kUnreached);
  levels[0] = order[0] = 0;
  *reached = 1;

  graph_search::Step step{array.view<const std::uint32_t>(), levels, order, reached, 0, 1, 1};
  for (; step.first != step.end; ++step.level) {
    launch(step);
    array.wait();  // Throws if any access has failed.
    step.first = std::exchange(step.end, *reached);
  }

  const std::vector<std::uint32_t> expected = graph_search::search_in_memory(graph);
  const bool is_right = std::equal(expected.begin(), expected.end(), levels);
  const farspan::ArrayStats stats = array.stats();
  std::cout << "reached " << *reached << " of " << vertices << " vertices on " << kDevice << ", "
            << (is_right ? "as" : "NOT as") << " in plain memory\n"
            << "fetched " << stats.lines_fetched << " lines in " << stats.batches
            << " batches, through " << stats.frames << " frames\n";
  return is_right;
}

}  // namespace

int main(int count, char** words) try {
  const unsigned long vertices = count > 1 ? std::stoul(words[1]) : 200'000;
  if (vertices < 1000 || vertices > 100'000'000) {
    throw std::invalid_argument("the vertices must be from 1000 to 100000000");
  }
  return search(vertices, count > 2 ? words[2] : "embedded") ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "graph_search: " << error.what() << '\n';
  return 1;
}
