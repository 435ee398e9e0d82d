#include <gtest/gtest.h>

#include <cstring>

#include "base/pages.hpp"
#include "codec/block.hpp"
#include "codec/crc.hpp"
#include "codec/striping.hpp"
#include "support/cluster.hpp"

namespace farspan::codec {
namespace {

/// One bit at a time, from the definition.
std::uint32_t reference_crc(std::uint32_t state, const void* data, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) {
    state ^= static_cast<const unsigned char*>(data)[i];
    for (int bit = 0; bit < 8; ++bit) state = (state >> 1U) ^ ((state & 1U) != 0 ? 0x82F63B78 : 0);
  }
  return state;
}

TEST(Crc, EveryKernelComputesCrc32cAndCopiesExactly) {
  ASSERT_EQ(~reference_crc(~0U, "123456789", 9), 0xE3069283);  // The published check value.
  constexpr std::size_t kBytes = 3 * kBlockBytes;
  const auto data = test::random_bytes(kBytes + 64, 1);
  for (const CrcKernel* kernel : supported_crc_kernels()) {
    for (const std::size_t skew : {0, 1, 33}) {
      SCOPED_TRACE(std::string(kernel->name) + " " + std::to_string(skew));
      const std::byte* source = &data[skew];
      std::array<std::uint32_t, 3> expected{};
      for (std::size_t i = 0; i < 3; ++i)
        expected[i] = reference_crc(~0U, source + i * kBlockBytes, kBlockBytes);
      std::array<std::uint32_t, 3> states{};
      kernel->sum(source, 1, states.data());
      kernel->sum(source + kBlockBytes, 2, &states[1]);
      EXPECT_EQ(states, expected);
      for (const auto& [copy, offset] :
           {std::pair(kernel->copy, skew), std::pair(kernel->stream, std::size_t{64})}) {
        const Pages room = Pages::anonymous(kBytes + 128);
        states = {};
        copy(room.data() + offset, kRunBytes, source, 3, states.data());
        EXPECT_EQ(states, expected);
        EXPECT_EQ(std::memcmp(room.data() + offset, source, kBytes), 0);
        EXPECT_EQ(room.data()[offset + kBytes], std::byte{0});
      }
    }
    const std::array<std::uint64_t, 8> words{1, 2, 3, 4, 5, 6, 7, UINT64_MAX};
    EXPECT_EQ(kernel->extend(77, words.data()), reference_crc(77, words.data(), 64));
  }
}

TEST(Crc, EveryKernelStoresWhatLiesBeforeTheBlocksThatItSums) {
  constexpr std::size_t kBytes = kLagBlocks * kBlockBytes;
  const auto data = test::random_bytes(2 * kBytes + 1, 1);
  for (const CrcKernel* kernel : supported_crc_kernels()) {
    const Pages room = Pages::anonymous(kBytes + 1);
    std::array<std::uint32_t, kLagBlocks> states{};
    kernel->trail(room.data(), &data[1 + kBytes], states.data());
    EXPECT_EQ(std::memcmp(room.data(), &data[1], kBytes), 0) << kernel->name;
    EXPECT_EQ(room.data()[kBytes], std::byte{0});
    for (std::size_t i = 0; i < kLagBlocks; ++i)
      EXPECT_EQ(states.at(i), reference_crc(~0U, &data[1 + kBytes + i * kBlockBytes], kBlockBytes));
  }
}

TEST(Crc, CopyingIntactBlocksStoresNoByteFromTheFirstDamagedOneOn) {
  for (std::size_t blocks = 1; blocks <= 3 * kLagBlocks + 1; ++blocks) {
    for (std::size_t damaged = 0; damaged <= blocks; ++damaged) {
      auto data = test::random_bytes(blocks * kBlockBytes, blocks);
      std::vector<Trailer> trailers(blocks);
      stamp(data.data(), {7}, {1, 1}, trailers);
      if (damaged < blocks) data[damaged * kBlockBytes + 9] ^= std::byte{1};
      const Pages room = Pages::anonymous(data.size());
      ASSERT_EQ(copy_intact(room.data(), data.data(), trailers.data(), {7}, blocks), damaged);
      std::memset(data.data() + damaged * kBlockBytes, 0, (blocks - damaged) * kBlockBytes);
      ASSERT_EQ(std::memcmp(room.data(), data.data(), data.size()), 0) << blocks << " " << damaged;
    }
  }
}

TEST(Crc, EveryKernelSpreadsRunsByTheStride) {
  const auto data = test::random_bytes(kRunBytes + kBlockBytes, 1);
  std::vector<std::byte> expected(3 * kRunBytes);
  std::copy_n(data.begin(), kRunBytes, expected.begin());
  std::copy_n(&data[kRunBytes], kBlockBytes, &expected[2 * kRunBytes]);
  for (const CrcKernel* kernel : supported_crc_kernels()) {
    for (const auto copy : {kernel->copy, kernel->stream}) {
      const Pages room = Pages::anonymous(expected.size());
      std::array<std::uint32_t, kRunBlocks + 1> states{};
      copy(room.data(), 2 * kRunBytes, data.data(), states.size(), states.data());
      EXPECT_EQ(std::memcmp(room.data(), expected.data(), expected.size()), 0) << kernel->name;
      EXPECT_EQ(states.back(), reference_crc(~0U, &data[kRunBytes], kBlockBytes));
    }
  }
}

TEST(Trailer, HasTheDocumentedLayoutAndChecksum) {
  const auto block = test::random_bytes(kBlockBytes, 1);
  Trailer trailer;
  stamp(block.data(), {0x1122334455667788, 9, 10}, {2, 3}, {&trailer, 1});
  std::array<std::uint32_t, 16> bound{0x55667788, 0x11223344, 9, 10, 3, 0, 2, 2};
  bound.back() = ~reference_crc(reference_crc(~0U, block.data(), kBlockBytes), bound.data(), 64);
  EXPECT_EQ(std::memcmp(&trailer, &bound[4], sizeof trailer), 0);
}

TEST(Trailer, BindsEachBlockToItsPlace) {
  constexpr std::size_t kBlocks = 150;
  auto data = test::random_bytes(kBlocks * kBlockBytes, 1);
  std::vector<Trailer> trailers(kBlocks);
  const Place place{7, 1, 100};
  stamp(data.data(), place, {1, 1}, trailers);
  EXPECT_EQ(verify(data.data(), trailers.data(), place, kBlocks), kBlocks);
  for (const Place other : {Place{8, 1, 100}, Place{7, 2, 100}, Place{7, 1, 101}}) {
    EXPECT_EQ(verify(data.data(), trailers.data(), other, kBlocks), 0);
  }
  data[130 * kBlockBytes + 9] ^= std::byte{1};
  std::vector<std::byte> copy(data.size());
  EXPECT_EQ(copy_verified(copy.data(), data.data(), trailers.data(), place, kBlocks), 130);
}

TEST(Trailer, UnwrittenIsValidAndAllZerosIsNot) {
  const std::vector<std::byte> zeros(kBlockBytes);
  Trailer trailer;
  EXPECT_EQ(verify(zeros.data(), &trailer, {}, 1), 0);
  stamp_unwritten({}, {&trailer, 1});
  EXPECT_EQ(verify(zeros.data(), &trailer, {}, 1), 1);
}

TEST(Striping, FillsEachColumnWithoutGaps) {
  for (const std::uint64_t blocks : {1, 3, 4, 5, 11, 12, 13, 100}) {
    for (const std::uint32_t columns : {1, 2, 3, 7}) {
      const Striping striping{blocks, 4, columns};
      std::vector<std::uint32_t> filled(columns);
      for (std::uint64_t block = 0; block < blocks; ++block) {
        const auto position = striping.locate(block);
        EXPECT_EQ(position.block, filled.at(position.column)++);
        EXPECT_EQ(position.run, std::min(4 - block % 4, blocks - block));
      }
      for (std::uint32_t c = 0; c < columns; ++c) EXPECT_EQ(striping.column_blocks(c), filled[c]);
    }
  }
}

}  // namespace
}  // namespace farspan::codec
