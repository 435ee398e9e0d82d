#pragma once

#include "farspan/kernel/threads.hpp"

/// The persistent kernel that puts the payloads of packets in place. It is one block, which takes
/// the items of a communication list in turn.
namespace farspan::device::place_kernel {

inline constexpr const char* kName = "farspan_place";
inline constexpr unsigned kThreads = 1024;
inline constexpr unsigned kItems = 32, kMostPayloads = 256;
/// The states of an item that it knows, as gpudev numbers them.
inline constexpr std::uint32_t kReady = 1, kDone = 2;
/// It ends after so long without work, or so many items, and is started again as needed.
inline constexpr kernel::Word kIdleNanoseconds = 2'000'000;
inline constexpr unsigned kMostItems = 4096;

/// The pointers are the device's. Addresses and sizes are multiples of 16.
struct Item {
  std::uint32_t* status;
  const std::uint32_t* count;
  /// An address and a size for each.
  const std::uint64_t* payloads;
  std::byte* destinations[kMostPayloads];
};

struct Job {
  Item* items;
  /// Counts all items that there have been.
  std::uint64_t first;
};

/// `crew` is one thread's view of the block: see place_kernel.cu. A gang shares one payload.
template <class Crew>
FARSPAN_ANYWHERE void run(const Job& job, const Crew& crew) {
  for (std::uint64_t number = job.first; number < job.first + kMostItems; ++number) {
    const Item& item = job.items[number % kItems];
    bool is_ready = false;
    if (crew.leads()) {
      kernel::Patience patience(kIdleNanoseconds);
      while (!(is_ready = crew.load(item.status) == kReady) && patience.pause()) {
      }
    }
    if (!crew.meet(is_ready)) return;
    for (unsigned i = crew.gang(), count = *item.count; i < count; i += crew.gangs()) {
      crew.copy(item.destinations[i], reinterpret_cast<const std::byte*>(item.payloads[2 * i]),
                item.payloads[2 * i + 1]);
    }
    crew.meet(true);
    if (crew.leads()) crew.store(item.status, kDone);
  }
}

}  // namespace farspan::device::place_kernel
