#include <gtest/gtest.h>

#include "protocol/encoding.hpp"
#include "support/expect_error.hpp"

namespace farspan::protocol {
namespace {

const std::string kStored =
    R"({"damage":[{"group":1,"place":0}],"epoch":2,"extents":[{"blocks":32,"columns":1,)"
    R"("first_piece":0,"slabs":[{"column":0,"id":18446744073709551615,"node":{"address":"a:1",)"
    R"("id":5},"piece":2,"priority":1,"state":2}],"unit":512}],"id":9,"key_check":"","label":"fast",)"
    R"("lease":0,"name":"r","pending":[],"redundancy":"2+1","reopened":true,"sharing":{"count":3,)"
    R"("readers":["bob"]},"shunned":[7],"size":10000,"spans_domains":true,"step":0,"tenant":"ann",)"
    R"("unsettled":2,"version":1,"writer":0,"writer_is_idle":false})";

TEST(Records, KeepTheirStoredFormAndSkipWhatTheyDoNotKnow) {
  const auto record = decode<RegionRecord>(R"({"later":[1],)" + kStored.substr(1));
  EXPECT_EQ(encode(record), kStored);
  check_layout(record);
  EXPECT_ERROR(unsupported, "version 2", decode<RegionRecord>(R"({"version":2,"size":[]})"));
}

TEST(Records, ARegionOfAnEarlierReleaseIsTheDefaultTenantsAlone) {
  const auto record = decode<RegionRecord>(R"({"version":1,"name":"r"})");
  EXPECT_EQ(record.tenant, kDefaultTenant);
  EXPECT_TRUE(record.sharing.readers.empty());
}

TEST(Records, ANodeOfAnEarlierReleaseLendsOnlyRam) {
  const auto node = decode<NodeRecord>(R"({"version":1,"memory_bytes":100,"used_bytes":30})");
  EXPECT_EQ(node.spill_bytes, 0);
  EXPECT_EQ(node.free_ram_bytes(), 70);
}

TEST(Records, AnInconsistentLayoutIsRefused) {
  const auto check_after = [](void (*change)(ExtentRecord&)) {
    auto record = decode<RegionRecord>(kStored);
    change(record.extents[0]);
    EXPECT_ERROR(protocol, "inconsistent", check_layout(record));
  };
  check_after([](ExtentRecord& extent) { extent.striping.unit = 0; });
  check_after([](ExtentRecord& extent) { extent.striping.blocks = 33; });
  check_after([](ExtentRecord& extent) { extent.slabs[0].piece = 3; });
  check_after([](ExtentRecord& extent) { extent.slabs[0].column = 1; });
  check_after([](ExtentRecord& extent) { extent.slabs.push_back(extent.slabs[0]); });
}

}  // namespace
}  // namespace farspan::protocol
