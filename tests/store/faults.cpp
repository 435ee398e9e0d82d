// Usage: farspan-store-faults [GETS [SEED]]
//
// Threads put, get, pin and remove in stores that are far too small, while nodes are killed,
// frozen, drained and given regions. Every hit must be, byte for byte, a value that was put under
// its key.

#include <fmt/core.h>

#include <atomic>
#include <cstring>
#include <random>
#include <thread>

#include "base/units.hpp"
#include "farspan/farspan.hpp"
#include "support/cluster.hpp"
#include "support/etcd.hpp"

namespace farspan::test {
namespace {

using Status = KeyResult::Status;

constexpr std::uint64_t kSmallKeys = 40'000;
constexpr std::uint64_t kLargeKeys = 400;
constexpr std::size_t kHolders = 4;

std::uint64_t mix(std::uint64_t value) {
  value = (value ^ value >> 31U) * 0x9e3779b97f4a7c15U;
  return (value ^ value >> 29U) * 0xbf58476d1ce4e5b9U;
}

/// A key's values have one size. Each put writes other bytes, and its first word says which.
struct Value {
  Value(std::uint64_t store, std::uint64_t own_key)
      : key(std::to_string(own_key)),
        seed(mix(own_key * 2 + store + 1)),
        words(own_key < kSmallKeys ? 2 + seed % 100
                                   : 1000 + seed % (own_key % 8 == 0 ? 100'000 : 10'000)) {}

  [[nodiscard]] std::uint64_t word(std::uint64_t version, std::size_t index) const {
    return index == 0 ? version : mix(seed ^ mix(version)) + index * seed;
  }
  void fill(std::uint64_t version) {
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = word(version, i);
  }
  /// Of a get of all, or of the first word and those from `from` on.
  [[nodiscard]] bool is_right() const {
    for (std::size_t i = from; i < words.size(); ++i) {
      if (words[i] != word(words[0], i)) return false;
    }
    return true;
  }

  std::string key;
  std::uint64_t seed;
  std::vector<std::uint64_t> words;
  std::size_t from = 1;
};

struct Counts {
  std::atomic<std::uint64_t> gets, hits, large_hits, failures, puts, wrong, corrupt;
};

void work(Pool pool, std::uint64_t seed, const std::atomic<bool>& is_over, Counts& counts) {
  std::array stores{pool.store("one", {.label = "holder"}),
                    pool.store("two", {.copies = 2, .label = "holder"})};
  std::mt19937_64 random(seed);
  while (!is_over) {
    const std::size_t which = random() % 2;
    Store& store = stores.at(which);
    const auto options = [&] {
      return TransferOptions{.deadline = random() % 64 == 0 ? 200us : 150ms};
    };
    std::vector<Value> values;
    values.reserve(512);
    std::vector<GetItem> gets;
    while (values.size() < values.capacity()) {
      const bool is_large = random() % 64 == 0;
      const std::uint64_t range = is_large ? kLargeKeys : kSmallKeys;
      Value& value = values.emplace_back(
          which, (is_large ? kSmallKeys : 0) + random() % (1 + random() % range));
      auto& words = value.words;
      if (random() % 4 != 0) {
        gets.push_back({value.key, {words}});
        continue;
      }
      value.from += random() % (words.size() - 1);
      gets.push_back({value.key,
                      {},
                      {{0, {words.data(), 8}},
                       {8 * value.from, {&words[value.from], 8 * (words.size() - value.from)}}}});
    }
    const std::vector<KeyResult> results = store.get(gets, options()).wait();
    std::vector<PutItem> puts;
    for (std::size_t i = 0; i < values.size(); ++i) {
      Value& value = values[i];
      const KeyResult& result = results[i];
      const bool is_misfit = result.size != 0 && result.size != 8 * value.words.size();
      if (is_misfit || (result.ok() && !value.is_right())) ++counts.wrong;
      if (result.ok()) ++(value.words.size() < 1000 ? counts.hits : counts.large_hits);
      if (result.error)
        ++(result.error->code() == ErrorCode::corrupt ? counts.corrupt : counts.failures);
      if (result.ok() && random() % 32 != 0) continue;
      value.fill(random());
      puts.push_back({value.key, {value.words}});
    }
    counts.gets += values.size();
    const std::vector<std::string_view> some{values[0].key, values[1].key, values[2].key};
    const Batch other =
        random() % 2 == 0 ? store.remove(some, options()) : store.pin(some, 300ms, options());
    for (const KeyResult& result : store.put(puts, options()).wait())
      counts.puts += result.status == Status::stored ? 1 : 0;
  }
}

int run(std::uint64_t wanted, std::uint64_t seed) {
  Cluster cluster(1, 1_MiB, {"--node-timeout", "2", "--log-level", "off"});
  const TemporaryFolder disk(UINT64_MAX);
  for (std::size_t i = 0; i < kHolders; ++i) {
    std::vector<std::string> flags{"--labels", "holder"};
    if (i == 0) flags.insert(flags.end(), {"--spill", disk / "", "--spill-size", "4MiB"});
    cluster.add_node(8_MiB, "127.0.0.1:0", flags);
  }
  Counts counts{};
  std::atomic<bool> is_over = false;
  std::vector<std::thread> threads;
  const bool has_rdma = node_rdma_devices().has_value();
  for (const Transport transport :
       {Transport::tcp, Transport::shm, has_rdma ? Transport::rdma : Transport::tcp}) {
    Pool pool = connect(cluster.url(), {.transport = transport, .threads = 1});
    threads.emplace_back(work, pool, seed + threads.size(), std::cref(is_over), std::ref(counts));
  }

  Pool pool = connect(cluster.url());
  std::mt19937_64 random(seed);
  std::array<unsigned, 4> faults{};
  for (unsigned turn = 0; counts.gets < wanted || turn < faults.size(); ++turn) {
    std::this_thread::sleep_for(1s);
    const std::size_t node = 1 + random() % kHolders;
    const std::size_t kind = turn % faults.size();
    ++faults.at(kind);
    if (kind == 0) {
      cluster.restart(node);
    } else if (kind == 1) {
      cluster.node(node).freeze();
      std::this_thread::sleep_for(1ms * (turn % 5 == 4 ? 3000 : random() % 500));
      cluster.node(node).resume();
    } else {
      try {
        if (kind == 2) pool.create_scratch(5_MiB, {.label = cluster.address(node)}).close();
        if (kind == 3) pool.drain(cluster.address(node), {.deadline = 5s});
      } catch (const Error& error) {
        fmt::print("{}\n", error.what());
      }
      if (kind == 3) pool.undrain(cluster.address(node));
    }
  }
  is_over = true;
  for (std::thread& thread : threads) thread.join();

  fmt::print(
      "{} gets: {} small and {} large hits, {} failed, {} corrupt, {} WRONG; {} values stored\n"
      "{} kills, {} freezes, {} regions, {} drains\n",
      counts.gets.load(), counts.hits.load(), counts.large_hits.load(), counts.failures.load(),
      counts.corrupt.load(), counts.wrong.load(), counts.puts.load(), faults[0], faults[1],
      faults[2], faults[3]);
  const bool has_tested = counts.hits > counts.gets / 20 && counts.large_hits > counts.gets / 3000;
  if (!has_tested) fmt::print("too few were hits\n");
  return counts.wrong == 0 && counts.corrupt == 0 && has_tested ? 0 : 1;
}

}  // namespace
}  // namespace farspan::test

int main(int argc, char** argv) {
  try {
    return farspan::test::run(argc > 1 ? std::stoull(argv[1]) : 10'000'000,
                              argc > 2 ? std::stoull(argv[2]) : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "farspan-store-faults: %s\n", error.what());
    return 1;
  }
}
