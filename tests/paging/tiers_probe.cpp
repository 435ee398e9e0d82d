// For tests/guest/numa.sh: fills a cache's tiers in three steps, and prints after each where the
// cache and the kernel say that the pages are.

#include <fstream>
#include <iostream>

#include "farspan/farspan.hpp"

int main(int argc, char** argv) {
  using namespace farspan;
  if (argc != 2) return 2;
  const std::string device = argv[1];
  constexpr std::uint64_t kPage = 256_KiB;
  Pool pool = connect("embedded", {.timeout = std::chrono::minutes(2), .embedded_memory = 32_MiB});
  Cache cache = pool.create_scratch(8_MiB).cache(
      {.device = device,
       .budget = 1_MiB,
       .page_bytes = kPage,
       .tiers = {{"cxl", 4_MiB}, {"numa:1", 2_MiB}, {"numa:0", 2_MiB}},
       .prefetch = false});
  std::uint64_t offset = 0;
  for (const std::uint64_t end : {3_MiB, 5_MiB, 8_MiB}) {
    for (; offset < end; offset += kPage) static_cast<void>(cache.pin(offset, kPage));
    const std::string name = "== " + device + " " + std::to_string(end / 1_MiB);
    std::cout << name << " tiers\n";
    for (const TierStats& tier : cache.stats().tiers)
      std::cout << tier.where << ' ' << tier.used_bytes / 1_MiB << '\n';
    std::cout << name << " memory\n" << std::ifstream("/proc/self/numa_maps").rdbuf();
  }
}
