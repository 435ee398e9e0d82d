// Encrypted stores.

#include "codec/value_cipher.hpp"
#include "encryption/fixture.hpp"
#include "pool/spill_folder.hpp"

namespace farspan::test {
namespace {

constexpr std::size_t kPlainChunk = codec::kSealedFraming.chunk();

TEST_P(Encrypted, ValuesKeepTheirSizesAndCanBeGotInRanges) {
  Store writer = connect().store("kv", {.copies = 2, .key = secret});
  Store store = connect().store("kv", {.key = secret});
  for (const std::size_t size : {1UL, 8_KiB - 28, 8_KiB, kPlainChunk, kPlainChunk + 1, 16_KiB,
                                 16 * kPlainChunk, 3_MiB + 7}) {
    SCOPED_TRACE(size);
    const std::string name = std::to_string(size);
    const Bytes value = value_of(name, size);
    const std::size_t third = size / 3;
    const PutItem put{name, {{value.data(), third}, {value.data() + third, size - third}}};
    EXPECT_EQ(writer.put({&put, 1}).wait()[0].size, size);
    EXPECT_FALSE(store.put(name, value));
    EXPECT_EQ(store.size_of(name), size);
    EXPECT_EQ(count(get_all(store, {name}, size), Status::hit), 1U);

    Bytes rest(size - third);
    Bytes last(1);
    const GetItem ranges{name, {}, {{size - 1, last}, {third, rest}}};
    ASSERT_EQ(store.get({&ranges, 1}).leading_hits(), 1U);
    EXPECT_TRUE(same(rest, slice(value, third, size - third)));
    EXPECT_EQ(last[0], value.back());

    const std::string has = "its value has " + name + " bytes";
    const GetItem beyond{name, {}, {{size, last}}};
    EXPECT_TRUE(has_failed(store.get({&beyond, 1}).wait()[0], ErrorCode::out_of_range, has));
    Bytes longer(size + 1);
    EXPECT_ERROR(invalid_argument, has + ", and the buffer " + std::to_string(size + 1),
                 store.get(name, longer));
  }
  EXPECT_FALSE(store.size_of("absent"));
}

TEST(EncryptedValues, AreSplitIfTheirSealsMakeThemTooLargeForOneEntry) {
  const Cluster cluster(2, 192_MiB);
  Store store = connect(cluster.url(), {.timeout = 60s}).store("kv", {.key = key_of(1)});
  Bytes value = random_bytes(1_MiB + 1, 1);
  while (value.size() < 128_MiB) {
    const std::size_t size = value.size();
    value.resize(std::min<std::size_t>(2 * size, 128_MiB));
    std::memcpy(&value[size], value.data(), value.size() - size);
  }
  EXPECT_TRUE(store.put("k", value));
  EXPECT_EQ(store.size_of("k"), value.size());
  Bytes got(value.size());
  ASSERT_TRUE(store.get("k", got));
  EXPECT_TRUE(same(got, value));
  Bytes part(3_MiB);
  for (const std::uint64_t offset : {31_MiB + 5, 125_MiB}) {
    const GetItem item{"k", {}, {{offset, part}}};
    ASSERT_EQ(store.get({&item, 1}).leading_hits(), 1U);
    EXPECT_TRUE(same(part, slice(value, offset, part.size())));
  }
}

TEST_P(Encrypted, ValuesAreSpilledAndHandedOverWithoutTheKey) {
  const SpillFolder folder;
  start_with_holders(0, {});
  std::vector<std::string> flags = folder.flags();
  flags.insert(flags.end(), {"--labels", "holder"});
  cluster->add_node(kSpillMemory, "127.0.0.1:0", flags);
  Pool pool = connect();
  const Keys all = keys("k", 60);
  Store store = pool.store("kv", {.label = "holder", .key = secret});
  ASSERT_EQ(count(put_all(store, all, 100_KiB), Status::stored), all.size());
  EXPECT_FALSE(folder.files(cluster->node(1).pid()).empty());
  EXPECT_EQ(count(get_all(store, all, 100_KiB), Status::hit), all.size());

  add_holder();
  ASSERT_TRUE(eventually([&] { return pool.node(cluster->address(1)).store_keys != 0; }));
  pool.drain(cluster->address(1));
  EXPECT_EQ(pool.node(cluster->address(1)).store_keys, 0U);
  Store later = connect().store("kv", {.key = secret});
  EXPECT_EQ(count(get_all(later, all, 100_KiB), Status::hit), all.size());
}

}  // namespace
}  // namespace farspan::test
