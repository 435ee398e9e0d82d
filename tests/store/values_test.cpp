// What is put comes back, or a miss or an error says that it does not.

#include <poll.h>

#include <random>

#include "store/fixture.hpp"

namespace farspan::test {

INSTANTIATE_TEST_SUITE_P(, Stores, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, StoresOnTcp, ::testing::Values(Transport::tcp),
                         ::testing::PrintToStringParamName());

namespace {

std::vector<Buffer> split_at_random(Bytes& bytes, std::mt19937_64& random) {
  std::vector<Buffer> parts;
  const std::size_t most = std::size_t{64} << random() % 14;
  for (std::size_t at = 0; at < bytes.size(); at += parts.back().size())
    parts.emplace_back(&bytes[at], std::min(random() % most, bytes.size() - at));
  return parts;
}

TEST_P(Stores, ValuesOfEverySizeComeBackToAnotherClient) {
  Store store = connect().store("kv");
  Pool pool = connect();
  Store other = pool.store("kv");
  for (const std::size_t size : {1UL, 2UL, 4095UL, 8_KiB, 8_KiB + 1, 16_KiB, 16_KiB + 1, 64_KiB,
                                 256_KiB - 1, 256_KiB + 1, 1_MiB, 5_MiB + 77}) {
    const std::string key = "size " + std::to_string(size);
    Bytes got(size);
    EXPECT_FALSE(other.get(key, got));
    EXPECT_TRUE(store.put(key, value_of(key, size)));
    EXPECT_EQ(other.size_of(key), size);
    EXPECT_TRUE(other.get(key, got));
    EXPECT_TRUE(same(got, value_of(key, size))) << size;
  }
  std::uint64_t by_rdma = 0;
  for (const Path& path : pool.paths()) {
    EXPECT_EQ(path.transport, GetParam());
    for (const RailInfo& rail : path.rails) by_rdma += rail.bytes;
  }
  EXPECT_EQ(by_rdma > 6_MiB, GetParam() == Transport::rdma);
}

TEST_P(Stores, ValuesAreGatheredScatteredAndReadInRanges) {
  Pool pool = connect();
  Store store = pool.store("kv");
  std::mt19937_64 random(1);
  for (const std::string& key : keys("k", 60 / slowdown())) {
    Bytes value = value_of(key, 1 + random() % (std::size_t{1} << (8 + random() % 14)));
    const std::vector<Buffer> from = split_at_random(value, random);
    const PutItem put{key, {from.begin(), from.end()}};
    ASSERT_EQ(store.put({&put, 1}).wait()[0].status, Status::stored);

    Bytes whole(value.size());
    const Registration registration =
        random() % 2 == 0 ? pool.register_buffer(whole) : Registration();
    std::vector<GetItem> gets{{key, split_at_random(whole, random)}, {key}};
    std::vector<Bytes> parts(1 + random() % 6);
    for (Bytes& part : parts) {
      const std::size_t offset = random() % value.size() / (random() % 2 == 0 ? 16_KiB : 1) *
                                 (random() % 2 == 0 ? 1 : 16_KiB) % value.size();
      part.resize(1 + random() % (value.size() - offset));
      gets[1].ranges.push_back({offset, part});
    }
    ASSERT_EQ(store.get(gets).leading_hits(), 2U) << key;
    EXPECT_TRUE(same(whole, value)) << key;
    for (std::size_t i = 0; i < parts.size(); ++i)
      EXPECT_TRUE(same(parts[i], slice(value, gets[1].ranges[i].offset, parts[i].size()))) << key;
  }
}

TEST_P(Stores, AKeyNamesOneValueUntilItIsRemoved) {
  Store store = connect().store("kv");
  for (const std::size_t size : {100UL, 1_MiB}) {
    const std::string key = std::to_string(size);
    EXPECT_TRUE(store.put(key, value_of(key, size)));
    EXPECT_FALSE(store.put(key, Bytes(size)));
    EXPECT_FALSE(store.put(key, Bytes(size + 600_KiB)));
    EXPECT_EQ(count(get_all(store, {key}, size), Status::hit), 1U);
    EXPECT_EQ(store.remove(views({key})).wait()[0].status, Status::hit);
    EXPECT_EQ(store.remove(views({key})).wait()[0].status, Status::miss);
    EXPECT_TRUE(store.put(key, Bytes(7)));
  }
}

TEST_P(StoresOnTcp, OfPutsThatRaceOneWinsWhole) {
  Store store = connect().store("kv");
  const std::array values{random_bytes(3_MiB, 1), random_bytes(3_MiB, 2), random_bytes(3_MiB, 3)};
  for (const std::string& key : keys("k", 10)) {
    const std::vector<PutItem> items{{key, {values[0]}}, {key, {values[1]}}, {key, {values[2]}}};
    const std::vector<KeyResult> results = store.put(items).wait();
    ASSERT_EQ(count(results, Status::stored), 1U);
    ASSERT_EQ(count(results, Status::hit), 2U);
    Bytes got(3_MiB);
    ASSERT_TRUE(store.get(key, got));
    for (std::size_t i = 0; i < values.size(); ++i)
      EXPECT_EQ(got == values.at(i), results[i].status == Status::stored);
  }
}

TEST_P(StoresOnTcp, ExistsGivesEachKeyAndTheLeadingRun) {
  Store store = connect().store("kv");
  const Keys all = keys("k", 2000);
  put_all(store, all, 10);
  EXPECT_EQ(store.exists(views(all)).leading_hits(), 2000U);
  store.remove(views({all[700], all[1500]})).wait();
  const Notifier notifier;
  const Batch batch = store.exists(views(all), {.notifier = &notifier, .tag = 7});
  pollfd ready{notifier.fd(), POLLIN, 0};
  EXPECT_EQ(poll(&ready, 1, 20'000), 1);
  EXPECT_TRUE(batch.ready());
  EXPECT_EQ(batch.leading_hits(), 700U);
  EXPECT_EQ(count(batch.wait(), Status::hit), 1998U);
  EXPECT_EQ(store.exists({}).leading_hits(), 0U);
}

TEST_P(Stores, BadInputFailsItsKeyAloneByName) {
  start(1, 8_MiB);
  Store store = connect().store("kv");
  const Bytes value = random_bytes(100_KiB, 1);
  const Bytes large(9_MiB);
  const std::string long_key(kMaxKeyBytes + 1, 'x');
  const std::vector<PutItem> puts{{"", {value}},
                                  {long_key, {value}},
                                  {"empty"},
                                  {"huge", {{value.data(), kMaxValueBytes + 1}}},
                                  {"null", {{nullptr, 5}}},
                                  {"large", {large}},
                                  {"good", {value}}};
  const std::vector<KeyResult> put = store.put(puts).wait();
  EXPECT_TRUE(has_failed(put[0], ErrorCode::invalid_argument, "this one has 0"));
  EXPECT_TRUE(has_failed(put[1], ErrorCode::invalid_argument, "this one has 1025"));
  EXPECT_TRUE(has_failed(put[2], ErrorCode::invalid_argument, R"(key "empty" of store "kv")"));
  EXPECT_TRUE(has_failed(put[3], ErrorCode::invalid_argument, "4 GiB at most"));
  EXPECT_TRUE(has_failed(put[4], ErrorCode::invalid_argument, "null"));
  EXPECT_TRUE(has_failed(put[5], ErrorCode::no_space, "too little for a value of 9 MiB"));
  EXPECT_EQ(put[6].status, Status::stored);

  Bytes less(100_KiB - 1), more(100_KiB + 1), right(100_KiB), two(2);
  const std::vector<GetItem> gets{{"good", {less}},
                                  {"good", {more}},
                                  {"good", {}, {{100_KiB - 1, two}}},
                                  {"good", {}, {{1_GiB, two}}},
                                  {"good", {right}, {{0, two}}},
                                  {"good", {right}}};
  const std::vector<KeyResult> got = store.get(gets).wait();
  EXPECT_TRUE(
      has_failed(got[0], ErrorCode::invalid_argument, "has 102400 bytes, and the buffer 102399"));
  EXPECT_TRUE(has_failed(got[1], ErrorCode::invalid_argument, "the buffer 102401"));
  EXPECT_EQ(got[1].size, 100_KiB);
  EXPECT_TRUE(has_failed(got[2], ErrorCode::out_of_range, "a range ends at 102401"));
  EXPECT_TRUE(has_failed(got[3], ErrorCode::out_of_range, "has 102400 bytes"));
  EXPECT_TRUE(has_failed(got[4], ErrorCode::invalid_argument, "not both"));
  EXPECT_EQ(got[5].status, Status::hit);
  EXPECT_TRUE(same(right, value));
  EXPECT_ERROR(invalid_argument, "3600", store.pin(views({"good"}), 2h));
}

TEST_P(StoresOnTcp, AStoreRefusesOtherOptionsAndIsApartFromOthers) {
  Pool pool = connect();
  Store store = pool.store("kv", {.fingerprint = "fp16", .copies = 2});
  EXPECT_ERROR(invalid_argument, R"("fp16", and not "bf16")",
               pool.store("kv", {.fingerprint = "bf16"}));
  EXPECT_ERROR(invalid_argument, "fingerprint", pool.store("kv"));
  EXPECT_ERROR(invalid_argument, "copies = 2, and not 1", pool.store("kv", {"fp16", 1}));
  EXPECT_ERROR(invalid_argument, "label", pool.store("kv", {"fp16", {}, "a"}));
  EXPECT_ERROR(invalid_argument, "1 to 3 copies", pool.store("new", {.copies = 4}));
  EXPECT_ERROR(invalid_argument, "at least 1", pool.store("new", {.copies = 0}));
  EXPECT_ERROR(invalid_argument, "empty", pool.store(""));
  EXPECT_ERROR(no_space, R"(0 up with the label "a")", pool.store("new", {.label = "a"}));
  EXPECT_EQ(pool.store("kv", {"fp16"}).copies(), 2U);
  store.put("k", Bytes(5));
  EXPECT_FALSE(pool.store("other").size_of("k"));
  ASSERT_EQ(pool.status().stores.size(), 2U);
  EXPECT_EQ(pool.status().stores[0].fingerprint, "fp16");
}

TEST_P(StoresOnTcp, RemovingAStoreFreesItsMemoryAndFailsItsHandles) {
  start(1);
  Pool pool = connect();
  Store own = pool.store("kv");
  Store other = connect().store("kv");
  Store kept = pool.store("kept");
  put_all(own, keys("large", 20), 1_MiB);
  put_all(own, keys("small", 5000), 10);
  put_all(kept, keys("small", 5000), 10);
  pool.remove_store("kv");
  EXPECT_ERROR(lost, "removed", own.size_of("large0"));
  EXPECT_TRUE(eventually(
      [&] { return throws(ErrorCode::lost, "removed", [&] { (void)other.size_of("large0"); }); }));
  EXPECT_TRUE(eventually([&] { return pool.status().nodes[0].store_keys == 5000; }));
  EXPECT_EQ(slab_memory(cluster->node(0).pid(), kStoreMemfd), 0U);
  EXPECT_EQ(count(get_all(kept, keys("small", 5000), 10), Status::hit), 5000U);
  EXPECT_ERROR(not_found, "no such store", pool.remove_store("kv"));
  EXPECT_FALSE(pool.store("kv", {"another"}).size_of("large0"));
}

TEST_P(Stores, TheRightBytesOrAnError_ADamagedOrMisplacedValueIsDropped) {
  start(1);
  Pool pool = connect();
  Store store = pool.store("kv");
  const Keys all = keys("k", 4);
  for (const std::string& key : all) store.put(key, value_of(key, 64_KiB));
  const auto change = [](std::span<std::byte> memory) {
    std::swap_ranges(&memory[0], &memory[64_KiB], &memory[64_KiB]);
    memory[3 * 64_KiB - 1] ^= std::byte{1};
  };
  tamper(cluster->node(0).pid(), change, kStoreMemfd);
  const std::vector<KeyResult> results = get_all(store, all, 64_KiB);
  for (int i = 0; i < 3; ++i)
    EXPECT_TRUE(has_failed(results[i], ErrorCode::corrupt, cluster->address(0)));
  EXPECT_EQ(results[3].status, Status::hit);
  EXPECT_EQ(count(put_all(store, all, 64_KiB), Status::stored), 3U);
  EXPECT_TRUE(eventually([&] { return pool.status().nodes[0].corrupt_reads == 3; }));
}

TEST_P(StoresOnTcp, AValueLargerThanAnyNodeIsSeenWholeOrNotAtAll) {
  start(4, 144_MiB);
  Pool pool = connect();
  Store store = pool.store("kv");
  const Bytes value = random_bytes(129_MiB, 1);
  EXPECT_TRUE(store.put("k", value));
  EXPECT_FALSE(store.put("k", value));
  EXPECT_EQ(store.size_of("k"), value.size());
  Bytes got(value.size());
  EXPECT_TRUE(store.get("k", got));
  EXPECT_TRUE(same(got, value));
  Bytes part(3_MiB);
  for (const std::uint64_t offset : {31_MiB + 5, 126_MiB}) {
    const GetItem item{"k", {}, {{offset, part}}};
    EXPECT_EQ(store.get({&item, 1}).leading_hits(), 1U);
    EXPECT_TRUE(same(part, slice(value, offset, part.size())));
  }
  EXPECT_ERROR(invalid_argument, "and the buffer", store.get("k", part));

  // This leaves room for the head, and for the last segment.
  std::vector<Region> regions;
  regions.reserve(4);
  for (std::size_t i = 0; i < 4; ++i)
    regions.push_back(pool.create_scratch(120_MiB, {.label = cluster->address(i)}));
  EXPECT_FALSE(store.size_of("k"));
  EXPECT_ERROR(no_space, "too little", store.put("k", value));
  regions.clear();
  EXPECT_TRUE(store.put("k", value));
  store.remove(views({"k"})).wait();
  EXPECT_TRUE(eventually([&] {
    const auto nodes = pool.status().nodes;
    return std::all_of(nodes.begin(), nodes.end(),
                       [](const NodeInfo& node) { return node.store_keys == 0; });
  }));
}

}  // namespace
}  // namespace farspan::test
