#pragma once

#include "farspan/kernel.hpp"
#include "graph_search.hpp"

/// The tests' kernels. kernels.cu has nvcc compile them, and on_double.cpp runs them on threads.
namespace farspan::test::bodies {

using Number = unsigned long long;

FARSPAN_ANYWHERE inline void add(Number& total, Number amount) {
#ifdef __CUDA_ARCH__
  atomicAdd(&total, amount);
#else
  __atomic_fetch_add(&total, amount, __ATOMIC_RELAXED);
#endif
}

/// A list of indices in plain memory, and a result for each.
struct Walk {
  enum Kind : unsigned {
    read,   ///< The result is the element.
    probe,  ///< The result is whether `load` succeeded.
    count,  ///< Adds 1 to the element, and the result is whether that succeeded.
    copy,   ///< Assigns the element to the one that the result names.
  };

  ArrayView<Number> array;
  Kind kind;
  const Number* indices;
  Number* results;
  Number size;

  FARSPAN_ANYWHERE void operator()(unsigned thread, unsigned threads) const {
    for (Number at = thread; at < size; at += threads) {
      Number value = 0;
      switch (kind) {
        case read: results[at] = array[indices[at]]; break;
        case probe: results[at] = array.load(indices[at], value); break;
        case count: results[at] = array.update(indices[at], [](Number& n) { add(n, 1); }); break;
        case copy: array[results[at]] = array[indices[at]]; break;
      }
    }
  }
};

/// Sums each chunk's bytes by their place in the region, and may invert them.
struct Consume {
  FeedView feed;
  Number* sums;  ///< One for each chunk.
  Number* failed_blocks;
  bool inverts;

  /// `reach` makes a chunk's pointer usable.
  template <class Reach>
  FARSPAN_ANYWHERE void operator()(unsigned thread, unsigned threads, Reach reach) const {
    const bool has_ended = feed.for_each([&](const FedChunk& chunk) {
      auto* const bytes = reinterpret_cast<unsigned char*>(reach(chunk));
      Number sum = 0;
      for (Number at = thread; at < chunk.size; at += threads) {
        sum += bytes[at] * (chunk.offset + at + 1);
        if (inverts) bytes[at] = ~bytes[at];
      }
      add(sums[chunk.index], sum);
    });
    if (!has_ended && thread == 0) add(*failed_blocks, 1);
  }
};

}  // namespace farspan::test::bodies
