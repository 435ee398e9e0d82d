// Pooling on the nodes against gathering at the client. docs/benchmarks.md has the method.

#include <numeric>
#include <random>

#include "base/fail.hpp"
#include "reliability/parts.hpp"
#include "reliability/rig.hpp"

namespace farspan::bench {
namespace {

constexpr std::uint32_t kWidth = 128;
constexpr std::uint64_t kRowBytes = kWidth * sizeof(float);
constexpr std::size_t kBagRows = 64;

struct Setup {
  std::uint64_t table_bytes = 1_GiB;
  unsigned turns = 15;
  Duration turn = 300ms;
};

/// Whole numbers, so that any order of adding gives the same sum.
float number_at(std::uint64_t row, std::uint32_t column) {
  return static_cast<float>((row * 31 + column) % 8191);
}

void make_table(Pool& pool, std::uint64_t size) {
  Region region = pool.create("table", size);
  std::vector<float> numbers(4_MiB / sizeof(float));
  for (std::uint64_t offset = 0; offset < size; offset += 4_MiB) {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] = number_at(offset / kRowBytes + i / kWidth, i % kWidth);
    }
    region.write(offset, numbers).wait();
  }
}

std::uint64_t bytes_moved(const Pool& pool) {
  std::uint64_t bytes = 0;
  for (const Path& path : pool.paths()) bytes += path.bytes_read + path.bytes_written;
  return bytes;
}

struct Turn {
  double bags_per_second = 0;
  double bytes_per_bag = 0;
};

/// Only the lookups are timed. One column of every bag is checked.
Turn take_turn(const Pool& pool, const Region& region, std::size_t bags, bool on_nodes,
               Duration length) {
  static std::mt19937_64 random(1);
  const Table table{.rows = region.size() / kRowBytes, .width = kWidth};
  std::vector<std::int64_t> indices(bags * kBagRows);
  std::vector<std::int64_t> starts(bags);
  for (std::size_t bag = 0; bag < bags; ++bag) starts[bag] = bag * kBagRows;
  std::vector<float> results(bags * kWidth);
  const std::uint64_t bytes_before = bytes_moved(pool);
  double done = 0;
  Duration spent{};
  for (; spent < length; done += bags) {
    for (std::int64_t& index : indices) index = random() % table.rows;
    const Clock::time_point start = Clock::now();
    const LookupReport report =
        region.lookup(table, {indices, starts}, results, {.on_nodes = on_nodes}).wait();
    spent += Clock::now() - start;
    if (report.rows_on_nodes != (on_nodes ? indices.size() : 0)) {
      fail(ErrorCode::unsupported, "rows were gathered: {}", report.reason);
    }
    const std::uint32_t column = random() % kWidth;
    for (std::size_t bag = 0; bag < bags; ++bag) {
      float sum = 0;
      for (std::size_t i = 0; i < kBagRows; ++i)
        sum += number_at(indices[bag * kBagRows + i], column);
      if (sum != results[bag * kWidth + column]) fail(ErrorCode::corrupt, "a sum is wrong");
    }
  }
  return {done / to_seconds(spent), static_cast<double>(bytes_moved(pool) - bytes_before) / done};
}

void compare(const test::Cluster& cluster, const Setup& setup, Transport transport) {
  fmt::print(
      "| Transport | Bags a call | On nodes, bags/s | At the client | Ratio (quartiles) | Bytes a "
      "bag, on nodes | At the client |\n|---|---|---|---|---|---|---|\n");
  Pool pool = connect(cluster.url(), {.transport = transport});
  const Region region = pool.open("table");
  for (const std::size_t bags : {1, 32, 1024}) {
    std::array<std::vector<double>, 2> speeds;
    std::array<Turn, 2> last;
    std::vector<double> ratios;
    for (unsigned turn = 0; turn <= setup.turns; ++turn) {
      for (const unsigned side : {turn % 2, 1 - turn % 2}) {
        last.at(side) = take_turn(pool, region, bags, side == 0, setup.turn);
        // The first turn connects, and maps the pages.
        if (turn != 0) speeds.at(side).push_back(last.at(side).bags_per_second);
      }
      if (turn != 0) ratios.push_back(last[0].bags_per_second / last[1].bags_per_second);
    }
    std::ranges::sort(ratios);
    fmt::print("| {} | {} | {:.0f} | {:.0f} | {:.2f} ({:.2f} to {:.2f}) | {:.0f} | {:.0f} |\n",
               to_string(transport), bags, median(speeds[0]), median(speeds[1]), median(ratios),
               ratios[ratios.size() / 4], ratios[ratios.size() - 1 - ratios.size() / 4],
               last[0].bytes_per_bag, last[1].bytes_per_bag);
  }
}

template <Transport kTransport>
void compare_over(const test::Cluster& cluster, const Setup& setup) {
  compare(cluster, setup, kTransport);
}

int run(int argc, char** argv) {
  Setup setup;
  CLI::App app("Measures lookups on two nodes against gathering, as Markdown tables");
  Parts<test::Cluster, Setup> parts(
      app, {{"tcp", compare_over<Transport::tcp>}, {"shm", compare_over<Transport::shm>}},
      setup.turns);
  CLI11_PARSE(app, argc, argv);
  if (parts.is_smoke()) setup = {16_MiB, 1, 10ms};

  // Room for a slab of half the table, which is at most a quarter of its node.
  const test::Cluster cluster(2, 3 * setup.table_bytes, {"--scrub-rate", "0"});
  Pool pool = connect(cluster.url());
  make_table(pool, setup.table_bytes);
  parts.measure(cluster, setup);
  return 0;
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(farspan::bench::run, argc, argv);
}
