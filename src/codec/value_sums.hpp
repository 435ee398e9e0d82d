#pragma once

#include <cstdint>
#include <string_view>

#include "codec/block.hpp"
#include "farspan/buffer.hpp"

/// How a store's keys are named, and its values checked.
///
/// A read that races eviction gets another value's bytes as a matter of course. A CRC would let
/// those pass if both values carried their own CRCs, so these sums are seeded 64-bit XXH3.
namespace farspan::codec {

/// What one sum covers. An entry's last chunk may be shorter.
inline constexpr std::size_t kChunkBytes = 16384;

constexpr std::size_t chunks_in(std::uint64_t bytes) {
  return (bytes + kChunkBytes - 1) / kChunkBytes;
}

/// All that a node knows of a key.
struct KeyDigest {
  /// Chooses the nodes.
  std::uint64_t route = 0;
  std::uint64_t rest = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  friend auto operator<=>(const KeyDigest&, const KeyDigest&) = default;
};

/// Three words of a SHA-256. So even two keys with one digest fail each other's sums.
struct EntryName {
  KeyDigest digest{};
  std::uint64_t seed = 0;
};

[[nodiscard]] EntryName name_entry(std::uint64_t store, std::string_view key);
/// Of one segment of the value that the put with `stamp` has split.
[[nodiscard]] EntryName name_segment(const EntryName& head, std::uint64_t stamp, std::uint64_t size,
                                     std::uint64_t index);

/// The sums of one put of one entry. Each is bound to its store, key, put, size and place.
class ValueSums {
 public:
  ValueSums(std::uint64_t seed, std::uint64_t stamp, std::uint64_t size);

  // `bytes` start a chunk, at `offset` in the entry. `sums` need not be aligned.
  void compute(std::uint64_t offset, ConstBuffer bytes, std::byte* sums) const;
  /// Also copies them to `to`, each chunk while it is in the nearest cache.
  void copy_and_compute(std::uint64_t offset, ConstBuffer bytes, std::byte* sums, std::byte* to,
                        Cache cache) const;
  [[nodiscard]] bool match(std::uint64_t offset, ConstBuffer bytes, const std::byte* sums) const;

 private:
  std::uint64_t base_;
};

}  // namespace farspan::codec
