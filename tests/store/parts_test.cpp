// A store's parts, with no pool.

#include <random>

#include "client/store/cutter.hpp"
#include "node/store/index.hpp"
#include "protocol/stores.hpp"
#include "store/fixture.hpp"

namespace farspan::test {
namespace {

TEST(ValueSums, AreTheSameInEveryReleaseAndBoundToKeyPutSizeAndPlace) {
  // By hashlib and python-xxhash.
  const codec::EntryName name = codec::name_entry(7, "key");
  EXPECT_EQ(name.digest, (codec::KeyDigest{0x22819e7c0f112684U, 0x4f36b6914da2a22dU}));
  const Bytes bytes(2 * codec::kChunkBytes - 1, std::byte{'a'});
  std::array<std::uint64_t, 2> sums{};
  auto* out = reinterpret_cast<std::byte*>(sums.data());
  codec::ValueSums(name.seed, 3, bytes.size()).compute(0, bytes, out);
  EXPECT_THAT(sums, ::testing::ElementsAre(0xe9f1534efaeb5102U, 0xe76e39ae8d64d2afU));
  EXPECT_TRUE(codec::ValueSums(name.seed, 3, bytes.size()).match(0, bytes, out));
  EXPECT_FALSE(codec::ValueSums(name.seed + 1, 3, bytes.size()).match(0, bytes, out));
  EXPECT_FALSE(codec::ValueSums(name.seed, 5, bytes.size()).match(0, bytes, out));
  EXPECT_FALSE(codec::ValueSums(name.seed, 3, bytes.size() + 1).match(0, bytes, out));
  EXPECT_FALSE(codec::ValueSums(name.seed, 3, bytes.size()).match(codec::kChunkBytes, bytes, out));
}

TEST(Owners, ShareKeysByWeightAndKeepCopiesInDifferentDomains) {
  protocol::StoreReply reply{{.copies = 2}};
  for (unsigned i = 0; i < 6; ++i)
    reply.nodes.push_back(
        {{i, "node" + std::to_string(i)}, i < 3 ? 1U : 3U, std::to_string(i % 2)});
  const protocol::Owners owners(reply);
  std::array<int, 6> firsts{};
  std::mt19937_64 random(1);
  for (int i = 0; i < 12'000; ++i) {
    const auto choice = owners.now(random());
    ASSERT_EQ(choice.count, 2U);
    ASSERT_NE(choice.places[0] % 2, choice.places[1] % 2);
    ++firsts.at(choice.places[0]);
  }
  for (unsigned i = 0; i < 6; ++i) EXPECT_NEAR(firsts.at(i), i < 3 ? 1000 : 3000, 150);
}

TEST(EntryIndex, AgreesWithAMapWhileItGrowsAndShrinksAndAWalkMissesNone) {
  node::EntryIndex index;
  const std::uint64_t empty_bytes = index.bytes();
  std::map<std::uint64_t, std::uint64_t> model;
  std::mt19937_64 random(1);
  const auto digest = [](std::uint64_t key) {
    return codec::name_entry(0, std::to_string(key)).digest;
  };
  const auto erase = [&](std::uint64_t key) {
    node::Entry* entry = index.find(1, digest(key));
    ASSERT_EQ(entry != nullptr, model.contains(key));
    if (entry == nullptr) return;
    ASSERT_EQ(entry->size, model[key]);
    ASSERT_EQ(entry->tail()[7 + entry->size], static_cast<std::byte>(key));
    index.erase(*entry);
    model.erase(key);
  };
  const auto insert = [&](std::uint64_t key) {
    node::Entry& entry = index.insert(
        1, {.digest = digest(key), .stamp = key, .size = model[key] = 1 + random() % 200}, nullptr);
    entry.tail()[7 + entry.size] = static_cast<std::byte>(key);
  };
  for (std::uint64_t key = 0; key < 20'000; ++key) insert(key);
  EXPECT_LT(index.bytes(), 20'000U * (100 + 110));
  EXPECT_EQ(index.find(2, digest(0)), nullptr);

  std::set<std::uint64_t> met;
  std::size_t cursor = 0;
  std::uint64_t next = 1000;
  do {
    cursor = index.walk(cursor, 20, [&](const node::Entry& entry) { met.insert(entry.stamp); });
    for (int i = 0; i < 100; ++i, ++next)
      next < 20'000 ? erase(next) : next < 30'000 ? insert(next) : void();
  } while (cursor != 0);
  EXPECT_EQ(std::distance(met.begin(), met.lower_bound(1000)), 1000);
  while (const node::Entry* entry = index.coldest()) erase(entry->stamp);
  EXPECT_TRUE(model.empty());
  EXPECT_EQ(index.bytes(), empty_bytes);
}

TEST(Cutter, CopiesOnlyWhereBuffersMeetInsideAChunk) {
  Bytes memory(3_MiB);
  const std::vector<client::Item> spans{{0, memory.data(), 1_MiB + 5},
                                        {1_MiB + 5, &memory[1_MiB + 5], 2_MiB - 100}};
  std::uint64_t at = 0;
  std::uint64_t copied = 0;
  for (client::Cutter cutter(spans, 3_MiB - 95, true, 1_MiB); !cutter.done();) {
    const client::Cut cut = cutter.next();
    EXPECT_EQ(cut.offset, std::exchange(at, at + cut.bytes));
    copied += cut.direct == nullptr ? cut.bytes : 0;
  }
  EXPECT_EQ(at, 3_MiB - 95);
  EXPECT_EQ(copied, codec::kChunkBytes);
}

TEST(ValueRequests, ThatAreMalformedAreRefused) {
  const auto payload = [](const protocol::ValueRequest& request, std::size_t more) {
    Bytes bytes(sizeof request + more);
    std::memcpy(bytes.data(), &request, sizeof request);
    return bytes;
  };
  EXPECT_EQ(protocol::parse_put(payload({.stamp = 1, .size = 9, .bytes = 9}, 17)).bytes.size(), 9U);
  EXPECT_ERROR(protocol, "no request", protocol::parse_put(Bytes(63)));
  EXPECT_ERROR(protocol, "no part",
               protocol::parse_put(payload({.stamp = 1, .size = 9, .bytes = 9}, 16)));
  EXPECT_ERROR(protocol, "no part", protocol::parse_put(payload({.size = 9, .bytes = 9}, 17)));
  EXPECT_ERROR(protocol, "no part",
               protocol::parse_put(payload({.stamp = 1, .size = 10, .bytes = 9}, 17)));
  EXPECT_ERROR(
      protocol, "no part",
      protocol::parse_put(payload({.stamp = 1, .size = 9, .offset = 16384, .bytes = 9}, 17)));
  EXPECT_ERROR(protocol, "no part", protocol::parse_put(payload({.stamp = 1, .size = 5_GiB}, 0)));
  EXPECT_ERROR(protocol, "cannot ask", protocol::parse_get(payload({.offset = 1, .bytes = 1}, 0)));
  EXPECT_ERROR(protocol, "cannot ask", protocol::parse_get(payload({.bytes = 2_MiB}, 0)));
}

}  // namespace
}  // namespace farspan::test
