#include "codec/crc.hpp"

#include <isa-l/crc.h>
#include <isa-l/crc64.h>

#include <cstring>

namespace farspan::codec {
namespace {

std::uint32_t isal_crc(std::uint32_t state, const void* data, int size) {
  return crc32_iscsi(static_cast<unsigned char*>(const_cast<void*>(data)), size, state);
}

void isal_sum(const std::byte* source, std::size_t blocks, std::uint32_t* states) {
  for (std::size_t i = 0; i < blocks; ++i) {
    states[i] = isal_crc(~0U, source + i * kBlockBytes, kBlockBytes);
  }
}

void isal_copy(std::byte* destination, std::size_t stride, const std::byte* source,
               std::size_t blocks, std::uint32_t* states) {
  for (std::size_t i = 0; i < blocks; ++i) {
    std::byte* block = destination + i / kRunBlocks * stride + i % kRunBlocks * kBlockBytes;
    std::memcpy(block, source + i * kBlockBytes, kBlockBytes);
    isal_sum(block, 1, states + i);
  }
}

void isal_trail(std::byte* destination, const std::byte* source, std::uint32_t* states) {
  std::memcpy(destination, source - kLagBlocks * kBlockBytes, kLagBlocks * kBlockBytes);
  isal_sum(source, kLagBlocks, states);
}

std::uint32_t isal_extend(std::uint32_t state, const std::uint64_t* words) {
  return isal_crc(state, words, 64);
}

constexpr CrcKernel kCrcIsal{"isa-l", isal_sum, isal_copy, isal_copy, isal_trail, isal_extend};

}  // namespace

std::uint32_t crc32c(std::uint32_t state, const void* data, std::size_t size) {
  return isal_crc(state, data, static_cast<int>(size));
}

std::vector<const CrcKernel*> supported_crc_kernels() {
  std::vector<const CrcKernel*> kernels;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul")) {
    if (__builtin_cpu_supports("vpclmulqdq")) {
      if (__builtin_cpu_supports("avx512f")) kernels.push_back(&kCrcAvx512);
      if (__builtin_cpu_supports("avx2")) kernels.push_back(&kCrcAvx2);
    }
    kernels.push_back(&kCrcSse);
  }
#endif
  kernels.push_back(&kCrcIsal);
  return kernels;
}

const CrcKernel& crc_kernel() {
  static const CrcKernel* const fastest = supported_crc_kernels().front();
  return *fastest;
}

std::uint64_t digest(ConstBuffer bytes) {
  return crc64_jones_norm(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace farspan::codec
