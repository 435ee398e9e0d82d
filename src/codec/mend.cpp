#include "codec/mend.hpp"

#include <algorithm>

namespace farspan::codec {
namespace {

/// Above every version that a writer gave out in that epoch, seen or not.
Version after(Version version) {
  return {version.epoch, (version.counter | std::uint64_t{1} << 63U) + 1};
}

}  // namespace

bool is_settled(std::span<const Piece> pieces, std::size_t stripe) {
  const Trailer* model = nullptr;
  for (const Piece& piece : pieces) {
    if (piece.trailers == nullptr) continue;
    if (model == nullptr) model = &piece.trailers[stripe];
    if (!piece.has(stripe) || !piece.trailers[stripe].agrees_with(*model)) return false;
  }
  return true;
}

Mended mend(Redundancy redundancy, std::span<const Piece> pieces, std::size_t stripes,
            std::uint32_t fence) {
  const PieceSet data = (1U << redundancy.data()) - 1;
  Mended result;
  for (std::size_t stripe = 0; stripe < stripes; ++stripe) {
    if (is_settled(pieces, stripe)) continue;
    PieceSet present = 0;
    PieceSet valid = 0;
    Version latest;
    for (std::size_t p = 0; p < pieces.size(); ++p) {
      if (pieces[p].trailers != nullptr) present |= 1U << p;
      if (!pieces[p].has(stripe)) continue;
      valid |= 1U << p;
      latest = std::max(latest, pieces[p].trailers[stripe].version());
    }
    if (latest.epoch >= fence) continue;

    const PieceSet sources = agreeing(redundancy, pieces, stripe);
    const Trailer model =
        sources == 0 ? Trailer{} : pieces[std::countr_zero(sources)].trailers[stripe];
    PieceSet targets = 0;
    if (sources != 0 && model.version() == latest) {
      // The latest write reached enough pieces, so it can be finished.
      for (std::size_t p = 0; p < pieces.size(); ++p) {
        if (!pieces[p].has(stripe) || !pieces[p].trailers[stripe].agrees_with(model)) {
          targets |= present & 1U << p;
        }
      }
    } else if ((valid & data) == data) {
      // It did not. Each data block is old or new, and stays so under fresh parity.
      encode(redundancy, pieces, stripe, stripe + 1, after(latest), Seals::given);
      for (std::size_t p = 0; p < pieces.size(); ++p) result.changed[p][stripe] = present >> p & 1U;
      continue;
    } else if (sources != 0) {
      // Fresh parity would replace what these blocks come from, so they are made safe first.
      targets = present & data & ~valid;
      result.goes_on |= targets != 0;
    }
    if (targets == 0 ||
        !rebuild(redundancy, pieces, sources, pieces, targets, stripe, stripe + 1)) {
      result.is_damaged |= valid != present;
      continue;
    }
    for (std::size_t p = 0; p < pieces.size(); ++p) result.changed[p][stripe] = targets >> p & 1U;
  }
  return result;
}

}  // namespace farspan::codec
