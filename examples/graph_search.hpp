#pragma once

// A breadth-first search over a graph in the pool, for the threads of a GPU or of the host.

#include <cstdint>
#include <farspan/kernel.hpp>
#include <random>
#include <vector>

namespace graph_search {

constexpr std::uint32_t kUnreached = ~0U;

/// Entry v of a graph says where vertex v's neighbours start, and entry v + 1 where they end.
inline std::vector<std::uint32_t> make_graph(std::uint32_t vertices, std::uint32_t mean_degree) {
  std::mt19937 random(1);
  std::vector<std::uint32_t> graph(vertices + 1);
  for (std::uint32_t vertex = 0; vertex < vertices; ++vertex) {
    graph[vertex] = graph.size();
    for (std::uint32_t edges = 1 + random() % (2 * mean_degree - 1); edges != 0; --edges) {
      graph.push_back(random() % vertices);
    }
  }
  graph[vertices] = graph.size();
  return graph;
}

/// Gives the vertex this level if it has none, and returns whether it did.
FARSPAN_ANYWHERE inline bool claim(std::uint32_t& slot, std::uint32_t level) {
#ifdef __CUDA_ARCH__
  return atomicCAS(&slot, kUnreached, level) == kUnreached;
#else
  return __sync_bool_compare_and_swap(&slot, kUnreached, level);
#endif
}

/// One level. The pointers are to plain memory of the device.
struct Step {
  farspan::ArrayView<const std::uint32_t> graph;
  std::uint32_t* levels;
  /// The vertices in the order in which they were reached, and their count so far.
  std::uint32_t* order;
  std::uint32_t* reached;
  /// Where the previous level lies in `order`.
  std::uint32_t first, end;
  std::uint32_t level;

  FARSPAN_ANYWHERE void operator()(std::uint32_t thread, std::uint32_t threads) const {
    for (std::uint32_t at = first + thread; at < end; at += threads) {
      const std::uint32_t vertex = order[at];
      const std::uint32_t start = graph[vertex];
      const std::uint32_t stop = graph[vertex + 1];
      for (std::uint32_t edge = start; edge < stop && !graph.failed(); ++edge) {
        const std::uint32_t neighbour = graph[edge];
        if (!claim(levels[neighbour], level)) continue;
#ifdef __CUDA_ARCH__
        order[atomicAdd(reached, 1)] = neighbour;
#else
        order[__sync_fetch_and_add(reached, 1)] = neighbour;
#endif
      }
    }
  }
};

/// The levels from vertex 0, found the plain way.
inline std::vector<std::uint32_t> search_in_memory(const std::vector<std::uint32_t>& graph) {
  std::vector<std::uint32_t> levels(graph[0] - 1, kUnreached);
  std::vector<std::uint32_t> order{0};
  levels[0] = 0;
  for (std::size_t at = 0; at < order.size(); ++at) {
    const std::uint32_t vertex = order[at];
    for (std::uint32_t edge = graph[vertex]; edge < graph[vertex + 1]; ++edge) {
      if (levels[graph[edge]] != kUnreached) continue;
      levels[graph[edge]] = levels[vertex] + 1;
      order.push_back(graph[edge]);
    }
  }
  return levels;
}

}  // namespace graph_search
