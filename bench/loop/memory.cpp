#include "loop/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::bench {
namespace {

constexpr int kCollapse = 25;  // MADV_COLLAPSE, which glibc names only from 2.37.

/// The kernel may refuse. bench/run reports how much of each process is in huge pages.
Pages make_resident(Pages mapping) {
  for (std::size_t at = 0; at < mapping.size(); at += kHugePageBytes) {
    mapping.data()[at] = std::byte{1};
    madvise(mapping.data() + at, kHugePageBytes, kCollapse);
    std::memset(mapping.data() + at, 0, kHugePageBytes);
  }
  return mapping;
}

/// Multiplying by an odd number is one-to-one, so no word is zero and no two are equal.
constexpr std::uint64_t word_at(std::uint64_t position) {
  return (position + 1) * 0x9E37'79B9'7F4A'7C15U;
}

}  // namespace

Pages huge_private(std::size_t size) {
  return make_resident(Pages::anonymous(round_up(size, kHugePageBytes)));
}

Pages huge_memfd(std::size_t size) {
  size = round_up(size, kHugePageBytes);
  const Descriptor file("create a memfd", [] { return memfd_create("bench", MFD_CLOEXEC); });
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) fail_errno("size a memfd");
  return make_resident(Pages::shared(file.get(), size, true));
}

void fill_pattern(std::span<std::byte> bytes, std::uint64_t position) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof position) {
    const std::uint64_t word = word_at(position + at);
    std::memcpy(&bytes[at], &word, sizeof word);
  }
}

bool has_pattern(std::span<const std::byte> bytes, std::uint64_t position) {
  std::uint64_t difference = 0;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof position) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    difference |= word ^ word_at(position + at);
  }
  return difference == 0;
}

}  // namespace farspan::bench
