// Memory and disk that one tenant has given up, as the next one can see them.

#include <unistd.h>

#include "base/units.hpp"
#include "tenancy/lines.hpp"

namespace farspan::test {
namespace {

using protocol::Type;

std::string mapped_bytes(Line& line) {
  std::string all;
  for (const Descriptor& each : std::exchange(line.descriptors, {})) {
    std::string bytes(lseek(each.get(), 0, SEEK_END), '\0');
    EXPECT_EQ(pread(each.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    all += bytes;
  }
  return all;
}

/// All that a changed client could get to see of its region.
std::string exposed_by_region(Line& line, const protocol::RegionRecord& record, bool maps) {
  std::string all;
  for (const auto& [slab, held] : record.holdings()) {
    for (std::uint32_t block = 0; block < held.blocks; block += protocol::kGroupBlocks) {
      const auto blocks = static_cast<std::uint16_t>(
          std::min<std::uint64_t>(protocol::kGroupBlocks, held.blocks - block));
      for (const Type type : {Type::read, Type::reread})
        all += line.call({.type = type, .slab = slab, .block = block, .blocks = blocks});
    }
    if (maps) line.call({.type = Type::map, .slab = slab});
  }
  return all + mapped_bytes(line);
}

/// Puts values, and returns all that it can get to see of them: up to the end of their last chunks,
/// and the store's whole memfd.
std::string exposed_by_values(Line& line, std::uint64_t store, const std::string& value,
                              int count) {
  for (int i = 0; i < count; ++i)
    line.call({.type = Type::value_put}, value_payload(store, std::to_string(i), value));
  std::string all;
  // Twice, since a value that is read again comes back from the disk.
  for (int i = 0; i < 2 * count; ++i) {
    auto request = value_request(store, std::to_string(i / 2), value.size());
    request.bytes = round_up(value.size(), codec::kChunkBytes);
    request.flags = protocol::ValueRequest::kCounts;
    all += line.call({.type = Type::value_get}, raw_text(request));
  }
  auto request = value_request(store, std::to_string(count - 1), value.size());
  request.flags = protocol::ValueRequest::kLocate | protocol::ValueRequest::kWantsWindow;
  all += line.call({.type = Type::value_get}, raw_text(request));
  return all + mapped_bytes(line);
}

TEST_P(TenantLines, TenantsAreApart_InSlabsThatTakeTheRoomOfOthers) {
  const TemporaryFolder disk;
  start(1, 3_MiB, {"--spill", disk / "", "--spill-size", "3MiB"});
  for (const std::string who : {"ann", "bob"}) {
    Pool pool = tenant(who);
    Line line = dial(who);
    const std::string data = who == "ann" ? marked(2_MiB + 5) : "bob";
    for (const char* name : {"in RAM", "on disk"})
      pool.create(name, 2_MiB + 5).write(0, data).wait();
    EXPECT_TRUE(eventually([&] { return pool.status().nodes.at(0).spilled_bytes > 1_MiB; }));
    for (const char* name : {"in RAM", "on disk"}) {
      const auto record = record_of(line, name);
      EXPECT_EQ(has_mark(exposed_by_region(line, record, GetParam() == Transport::shm)),
                who == "ann")
          << name;
      pool.remove(name);
    }
    ASSERT_TRUE(eventually([&] { return used_bytes(pool) == 0; }));
  }
}

TEST_P(TenantLines, TenantsAreApart_InStoresThatTakeTheRoomOfOthers) {
  const TemporaryFolder disk;
  start(1, 4_MiB, {"--spill", disk / "", "--spill-size", "32MiB"});
  // Small ones lie in the index. The others lie on shelves, and are too many for RAM.
  for (const auto& [size, count] : {std::pair(3000, 100), std::pair(200'001, 30)}) {
    for (const bool is_first : {true, false}) {
      const std::string who = (is_first ? "ann" : "bob") + std::to_string(size);
      Pool pool = tenant(who);
      Line line = dial(who);
      const std::string value = is_first ? marked(size) : std::string(size - 1000, 'b');
      const std::string seen = exposed_by_values(line, store_id(line, "kv"), value, count);
      EXPECT_GT(seen.size(), 2 * count * value.size()) << "some were evicted";
      EXPECT_EQ(has_mark(seen), is_first) << who;
      pool.remove_store("kv");
      ASSERT_TRUE(eventually([&] { return pool.status().nodes.at(0).store_keys == 0; }));
    }
  }
}

TEST_P(Tenants, TenantsAreApart_ANewRegionIsZerosWhereAnothersWas) {
  start(1, 3_MiB);
  Pool ann = tenant("ann");
  filled(ann, "r", random_bytes(2_MiB, 1));
  ann.remove("r");
  EXPECT_TRUE(same(read_all(tenant("bob").create("r", 2_MiB)), Bytes(2_MiB)));
}

}  // namespace
}  // namespace farspan::test
