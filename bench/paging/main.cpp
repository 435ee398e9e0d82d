// Mappings against streams and plain reads, and the cache against two other policies.
// docs/benchmarks.md has the method.

#include <sched.h>

#include <random>

#include "base/fail.hpp"
#include "paging/traces.hpp"
#include "reliability/parts.hpp"
#include "reliability/rig.hpp"

namespace farspan::bench {
namespace {

constexpr std::uint64_t kPage = 4_KiB;

struct Setup {
  std::uint64_t region_bytes = 1_GiB;
  std::uint64_t trace_pages = 16'384;
  unsigned turns = 9;
  unsigned faults = 20'000;

  [[nodiscard]] std::uint64_t budget() const { return region_bytes / 4; }
};

/// `run` bytes of every `stride`.
struct Scan {
  std::string name;
  std::uint64_t run = 0, stride = 0;
};

template <class Body>
double seconds_of(Body body) {
  const Clock::time_point start = Clock::now();
  body();
  return to_seconds(Clock::now() - start);
}

/// Each contender checks every word, and is timed from before it is made until it has the last.
double scan_stream(const Region& region, const Scan& scan, std::uint64_t budget,
                   std::uint64_t chunk) {
  StreamOptions options{.budget = budget, .chunk_bytes = chunk};
  if (chunk == 0) {
    options.order.emplace();
    for (std::uint64_t at = 0; at < region.size(); at += scan.stride)
      options.order->push_back({at, scan.run});
  }
  std::optional<Stream> stream;
  return seconds_of([&] {
    stream = region.stream(options);
    for (const Chunk& each : *stream) check(each.offset(), {each.data(), each.size()});
  });
}

struct Passes {
  double first = 0, second = 0;
  bool has_moved = false;
};

Passes scan_mapping(const Region& region, const Scan& scan, const MapOptions& options) {
  // Without prefetch all pages cost the same, so a part of one pass tells the whole.
  const std::uint64_t part = options.prefetch ? 1 : 8;
  std::optional<Mapping> mapping;
  const auto pass = [&] {
    if (!mapping) mapping = region.map(options);
    for (std::uint64_t at = 0; at < region.size() / part; at += scan.stride)
      check(at, {mapping->data() + at, scan.run});
  };
  return {seconds_of(pass) * static_cast<double>(part), options.prefetch ? seconds_of(pass) : 0,
          mapping->stats().bytes_moved != 0};
}

std::string spread(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return fmt::format("{:.2f} ({:.2f} to {:.2f})", median(values), values[values.size() / 4],
                     values[values.size() - 1 - values.size() / 4]);
}

void measure_scans(const Region& region, const Setup& setup) {
  fmt::print(
      "| Scan | Pages are | Stream, GB/s | First pass against it | Second pass | First pass "
      "against prefetch off |\n|---|---|---|---|---|---|\n");
  for (const Scan& scan : {Scan{"Sequential", 1_MiB, 1_MiB},
                           {"4 KiB of every 32", kPage, 32_KiB},
                           {"64 KiB of every 256", 64_KiB, 256_KiB}}) {
    const bool is_whole = scan.run == scan.stride;
    const std::uint64_t bytes = region.size() / scan.stride * scan.run;
    const std::uint64_t budget = std::max(bytes / 4, 4_MiB);
    std::vector<MapOptions> kinds{{.budget = budget}};
    if (is_whole) {
      kinds.push_back({.budget = budget, .mode = Mode::write});
      kinds.push_back({.budget = budget, .always_copy = true});
    }
    // The stream gets the size of chunk that suits it best.
    std::uint64_t chunk = 0;
    double best = 1e9;
    for (unsigned i = 0; is_whole && i < 9; ++i) {
      const std::uint64_t size = 256_KiB << (i % 3 * 2);
      const double seconds = scan_stream(region, scan, budget, size);
      if (seconds < best) std::tie(best, chunk) = std::pair(seconds, size);
    }
    for (const MapOptions& options : kinds) {
      std::vector<double> stream, first, second, to_off;
      Passes own;
      for (unsigned turn = 0; turn < setup.turns; ++turn) {
        const double off = scan_mapping(region, scan, {.budget = budget, .prefetch = false}).first;
        if (turn % 2 == 0) stream.push_back(scan_stream(region, scan, budget, chunk));
        own = scan_mapping(region, scan, options);
        if (turn % 2 == 1) stream.push_back(scan_stream(region, scan, budget, chunk));
        first.push_back(stream.back() / own.first);
        second.push_back(stream.back() / own.second);
        to_off.push_back(off / own.first);
      }
      fmt::print("| {} | {}{} | {:.2f} | {} | {} | {:.1f} |\n", scan.name,
                 own.has_moved ? "moved" : "copied",
                 options.mode == Mode::write ? ", and writable" : "",
                 static_cast<double>(bytes) / 1e9 / median(stream), spread(first), spread(second),
                 median(to_off));
    }
  }
}

void measure_faults(const Region& region, const Setup& setup) {
  const Mapping mapping = region.map({.budget = setup.budget()});
  std::mt19937_64 random(1);
  const auto any_page = [&] { return random() % (region.size() / kPage) * kPage; };
  // So that each fault also evicts.
  while (mapping.stats().misses < setup.budget() / kPage) {
    const std::uint64_t at = any_page();
    check(at, {mapping.data() + at, 8});
  }
  std::vector<double> reads, faults, extras;
  std::vector<std::byte> buffer(kPage);
  for (unsigned turn = 0; turn < setup.turns; ++turn) {
    reads.push_back(1e6 / setup.faults * seconds_of([&] {
                      for (unsigned i = 0; i < setup.faults; ++i) {
                        const std::uint64_t at = any_page();
                        region.read(at, buffer).wait();
                        check(at, {buffer.data(), 8});
                      }
                    }));
    const std::uint64_t before = mapping.stats().faults;
    const double seconds = seconds_of([&] {
      for (unsigned i = 0; i < setup.faults; ++i) {
        const std::uint64_t at = any_page();
        check(at, {mapping.data() + at, 8});
      }
    });
    faults.push_back(1e6 * seconds / static_cast<double>(mapping.stats().faults - before));
    extras.push_back(faults.back() - reads.back());
  }
  fmt::print(
      "| Random 4 KiB read, µs | Random fault, µs | Extra, µs |\n|---|---|---|\n| {:.1f} | {:.1f} "
      "| {} |\n",
      median(reads), median(faults), spread(extras));
}

void count_waits(const Region& region, const Setup& setup) {
  fmt::print(
      "| Trace | Accesses | Cache | Mapping | LRU with next page | Leap "
      "|\n|---|---|---|---|---|---|\n");
  const std::uint64_t frames = setup.trace_pages / 4;
  const auto extra = [](const test::Cost& cost) {
    return 100 * (static_cast<double>(cost.fetches) / static_cast<double>(cost.waits) - 1);
  };
  for (const test::Trace& trace : test::make_traces(setup.trace_pages, 7)) {
    const test::Cost cache = test::cost_of_cache(trace, region, frames, check);
    const test::Cost mapping = test::cost_of_mapping(trace, region, frames, check);
    fmt::print("| {} | {} | {} | {} | {} | {} |\n", trace.name, trace.pages.size(), cache.waits,
               mapping.waits, test::cost_of_next_page(trace, frames).waits,
               test::cost_of_leap(trace, frames).waits);
    if (trace.name != "uniform") continue;
    fmt::print(
        "\nUniform access fetches {:.2f}% extra through the cache, and {:.2f}% through the "
        "mapping.\n",
        extra(cache), extra(mapping));
  }
}

int run(int argc, char** argv) {
  bool is_unpinned = false;
  Setup setup;
  CLI::App app("Measures mappings and the cache over TCP, as Markdown tables");
  app.add_flag("--unpinned", is_unpinned,
               "Let the client's threads run on any core, the node's too");
  Parts<Region, Setup> parts(
      app, {{"scans", measure_scans}, {"faults", measure_faults}, {"traces", count_waits}},
      setup.turns);
  CLI11_PARSE(app, argc, argv);
  if (parts.is_smoke()) setup = {32_MiB, 4096, 1, 100};

  cpu_set_t all;
  if (sched_getaffinity(0, sizeof all, &all) != 0) fail_errno("list the CPUs");
  const Rig rig(1, setup.region_bytes * 5 / 4, {"--scrub-rate", "0"});
  if (is_unpinned) sched_setaffinity(0, sizeof all, &all);
  Pool pool = rig.connect(Transport::tcp);
  make_region(pool, "data", setup.region_bytes, {});
  const Region region = pool.open("data", {.mode = Mode::write});
  parts.measure(region, setup);
  return 0;
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(farspan::bench::run, argc, argv);
}
