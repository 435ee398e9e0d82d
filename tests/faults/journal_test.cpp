#include "faults/journal.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "base/pages.hpp"
#include "faults/pattern.hpp"

namespace farspan::faults {
namespace {

using ::testing::HasSubstr;

class FaultModel : public ::testing::Test {
 protected:
  std::uint32_t begin(Range range, unsigned writer = 1) {
    return journal.begin(writer, {&range, 1});
  }
  void land(std::uint32_t number, Range range) {
    fill_pattern({0, number}, range.offset, {&bytes[range.offset], range.size});
  }
  void write(Range range) {
    const std::uint32_t number = begin(range);
    land(number, range);
    journal.acknowledge(number, 1);
  }
  std::optional<Mismatch> check(Clock::time_point since = Clock::time_point::max()) {
    return journal.check(0, 0, bytes, since);
  }

  Pages memory = Pages::anonymous(sizeof(Journal));
  Journal& journal = *reinterpret_cast<Journal*>(memory.data());
  std::vector<std::byte> bytes = std::vector<std::byte>(4 * kBlock);
};

TEST_F(FaultModel, FindsOneWrongBitAnywhere) {
  write({3, 9000});
  write({4001, 200});
  EXPECT_FALSE(check());
  for (std::byte& byte : bytes) {
    byte ^= std::byte{4};
    ASSERT_TRUE(check()) << &byte - bytes.data();
    byte ^= std::byte{4};
  }
}

TEST_F(FaultModel, AWriteMustShowOnceAcknowledged) {
  write({0, 9000});
  const std::uint32_t number = begin({100, 50});
  EXPECT_FALSE(check());
  const Clock::time_point before = Clock::now();
  journal.acknowledge(number, 1);
  EXPECT_FALSE(check(before));
  EXPECT_TRUE(check().value().is_stale);
  EXPECT_THAT(check().value().text, HasSubstr("but holds write 1 "));
}

TEST_F(FaultModel, AFailedWriteLeavesEachBlockOldOrNewUntilWrittenOver) {
  write({0, 4 * kBlock});
  const std::uint32_t failed = begin({100, 2 * kBlock});
  journal.give_up(failed, 1);
  land(failed, {kBlock, kBlock});
  EXPECT_FALSE(check());
  EXPECT_TRUE(journal.may_be_torn({0, 1}, Clock::time_point::max()));
  EXPECT_FALSE(journal.may_be_torn({3 * kBlock, 1}, Clock::time_point::max()));
  land(failed, {100, 100});
  EXPECT_TRUE(check());

  write({0, kBlock});
  EXPECT_FALSE(journal.may_be_torn({0, 1}, Clock::time_point::max()));
  land(failed, {100, kBlock - 100});
  EXPECT_TRUE(check());
}

TEST_F(FaultModel, ADeadWritersRowMayBeTornUntilOneWriteCoversIt) {
  constexpr std::uint64_t kRow = 2 * kBlock;
  const auto is_torn = [&](std::uint64_t offset, std::uint64_t unit) {
    return journal.may_be_torn({offset, 1}, Clock::time_point::max(), unit);
  };
  begin({100, 50});
  EXPECT_FALSE(is_torn(100, kRow)) << "a live writer finishes its writes";
  journal.doom(1);
  EXPECT_TRUE(is_torn(kBlock, kRow));
  EXPECT_FALSE(is_torn(kBlock, kBlock));
  EXPECT_FALSE(is_torn(kRow, kRow));
  write({0, kBlock});
  EXPECT_TRUE(is_torn(kBlock, kRow));
  write({0, kRow});
  EXPECT_FALSE(is_torn(kBlock, kRow));
}

TEST_F(FaultModel, ZerosDoNotPassForAWrite) {
  write({kBlock, kBlock});
  std::fill(bytes.begin(), bytes.end(), std::byte{0});
  EXPECT_TRUE(check().value().is_stale);
  EXPECT_THAT(check().value().text, HasSubstr("the zeros of no write"));
}

TEST_F(FaultModel, AReplacedWritersLaterWritesMustNotLand) {
  const std::uint32_t early = begin({0, 100});
  journal.take_over(2);
  const std::uint32_t late = begin({200, 100});
  land(early, {0, 100});
  EXPECT_FALSE(check());
  land(late, {200, 100});
  EXPECT_THAT(check().value().text, HasSubstr("after that writer was replaced"));
}

TEST_F(FaultModel, SaysWhereMisplacedBytesCameFrom) {
  write({0, 2 * kBlock});
  std::copy_n(&bytes[kBlock], kBlock, bytes.begin());
  EXPECT_THAT(check().value().text, HasSubstr("what write 1 to region 0 had for offset 4096"));
}

}  // namespace
}  // namespace farspan::faults
