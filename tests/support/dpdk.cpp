#include "support/dpdk.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

// NOLINTBEGIN(concurrency-mt-unsafe): the environment changes only in a fresh child.
namespace farspan::test {
namespace {

/// As in with-dpdk.
constexpr unsigned kSlots = 16;

std::atomic<unsigned>* const taken_slots = static_cast<std::atomic<unsigned>*>(
    mmap(nullptr, sizeof(unsigned), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

}  // namespace

bool is_on_dpdk() { return std::getenv("DPDK_SLOT_PORT") != nullptr; }

void DpdkSlot::make_own() const {
  setenv("FARSPAN_DPDK_PORT", port.c_str(), 1);
  setenv("FARSPAN_DPDK_ADDRESS", address.c_str(), 1);
}

DpdkSlot take_dpdk_slot() {
  // In turn, after the test's own: no test has so many processes at once.
  const unsigned slot = 1 + (*taken_slots)++ % (kSlots - 1);
  return {fmt::format("{}{}", std::getenv("DPDK_SLOT_PORT"), slot),
          fmt::format("10.78.0.{}/24", slot + 1)};
}

}  // namespace farspan::test
// NOLINTEND(concurrency-mt-unsafe)
