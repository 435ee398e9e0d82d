#pragma once

#include <bitset>
#include <span>

#include "codec/block.hpp"
#include "farspan/redundancy.hpp"

/// Copies and Reed-Solomon codes. A stripe is the blocks with one index in all pieces of a column.
/// Of a code the first `data()` pieces hold the region's bytes; of copies each piece does.
namespace farspan::codec {

inline constexpr std::size_t kMaxPieces = Redundancy::kMaxData + Redundancy::kMaxExtra;

/// The fewest blocks of a region that share no stripe with the others.
constexpr std::uint32_t row_blocks(Redundancy redundancy) {
  return redundancy.data() == 1 ? 1 : redundancy.data() * kRunBlocks;
}

/// How many values of Place::piece a column takes. Copies share one.
constexpr std::uint32_t column_places(Redundancy redundancy) {
  return redundancy.data() == 1 ? 1 : redundancy.pieces();
}

/// Where piece `piece` of the column that starts at `first` belongs.
constexpr Place place_of(Redundancy redundancy, Place first, std::uint32_t piece) {
  return {first.region, first.piece + (redundancy.data() == 1 ? 0 : piece), first.block};
}

/// One bit for each piece.
using PieceSet = std::uint32_t;

/// One bit for each stripe that a call may cover.
using StripeSet = std::bitset<256>;

/// A view of neighbouring blocks of one piece. In a list of pieces, one with no trailers is absent.
struct Piece {
  std::byte* data = nullptr;
  /// From the start of one run to that of the next.
  std::size_t stride = kRunBytes;
  /// A block whose trailer is not valid is missing.
  Trailer* trailers = nullptr;
  /// What `sum` gives for each block.
  std::uint32_t* sums = nullptr;
  Place place{};

  [[nodiscard]] std::byte* block(std::size_t index) const {
    return data + index / kRunBlocks * stride + index % kRunBlocks * kBlockBytes;
  }
  /// How many blocks from `index` up to `end` lie side by side.
  [[nodiscard]] std::size_t run(std::size_t index, std::size_t end) const {
    if (stride == kRunBytes) return end - index;
    return std::min<std::size_t>(end - index, kRunBlocks - index % kRunBlocks);
  }
  [[nodiscard]] bool has(std::size_t index) const {
    return trailers != nullptr && trailers[index].is_known();
  }
};

/// Verifies blocks `first` up to `end` and notes their sums. The trailer of one that does not match
/// is zeroed. Returns how many those are.
std::size_t sift(const Piece& piece, std::size_t first, std::size_t end);

/// Whether the trailers of data blocks have their seals already, or are to have none.
enum class Seals { none, given };

/// Computes the parity, sums and trailers of stripes `first` up to `end` from their data. Absent
/// parity is left out. Of copies it stamps the first, whose trailers then suit all.
void encode(Redundancy redundancy, std::span<const Piece> pieces, std::size_t first,
            std::size_t end, Version version, Seals seals = Seals::none);

/// `data()` pieces whose blocks of this stripe stem from one write, the latest that has so many.
/// Empty if there is none.
PieceSet agreeing(Redundancy redundancy, std::span<const Piece> pieces, std::size_t stripe);

/// Computes the pieces `targets` of stripes `first` up to `end`, in each of which `sources` agree.
/// They go to `into`, with trailers where it has room for them. Returns false if the result is not
/// what was written.
[[nodiscard]] bool rebuild(Redundancy redundancy, std::span<const Piece> from, PieceSet sources,
                           std::span<const Piece> into, PieceSet targets, std::size_t first,
                           std::size_t end);

}  // namespace farspan::codec
