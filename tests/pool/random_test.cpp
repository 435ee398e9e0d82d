// Seeded random operations from several threads, against a plain byte array.
// FARSPAN_TEST_SEED replays or varies a run.

#include <deque>
#include <random>

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

constexpr int kThreads = 4;
/// No multiple of a block, so that neighbouring threads share one.
constexpr std::uint64_t kShare = 5_MiB + 1234;

/// Works on its own stretch of the region, which it mirrors in `model`.
class Worker {
 public:
  Worker(Region& region, Bytes& model, int index, std::uint64_t seed)
      : region_(region), model_(model), start_(index * kShare), random_(seed + index) {}

  void run() {
    for (int step = 0; step < 250 / slowdown() && !::testing::Test::HasFailure(); ++step) {
      switch (random_() % 10) {
        case 0:
        case 1:
        case 2: write(); break;
        case 3: scatter(); break;
        case 4: gather(); break;
        case 5: cancel_and_rewrite(); break;
        case 6: stream(); break;
        default: read();
      }
    }
    settle();
  }

 private:
  Range pick() {
    constexpr std::array<std::uint64_t, 8> kScales{16,     600,    5000,    5000,
                                                   40_KiB, 40_KiB, 600_KiB, kShare};
    std::uint64_t size = 1 + random_() % kScales.at(random_() % kScales.size());
    std::uint64_t offset = start_ + random_() % (kShare - size + 1);
    switch (random_() % 6) {
      case 0: offset = start_; break;
      case 1: offset = start_ + kShare - size; break;
      case 2:
        offset = std::max(start_, offset / kBlock * kBlock);
        size = std::max<std::uint64_t>(size / kBlock * kBlock, 1);
        break;
      default: break;
    }
    return {offset, size};
  }

  ConstBuffer fresh(Range range) {
    const Bytes& data = sources_.emplace_back(random_bytes(range.size, random_()));
    std::memcpy(&model_[range.offset], data.data(), data.size());
    return data;
  }

  void settle() {
    for (const Transfer& write : writes_) write.wait();
    writes_.clear();
    sources_.clear();
  }

  void write() {
    const Range range = pick();
    writes_.push_back(region_.write(range.offset, fresh(range)));
  }

  void scatter() {
    std::vector<WriteItem> items;
    for (std::uint64_t at = pick().offset; items.size() < 40;) {
      const Range range{at + (random_() % 2 == 0 ? 0 : random_() % 9000), 1 + random_() % 6000};
      at = range.offset + range.size;
      if (at > start_ + kShare) break;
      items.push_back({range.offset, fresh(range)});
    }
    std::shuffle(items.begin(), items.end(), random_);
    writes_.push_back(region_.scatter(items));
  }

  void cancel_and_rewrite() {
    const Range range = pick();
    {
      const Bytes junk = random_bytes(range.size, random_());
      const Transfer doomed = region_.write(range.offset, junk);
      static_cast<void>(doomed.wait_for(std::chrono::microseconds(random_() % 300)));
    }
    writes_.push_back(region_.write(range.offset, fresh(range)));
    Bytes unwanted(range.size);
    static_cast<void>(region_.read(range.offset, unwanted).ready());
  }

  void read() {
    settle();
    const Range range = pick();
    EXPECT_TRUE(same(read_range(region_, range.offset, range.size), expected(range)));
  }

  void gather() {
    settle();
    std::vector<Bytes> buffers;
    std::vector<ReadItem> items;
    for (std::uint64_t count = 1 + random_() % 12; count > 0; --count) {
      const Range range = pick();
      items.push_back({range.offset, buffers.emplace_back(std::min(range.size, 100_KiB))});
    }
    region_.gather(items).wait();
    for (std::size_t i = 0; i < items.size(); ++i) {
      EXPECT_TRUE(same(buffers[i], expected({items[i].offset, buffers[i].size()})));
    }
  }

  void stream() {
    settle();
    const std::vector<Range> order{pick(), pick(), pick(), pick()};
    const Mode mode = random_() % 2 == 0 ? Mode::read : Mode::write;
    for (auto& chunk : region_.stream({.budget = kShare + 1_MiB, .order = order, .mode = mode})) {
      const Range range{chunk.offset(), chunk.size()};
      EXPECT_TRUE(same({chunk.data(), chunk.data() + chunk.size()}, expected(range)));
      if (mode == Mode::write) std::memcpy(chunk.data(), fresh(range).data(), chunk.size());
    }
  }

  [[nodiscard]] Bytes expected(Range range) const {
    return slice(model_, range.offset, range.size);
  }

  Region& region_;
  Bytes& model_;
  const std::uint64_t start_;
  std::mt19937_64 random_;
  std::deque<Bytes> sources_;
  std::vector<Transfer> writes_;
};

void agree_with_a_byte_array(Pool pool, Redundancy redundancy = {},
                             const std::function<void()>& beforehand = {}) {
  const char* chosen = std::getenv("FARSPAN_TEST_SEED");  // NOLINT(concurrency-mt-unsafe)
  const std::uint64_t seed = chosen != nullptr ? std::stoull(chosen) : 20;
  Region region = pool.create_scratch(kShare, {redundancy});
  region.grow(kThreads * kShare);
  if (beforehand) beforehand();
  Bytes model(region.size());
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] { EXPECT_NO_THROW(Worker(region, model, i, seed * 100).run()); });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(same(read_all(region), model)) << "seed " << seed;
}

TEST_P(EveryTransport, RandomOperationsFromSeveralThreadsAgreeWithAByteArray) {
  agree_with_a_byte_array(connect());
}

TEST_P(EveryTransport, RandomOperationsOnCopiesAgreeWithAByteArray) {
  agree_with_a_byte_array(connect(), "2x");
}

TEST_P(EveryTransport, RandomOperationsOnACodeAgreeWithAByteArray) {
  start(5);
  agree_with_a_byte_array(connect(), "3+2");
}

TEST_P(EveryTransport, RandomOperationsWithADeadNodeAgreeWithAByteArray) {
  start(4);
  agree_with_a_byte_array(connect(), "2+2", [&] { cluster->node(1).kill(); });
}

TEST_P(EveryTransport, RandomOperationsOnOneLaneAgreeWithAByteArray) {
  agree_with_a_byte_array(connect({.threads = 1}));
}

TEST_P(EveryTransport, RandomOperationsOnAnEmbeddedPoolAgreeWithAByteArray) {
  agree_with_a_byte_array(farspan::connect(
      "embedded",
      {.transport = GetParam(), .timeout = 60s, .threads = 3, .embedded_memory = 64_MiB}));
}

}  // namespace
}  // namespace farspan::test
