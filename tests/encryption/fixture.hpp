#pragma once

#include "codec/block.hpp"
#include "store/fixture.hpp"

namespace farspan::test {

inline EncryptionKey key_of(std::uint64_t seed) { return EncryptionKey(random_bytes(32, seed)); }

/// On every transport.
class Encrypted : public Stores {
 protected:
  Region sealed(Pool& pool, std::string_view name, const Bytes& data, Redundancy redundancy = {},
                const std::string& label = {}) const {
    Region region =
        pool.create(name, data.size(), {.redundancy = redundancy, .label = label, .key = secret});
    region.write(0, data).wait();
    return region;
  }

  const EncryptionKey secret = key_of(1);
};

/// A slab's memory, as `tamper` gives it.
struct SlabView {
  std::span<std::byte> memory;
  std::size_t blocks = 0;

  [[nodiscard]] std::byte* block(std::size_t index) const { return &memory[index * kBlock]; }
  [[nodiscard]] codec::Trailer& trailer(std::size_t index) const {
    return reinterpret_cast<codec::Trailer*>(block(blocks))[index];
  }
  /// What anyone can do who has changed a block of a region's first slab.
  void fix_checksum(std::uint64_t region, std::uint32_t index) const {
    std::uint32_t sum = 0;
    codec::sum(block(index), 1, &sum);
    trailer(index) = codec::seal(trailer(index), sum, {region, 0, index});
  }
};

}  // namespace farspan::test
