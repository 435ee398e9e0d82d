#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define FARSPAN_SUM_CODE __host__ __device__ __forceinline__
#else
#define FARSPAN_SUM_CODE inline
#endif

#ifdef __CUDA_ARCH__
#define FARSPAN_SUM_UNROLL _Pragma("unroll")
#else
#define FARSPAN_SUM_UNROLL
#endif

/// The body of the checksum kernel, which also runs on the host.
///
/// A warp takes one block, and each of its lanes 128 bytes in a row. CRC32C is linear, so the
/// block's register is the exclusive or of the lanes' registers, each moved past the bytes that
/// follow it. A register is a polynomial whose highest bit stands for x^0.
namespace farspan::device::sum_kernel {

inline constexpr const char* kName = "farspan_sum";

inline constexpr unsigned kBlockBytes = 4096;
inline constexpr unsigned kRunBlocks = 16;
inline constexpr unsigned kLanes = 32;
inline constexpr unsigned kLaneBytes = kBlockBytes / kLanes;
/// The blocks that one thread block sums.
inline constexpr unsigned kShareBlocks = 8;
inline constexpr unsigned kThreads = kShareBlocks * kLanes;
static_assert(kRunBlocks % kShareBlocks == 0, "a share lies within one run");

/// The kernel's one parameter; see Summer::sum. The pointers are the device's.
struct Job {
  const std::byte* data;
  std::size_t stride;
  std::size_t blocks;
  std::uint32_t* sums;
};

/// The part of a job that falls to one thread block. Its bytes are contiguous.
struct Share {
  const std::byte* data;
  unsigned blocks;
  std::uint32_t* sums;
};

constexpr std::size_t share_count(const Job& job) {
  return (job.blocks + kShareBlocks - 1) / kShareBlocks;
}

FARSPAN_SUM_CODE Share share_of(const Job& job, std::size_t index) {
  const std::size_t first = index * kShareBlocks;
  const std::size_t left = job.blocks - first;
  return {job.data + first / kRunBlocks * job.stride + first % kRunBlocks * kBlockBytes,
          left < kShareBlocks ? static_cast<unsigned>(left) : kShareBlocks, job.sums + first};
}

FARSPAN_SUM_CODE constexpr std::uint32_t times_x(std::uint32_t value) {
  return (value >> 1U) ^ ((value & 1U) != 0 ? 0x82F63B78U : 0U);
}

FARSPAN_SUM_CODE std::uint32_t multiply(std::uint32_t left, std::uint32_t right) {
  std::uint32_t product = 0;
  FARSPAN_SUM_UNROLL
  for (unsigned power = 0; power < 32; ++power) {
    product ^= (left & (0x80000000U >> power)) != 0 ? right : 0U;
    right = times_x(right);
  }
  return product;
}

struct Tables {
  /// [n][b]: the register for the byte b followed by n zeros.
  std::uint32_t bytes[4][256];
  /// The factor that moves a lane's register to the end of the block.
  std::uint32_t to_end[kLanes];
};

constexpr Tables make_tables() {
  Tables tables{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    std::uint32_t value = byte;
    for (auto& table : tables.bytes) {
      for (unsigned bit = 0; bit < 8; ++bit) value = times_x(value);
      table[byte] = value;
    }
  }
  std::uint32_t factor = 0x80000000U;
  for (unsigned lane = kLanes; lane-- > 0;) {
    tables.to_end[lane] = factor;
    for (unsigned byte = 0; byte < kLaneBytes; ++byte) {
      factor = (factor >> 8U) ^ tables.bytes[0][factor & 0xFFU];
    }
  }
  return tables;
}

struct Shared {
  std::uint32_t bytes[4][256];
  /// The padding spreads a column over the banks.
  std::uint32_t parts[kShareBlocks][kLanes + 1];
};

/// The widest load of a thread.
struct alignas(16) Quad {
  std::uint32_t words[4];
};

/// Continues `state` over the kLaneBytes at `source`.
FARSPAN_SUM_CODE std::uint32_t sum_lane(std::uint32_t state, const Quad* source,
                                        const Shared& shared) {
  constexpr unsigned kQuads = kLaneBytes / sizeof(Quad);
  // All loads come first, so that they overlap and the lane's cache line is fetched once.
  Quad quads[kQuads];
  FARSPAN_SUM_UNROLL
  for (unsigned i = 0; i < kQuads; ++i) quads[i] = source[i];
  FARSPAN_SUM_UNROLL
  for (const Quad& quad : quads) {
    FARSPAN_SUM_UNROLL
    for (const std::uint32_t word : quad.words) {
      state ^= word;
      state = shared.bytes[3][state & 0xFFU] ^ shared.bytes[2][(state >> 8U) & 0xFFU] ^
              shared.bytes[1][(state >> 16U) & 0xFFU] ^ shared.bytes[0][state >> 24U];
    }
  }
  return state;
}

/// One thread block. `each(step)` runs step(thread) on each of its kThreads, then a barrier.
template <class Each>
FARSPAN_SUM_CODE void run(const Share& share, const Tables& tables, Shared& shared, Each each) {
  static_assert(kThreads == 256, "each thread fetches the entries of one byte");
  each([&](unsigned thread) {
    for (unsigned n = 0; n < 4; ++n) shared.bytes[n][thread] = tables.bytes[n][thread];
  });
  each([&](unsigned thread) {
    const unsigned block = thread / kLanes;
    const unsigned lane = thread % kLanes;
    if (block >= share.blocks) return;
    const auto* source = reinterpret_cast<const Quad*>(share.data + thread * kLaneBytes);
    const std::uint32_t state = sum_lane(lane == 0 ? ~0U : 0U, source, shared);
    shared.parts[block][lane] = multiply(state, tables.to_end[lane]);
  });
  // Neighbouring threads store the sums, so that they cross the bus together.
  each([&](unsigned block) {
    if (block >= share.blocks) return;
    std::uint32_t sum = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane) sum ^= shared.parts[block][lane];
    share.sums[block] = sum;
  });
}

}  // namespace farspan::device::sum_kernel
