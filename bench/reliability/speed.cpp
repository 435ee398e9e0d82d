// Reads and writes with redundancy, against the same without.

#include <fmt/core.h>

#include <cstring>
#include <random>

#include "base/pages.hpp"
#include "reliability/rig.hpp"

namespace farspan::bench {
namespace {

struct Cell {
  Transport transport;
  Mode mode;
  std::uint64_t size;
  std::size_t depth;

  [[nodiscard]] std::string name() const {
    return fmt::format("{} {} {}, {} in flight", to_string(transport),
                       mode == Mode::read ? "read" : "write", format_size(size), depth);
  }
};

/// Keeps transfers at random places under way for `time`, and returns GB/s. Afterwards it checks
/// the last read of each slot.
double take_turn(Region& region, const Cell& cell, const Pages& buffers, Duration time,
                 std::uint64_t seed) {
  struct Slot {
    Transfer transfer;
    std::uint64_t offset = 0;
  };
  std::vector<Slot> ring(cell.depth);
  const auto buffer = [&](std::size_t slot) {
    return Buffer(buffers.data() + slot * cell.size, cell.size);
  };
  std::mt19937_64 random(seed);
  const Clock::time_point start = Clock::now();
  std::uint64_t count = 0;
  for (; count % ring.size() != 0 || Clock::now() - start < time; ++count) {
    const std::size_t index = count % ring.size();
    auto& [transfer, offset] = ring[index];
    transfer.wait();
    offset = random() % (region.size() / cell.size) * cell.size;
    transfer = cell.mode == Mode::read ? region.read(offset, buffer(index))
                                       : region.write(offset, buffer(index));
  }
  for (const Slot& slot : ring) slot.transfer.wait();
  const double seconds = to_seconds(Clock::now() - start);
  for (std::size_t index = 0; cell.mode == Mode::read && index < ring.size(); ++index) {
    check(ring[index].offset, buffer(index));
  }
  return static_cast<double>(count * cell.size) / 1e9 / seconds;
}

void race(const Scale& scale, const Cell& cell, const Rig& whole, const Rig& broken) {
  Pool pool = whole.connect(cell.transport);
  Pool broken_pool = broken.connect(cell.transport);
  const OpenOptions how{.mode = cell.mode};
  std::array regions{pool.open("none", how), pool.open("2x", how), pool.open("4+2", how),
                     broken_pool.open("4+2", how)};
  const Pages buffers = Pages::anonymous(cell.size * cell.depth);
  std::memset(buffers.data(), 1, buffers.size());
  // The first touch of a mapped page is a fault.
  for (const Region& region : regions) {
    if (cell.mode == Mode::read) check_all(region);
  }

  std::array<std::vector<double>, regions.size()> speeds;
  for (std::size_t round = 0; round < scale.turns; ++round) {
    for (std::size_t turn = 0; turn < regions.size(); ++turn) {
      const std::size_t who = (round + turn) % regions.size();
      take_turn(regions.at(who), cell, buffers, scale.turn / 10, ~round);
      speeds.at(who).push_back(take_turn(regions.at(who), cell, buffers, scale.turn, round));
    }
  }
  std::string row = fmt::format("| {} | {:.2f} |", cell.name(), median(speeds[0]));
  for (std::size_t who = 1; who < regions.size(); ++who) {
    std::vector<double> ratios = speeds.at(who);
    for (std::size_t round = 0; round < ratios.size(); ++round) ratios[round] /= speeds[0][round];
    row += fmt::format(" {:.2f} |", median(ratios));
  }
  fmt::print("{}\n", row);
}

}  // namespace

void measure_speed(const Scale& scale) {
  // With no spare node, nothing is rebuilt.
  const Rig whole(6, 2 * scale.region_bytes, {});
  const Rig broken(6, 2 * scale.region_bytes, {});
  Pool pool = whole.connect(Transport::tcp);
  for (const char* name : {"none", "2x", "4+2"}) make_region(pool, name, scale.region_bytes, name);
  pool = broken.connect(Transport::tcp);
  make_region(pool, "4+2", scale.region_bytes, "4+2");
  check_all(pool.open("4+2"));
  for (int i = 0; i < 2; ++i) broken.busiest(pool).kill();

  fmt::print(
      "| Transfers | None, GB/s | 2x | 4+2 | 4+2, two nodes dead |\n|---|---|---|---|---|\n");
  for (const Mode mode : {Mode::read, Mode::write}) {
    for (const Transport transport : {Transport::tcp, Transport::shm}) {
      for (const auto& [size, depth] : {std::pair(4_KiB, 32U), {1_MiB, 4}, {16_MiB, 2}}) {
        const Cell cell{transport, mode, size, depth};
        if (cell.name().find(scale.only) != std::string::npos) race(scale, cell, whole, broken);
      }
    }
  }
}

}  // namespace farspan::bench
