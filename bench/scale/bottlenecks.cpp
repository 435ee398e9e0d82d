// Amdahl's law on a small machine: bytes over the processor time of whatever only one core can do.

#include <fmt/core.h>

#include <deque>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>

#include "scale/scale.hpp"

namespace farspan::bench {
namespace {

/// A node, a transfer thread and so a connection for each of eight NICs.
constexpr unsigned kNics = 8;

struct Load {
  const char* name;
  unsigned callers;
  /// Runs one caller until `end`, and returns the bytes that it has moved.
  std::function<std::uint64_t(unsigned caller, Clock::time_point end)> run;
};

std::map<std::string, Duration> thread_times() {
  std::map<std::string, Duration> times;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    Duration::rep nanoseconds = 0;
    std::ifstream(task.path() / "schedstat") >> nanoseconds;
    times[task.path().filename()] = Duration(nanoseconds);
  }
  return times;
}

struct Outcome {
  double bytes = 0;
  Duration busiest_caller{};
};

Outcome run(const Load& load, Duration length) {
  std::vector<std::future<Outcome>> callers;
  callers.reserve(load.callers);
  const Clock::time_point end = Clock::now() + length;
  for (unsigned caller = 0; caller < load.callers; ++caller) {
    callers.push_back(std::async(std::launch::async, [&, caller] {
      return Outcome{static_cast<double>(load.run(caller, end)), processor_time()};
    }));
  }
  Outcome all;
  for (auto& caller : callers) {
    const Outcome own = caller.get();
    all = {all.bytes + own.bytes, std::max(all.busiest_caller, own.busiest_caller)};
  }
  return all;
}

void measure(const Load& load, const Amounts& amounts) {
  run(load, amounts.turn);
  std::vector<double> cores;
  std::vector<double> shares;
  std::vector<double> caller_caps;
  std::vector<double> lock_cores;
  for (unsigned turn = 0; turn < amounts.turns; ++turn) {
    auto before = thread_times();
    const Duration start = processor_time(CLOCK_PROCESS_CPUTIME_ID);
    const Outcome plain = run(load, amounts.turn);
    const double spent = to_seconds(processor_time(CLOCK_PROCESS_CPUTIME_ID) - start);
    Duration busiest = plain.busiest_caller;
    for (const auto& [thread, time] : thread_times())
      busiest = std::max(busiest, time - before[thread]);
    cores.push_back(plain.bytes / spent / 1e9);
    shares.push_back(100 * to_seconds(busiest) / spent);
    caller_caps.push_back(plain.bytes / to_seconds(plain.busiest_caller) / 1e9);

    Outcome watched;
    Duration longest{};
    for (const auto& [mutex, use] : watch_locks([&] { watched = run(load, amounts.turn); })) {
      // A lane's own are taken by its thread and its callers.
      if (use.threads >= kNics) longest = std::max(longest, use.held);
    }
    lock_cores.push_back(100 * to_seconds(longest) / watched.bytes * plain.bytes / spent);
  }
  fmt::print("| {} | {} | {:.2f} | {:.0f}% | {} | {:.2f}% |\n", load.name, load.callers,
             median(cores), median(shares),
             load.callers == 1 ? fmt::format("{:.0f}", median(caller_caps)) : "",
             median(lock_cores));
}

/// Keeps `depth` transfers in flight, each caller in a part of the region of its own.
auto transfers(Region& region, std::vector<std::byte>& buffers, bool writes, std::uint64_t size,
               unsigned depth, bool background) {
  return [=, &region, &buffers](unsigned caller, Clock::time_point end) {
    const std::uint64_t part = background ? region.size() : region.size() / kNics;
    std::mt19937_64 random(caller);
    std::deque<Transfer> ring;
    std::uint64_t count = 0;
    for (; Clock::now() < end || count < depth; ++count) {
      if (ring.size() == depth) {
        ring.front().wait();
        ring.pop_front();
      }
      const std::uint64_t offset = caller * part + random() % (part / size) * size;
      const Buffer buffer(&buffers.at((caller * std::uint64_t{depth} + count % depth) * size),
                          size);
      ring.push_back(writes ? region.write(offset, buffer, {.background = background})
                            : region.read(offset, buffer, {.background = background}));
    }
    for (const Transfer& transfer : ring) transfer.wait();
    return count * size;
  };
}

auto gets(Store& store, std::vector<std::byte>& buffers) {
  constexpr std::size_t kKeys = 64;
  constexpr std::size_t kBytes = 64_KiB;
  std::vector<std::string> keys;
  keys.reserve(kKeys);
  for (std::size_t i = 0; i < kKeys; ++i)
    store.put(keys.emplace_back(std::to_string(i)), {buffers.data(), kBytes});
  return [keys, &store, &buffers](unsigned caller, Clock::time_point end) {
    std::vector<GetItem> items;
    items.reserve(kKeys);
    for (std::size_t i = 0; i < kKeys; ++i)
      items.push_back({keys[i], {{&buffers.at((caller * kKeys + i) * kBytes), kBytes}}});
    std::uint64_t bytes = 0;
    do {
      bytes += store.get(items).leading_hits() * kBytes;
    } while (Clock::now() < end);
    return bytes;
  };
}

}  // namespace

void measure_bottlenecks(const Amounts& amounts) {
  const std::uint64_t size = std::max<std::uint64_t>(amounts.region_bytes, 64_MiB);
  const test::Cluster cluster(kNics, size, {"--scrub-rate", "0", "--spin", "0", "--ramp", "0"});
  Pool pool = connect(cluster.url(), {.transport = Transport::tcp, .threads = kNics, .spin = 0s});
  Region region = pool.create("r", size);
  Store store = pool.store("kv");
  std::vector<std::byte> buffers(128_MiB);
  const auto stream = [&](unsigned /*caller*/, Clock::time_point end) {
    std::vector<Range> order;
    for (std::uint64_t at = 0; at < 1_TiB; at += 16_MiB) order.push_back({at % size, 16_MiB});
    std::uint64_t bytes = 0;
    for (const Chunk& chunk : region.stream({.order = std::move(order)})) {
      bytes += chunk.size();
      if (Clock::now() >= end) break;
    }
    return bytes;
  };
  fmt::print(
      "| Work | Callers | GB/s a core | Busiest thread | The caller allows, GB/s | Busiest shared "
      "lock |\n|---|---|---|---|---|---|\n");
  for (const Load& load : std::initializer_list<Load>{
           {"Reads of 64 MiB", 1, transfers(region, buffers, false, 64_MiB, 2, true)},
           {"Writes of 64 MiB", 1, transfers(region, buffers, true, 64_MiB, 2, true)},
           {"A stream", 1, stream},
           {"Reads of 1 MiB", kNics, transfers(region, buffers, false, 1_MiB, 4, false)},
           {"Writes of 1 MiB", kNics, transfers(region, buffers, true, 1_MiB, 4, false)},
           {"Reads of 4 KiB", kNics, transfers(region, buffers, false, 4_KiB, 32, false)},
           {"Writes of 4 KiB", kNics, transfers(region, buffers, true, 4_KiB, 32, false)},
           {"Gets of 64 KiB", kNics, gets(store, buffers)}}) {
    measure(load, amounts);
  }
}

}  // namespace farspan::bench
