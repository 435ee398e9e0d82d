#include "cuda_double/place.hpp"

#include "cuda_double/memory.hpp"
#include "device/place_kernel.hpp"

namespace farspan::cuda_double {
namespace {

namespace place_kernel = device::place_kernel;

/// One thread does the work of all. gpudev's host memory has the same addresses for a kernel.
struct LoneCrew {
  const Block& block;

  [[nodiscard]] static bool leads() { return true; }
  [[nodiscard]] static unsigned gang() { return 0; }
  [[nodiscard]] static unsigned gangs() { return 1; }
  static bool meet(bool vote) { return vote; }
  static std::uint32_t load(const std::uint32_t* status) {
    return __atomic_load_n(status, __ATOMIC_ACQUIRE);
  }
  static void store(std::uint32_t* status, std::uint32_t value) {
    __atomic_store_n(status, value, __ATOMIC_RELEASE);
  }

  void copy(std::byte* to, const std::byte* from, std::size_t size) const {
    if ((address(to) | address(from) | size) % 16 != 0) abort_with("a misaligned copy in a kernel");
    const bool is_on_device = [&] {
      const Lock lock = lock_all();
      return is_device_address(address(from));
    }();
    std::memcpy(block.on_host(to, size), is_on_device ? block.on_host(from, size) : from, size);
  }
};

void place(const Block& block, place_kernel::Job job) {
  job.items = block.on_host(job.items, place_kernel::kItems);
  run(job, LoneCrew{block});
}

}  // namespace

void add_place_kernel(Registry& registry) { registry.add(place_kernel::kName, place); }

}  // namespace farspan::cuda_double
