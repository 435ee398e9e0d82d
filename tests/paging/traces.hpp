#pragma once

#include <string>
#include <vector>

#include "farspan/region.hpp"

/// Orders of access, and how often they make a cache wait: the real one, and models of two others.
namespace farspan::test {

inline constexpr std::uint64_t kTracePageBytes = 4_KiB;

struct Trace {
  std::string name;
  std::vector<std::uint64_t> pages{};
  /// It goes through one order several times.
  bool repeats = false;
};

/// Over that many pages, a power of two.
std::vector<Trace> make_traces(std::uint64_t pages, std::uint64_t seed);

struct Cost {
  /// Accesses to a page that nothing had asked for before.
  std::uint64_t waits = 0;
  /// Pages, in all.
  std::uint64_t fetches = 0;
};

/// Each holds `frames` pages. `look` is given each page as the real one has it.
Cost cost_of_cache(const Trace& trace, const Region& region, std::uint64_t frames,
                   void (*look)(std::uint64_t offset, ConstBuffer page));
Cost cost_of_mapping(const Trace& trace, const Region& region, std::uint64_t frames,
                     void (*look)(std::uint64_t offset, ConstBuffer page));
/// LRU that also fetches the page after a miss.
Cost cost_of_next_page(const Trace& trace, std::uint64_t frames);
/// Leap, with or without its early eviction of prefetched pages, whichever waits less.
Cost cost_of_leap(const Trace& trace, std::uint64_t frames);

}  // namespace farspan::test
