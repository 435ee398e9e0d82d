#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "base/fail.hpp"
#include "stores/loop.hpp"

namespace farspan::bench {
namespace {

/// A store in a map, which does its work when it is awaited.
class FakeStore final : public StoreClient {
 public:
  std::string version() override { return "fake"; }

  void start(unsigned /*slot*/, const Request& /*request*/) override {
    deepest = std::max(deepest, ++in_flight_);
  }

  void wait(unsigned /*slot*/, const Request& request) override {
    --in_flight_;
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      const std::string key(request.keys[i]);
      const auto bytes = request.value(i);
      if (request.verb == Verb::put) {
        EXPECT_TRUE(ever_put_.insert(key).second) << key;
        values[key].assign(bytes.begin(), bytes.end());
        if (spoils_puts) values[key].back() ^= std::byte{1};
      } else if (!values.contains(key)) {
        fail(ErrorCode::protocol, "key {} was not found", key);
      } else if (request.verb == Verb::remove) {
        values.erase(key);
      } else if (request.verb == Verb::get && !skips_gets) {
        std::ranges::copy(values[key], bytes.begin());
        got.push_back(key);
      }
    }
  }

  std::map<std::string, std::vector<std::byte>> values;
  std::vector<std::string> got;
  unsigned deepest = 0;
  bool spoils_puts = false;
  bool skips_gets = false;

 private:
  std::set<std::string> ever_put_;
  unsigned in_flight_ = 0;
};

class StoreLoopTest : public testing::Test {
 public:
  StoreLoopTest() { loop.fill(64, 100); }

  FakeStore store;
  std::vector<std::byte> arena = std::vector<std::byte>(1024);
  StoreLoop loop{store, arena};
};

TEST_F(StoreLoopTest, ATurnOfGetsReadsEachKeyOnceInTheOrderOfItsSeed) {
  const auto order = [&](unsigned batch, std::uint64_t seed) {
    loop.run({.keys = 100, .batch = batch, .depth = 3, .seed = seed});
    return std::vector(store.got.end() - 100, store.got.end());
  };
  const auto first = order(3, 1);
  EXPECT_EQ(std::set(first.begin(), first.end()).size(), 100);
  EXPECT_EQ(order(4, 1), first);
  EXPECT_NE(order(3, 2), first);
  EXPECT_EQ(store.deepest, 3);
}

TEST_F(StoreLoopTest, PutsAreFreshAndRemovedUnlessKept) {
  loop.run({.verb = Verb::put, .keys = 100, .batch = 3, .depth = 2});
  EXPECT_TRUE(store.values.empty());
  loop.run({.verb = Verb::put, .keys = 100, .batch = 3, .depth = 2, .keep = true});
  EXPECT_GE(store.values.size(), 100);
}

TEST_F(StoreLoopTest, WrongBytesFailTheTurn) {
  store.skips_gets = true;
  EXPECT_THROW(loop.run({.keys = 100}), Error);
  store.skips_gets = false;
  store.spoils_puts = true;
  EXPECT_THROW(loop.run({.verb = Verb::put, .keys = 100}), Error);
}

TEST_F(StoreLoopTest, AnEvictedKeyIsNoticed) {
  loop.require_all();
  store.values.erase(store.values.begin());
  EXPECT_THROW(loop.require_all(), Error);
}

TEST_F(StoreLoopTest, BatchesInFlightMustFitTheArena) {
  EXPECT_THROW(loop.run({.keys = 100, .batch = 9, .depth = 2}), Error);
}

}  // namespace
}  // namespace farspan::bench
