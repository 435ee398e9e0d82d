#include "codec/stripes.hpp"

#include <isa-l/erasure_code.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "codec/mixer.hpp"

namespace farspan::codec {
namespace {

constexpr std::size_t kMaxData = Redundancy::kMaxData;
using Sums = std::array<std::uint32_t, kRunBlocks>;

/// Calls `visit(piece)` for each piece in the set, in ascending order.
template <class Visit>
void for_each_in(PieceSet set, Visit visit) {
  for (; set != 0; set &= set - 1) visit(static_cast<std::size_t>(std::countr_zero(set)));
}

PieceSet data_pieces(Redundancy redundancy) { return (1U << redundancy.data()) - 1; }

/// A run's seals, as a block that can be coded like any other.
struct SealBlock {
  std::array<Seal, kRunBlocks> seals{};
  std::array<std::byte, kBlockBytes - sizeof seals> padding{};
};
static_assert(sizeof(SealBlock) == kBlockBytes);

/// What makes some pieces out of others. The code is ISA-L's Cauchy matrix, of which any `data()`
/// rows can be inverted.
class Transform {
 public:
  /// Valid until the thread's next call.
  static Transform& of(Redundancy redundancy, PieceSet sources, PieceSet targets) {
    thread_local Transform last;
    if (last.redundancy_ != redundancy || last.sources_ != sources || last.targets_ != targets) {
      last.redundancy_ = redundancy;
      last.sources_ = sources;
      last.targets_ = targets;
      last.prepare();
    }
    return last;
  }

  /// `blocks` is by piece.
  void apply(const std::array<std::byte*, kMaxPieces>& blocks, std::size_t count) {
    std::array<unsigned char*, kMaxPieces> in{};
    std::array<unsigned char*, kMaxPieces> out{};
    int ins = 0;
    int outs = 0;
    const auto bytes = [&](std::size_t p) { return reinterpret_cast<unsigned char*>(blocks[p]); };
    for_each_in(sources_, [&](std::size_t piece) { in[ins++] = bytes(piece); });
    for_each_in(targets_, [&](std::size_t piece) { out[outs++] = bytes(piece); });
    mixer_.apply(count, in.data(), out.data());
  }

  /// The same for the seals of a run. Returns them by piece, or null if the sources have none.
  const SealBlock* apply_to_seals(std::span<const Piece> pieces, std::size_t first,
                                  std::size_t count) {
    bool has_seals = false;
    for_each_in(sources_, [&](std::size_t p) {
      const Trailer* trailers = pieces[p].trailers + first;
      has_seals |= std::any_of(trailers, trailers + count, [](const Trailer& each) {
        constexpr Seal kNone;
        return std::memcmp(&each.seal, &kNone, sizeof kNone) != 0;
      });
    });
    if (!has_seals) return nullptr;
    seals_.resize(kMaxPieces);
    for_each_in(sources_, [&](std::size_t p) {
      for (std::size_t i = 0; i < count; ++i)
        seals_[p].seals[i] = pieces[p].trailers[first + i].seal;
    });
    std::array<std::byte*, kMaxPieces> blocks{};
    for (std::size_t p = 0; p < kMaxPieces; ++p)
      blocks[p] = reinterpret_cast<std::byte*>(&seals_[p]);
    apply(blocks, 1);
    return seals_.data();
  }

 private:
  void prepare() {
    const std::size_t k = redundancy_.data();
    std::array<unsigned char, kMaxPieces * kMaxData> code{};
    gf_gen_cauchy1_matrix(code.data(), static_cast<int>(redundancy_.pieces()), static_cast<int>(k));
    std::array<unsigned char, kMaxData * kMaxData> known{};
    std::array<unsigned char, kMaxData * kMaxData> inverse{};
    std::size_t row = 0;
    for_each_in(sources_, [&](std::size_t p) { std::copy_n(&code[p * k], k, &known[row++ * k]); });
    gf_invert_matrix(known.data(), inverse.data(), static_cast<int>(k));

    std::array<unsigned char, kMaxPieces * kMaxData> wanted{};
    row = 0;
    for_each_in(targets_, [&](std::size_t piece) {
      for (std::size_t column = 0; column < k; ++column) {
        for (std::size_t i = 0; i < k; ++i) {
          wanted[row * k + column] ^= gf_mul(code[piece * k + i], inverse[i * k + column]);
        }
      }
      ++row;
    });
    mixer_ = Mixer(std::span(wanted).first(row * k), k);
  }

  Redundancy redundancy_;
  PieceSet sources_ = 0;
  PieceSet targets_ = 0;
  Mixer mixer_;
  std::vector<SealBlock> seals_;
};

/// Trailer::stripe for entry `index` of the data pieces' sums.
std::uint32_t digest(Redundancy redundancy,
                     const std::array<const std::uint32_t*, kMaxPieces>& sums, std::size_t index) {
  std::uint64_t state = 0;
  for (std::size_t piece = 0; piece < redundancy.data(); ++piece) {
    state = (std::rotl(state, 32) ^ sums[piece][index]) * 0x9E3779B97F4A7C15;
  }
  return state >> 40U;
}

std::size_t rest_of_run(std::size_t index, std::size_t end) {
  return std::min<std::size_t>(end - index, kRunBlocks - index % kRunBlocks);
}

void copy_stripes(const Piece& from, const Piece& into, std::size_t first, std::size_t end) {
  for (std::size_t at = first, count = 0; at < end; at += count) {
    count = rest_of_run(at, end);
    std::memcpy(into.block(at), from.block(at), count * kBlockBytes);
  }
  if (into.trailers == nullptr) return;
  std::copy(from.trailers + first, from.trailers + end, into.trailers + first);
  std::copy(from.sums + first, from.sums + end, into.sums + first);
}

}  // namespace

std::size_t sift(const Piece& piece, std::size_t first, std::size_t end) {
  std::size_t bad = 0;
  while (first < end) {
    const std::size_t count = piece.run(first, end);
    const std::size_t intact = verify(piece.block(first), piece.trailers + first,
                                      piece.place.advanced(first), count, piece.sums + first);
    first += intact;
    if (intact == count) continue;
    piece.trailers[first++] = {};
    ++bad;
  }
  return bad;
}

void encode(Redundancy redundancy, std::span<const Piece> pieces, std::size_t first,
            std::size_t end, Version version, Seals seals) {
  Trailer blank{.counter = version.counter, .epoch = version.epoch, .state = Trailer::kWritten};
  if (redundancy.data() == 1) {
    const Piece& piece = pieces.front();
    if (seals == Seals::none) {
      return stamp(piece.block(first), piece.place.advanced(first), version,
                   {piece.trailers + first, end - first});
    }
    sum(piece.block(first), end - first, piece.sums + first);
    for (std::size_t at = first; at < end; ++at) {
      blank.seal = piece.trailers[at].seal;
      piece.trailers[at] = seal(blank, piece.sums[at], piece.place.advanced(at));
    }
    return;
  }
  PieceSet present = 0;
  for (std::size_t p = 0; p < pieces.size(); ++p) present |= PieceSet{!!pieces[p].trailers} << p;
  const PieceSet data = data_pieces(redundancy);
  Transform& transform = Transform::of(redundancy, data, present & ~data);

  // Run by run, so that each pass finds the blocks in the cache.
  for (std::size_t at = first, count = 0; at < end; at += count) {
    count = rest_of_run(at, end);
    std::array<std::byte*, kMaxPieces> blocks{};
    std::array<const std::uint32_t*, kMaxPieces> sums{};
    for_each_in(present, [&](std::size_t p) {
      blocks[p] = pieces[p].block(at);
      sums[p] = pieces[p].sums + at;
    });
    for_each_in(data, [&](std::size_t p) { sum(blocks[p], count, pieces[p].sums + at); });
    transform.apply(blocks, count);
    for_each_in(present & ~data,
                [&](std::size_t p) { sum(blocks[p], count, pieces[p].sums + at); });
    const SealBlock* coded =
        seals == Seals::given ? transform.apply_to_seals(pieces, at, count) : nullptr;
    for (std::size_t i = 0; i < count; ++i) {
      blank.stripe = digest(redundancy, sums, i);
      for_each_in(present, [&](std::size_t p) {
        blank.seal = coded != nullptr ? coded[p].seals[i] : Seal();
        pieces[p].trailers[at + i] = seal(blank, sums[p][i], pieces[p].place.advanced(at + i));
      });
    }
  }
}

PieceSet agreeing(Redundancy redundancy, std::span<const Piece> pieces, std::size_t stripe) {
  PieceSet best = 0;
  Version latest;
  for (std::size_t lead = 0; lead + redundancy.data() <= pieces.size(); ++lead) {
    if (!pieces[lead].has(stripe)) continue;
    const Trailer& model = pieces[lead].trailers[stripe];
    if (best != 0 && model.version() <= latest) continue;
    PieceSet set = 0;
    unsigned count = 0;
    for (std::size_t p = lead; p < pieces.size() && count < redundancy.data(); ++p) {
      if (!pieces[p].has(stripe) || !pieces[p].trailers[stripe].agrees_with(model)) continue;
      set |= 1U << p;
      ++count;
    }
    if (count < redundancy.data()) continue;
    best = set;
    latest = model.version();
  }
  return best;
}

bool rebuild(Redundancy redundancy, std::span<const Piece> from, PieceSet sources,
             std::span<const Piece> into, PieceSet targets, std::size_t first, std::size_t end) {
  const Piece& lead = from[std::countr_zero(sources)];
  if (redundancy.data() == 1) {
    for_each_in(targets, [&](std::size_t p) { copy_stripes(lead, into[p], first, end); });
    return true;
  }
  // Data that nobody asked for is made too, because the digest covers all of it.
  const PieceSet unasked = data_pieces(redundancy) & ~sources & ~targets;
  thread_local std::vector<std::byte> room;
  room.resize(std::max(room.size(), std::popcount(unasked) * kRunBytes));
  Transform& transform = Transform::of(redundancy, sources, targets | unasked);
  std::array<Sums, kMaxPieces> made_sums;
  bool wants_trailers = false;
  for_each_in(targets, [&](std::size_t p) { wants_trailers |= into[p].trailers != nullptr; });

  for (std::size_t at = first, count = 0; at < end; at += count) {
    count = rest_of_run(at, end);
    std::array<std::byte*, kMaxPieces> blocks{};
    std::array<const std::uint32_t*, kMaxPieces> sums{};
    for_each_in(sources, [&](std::size_t p) {
      blocks[p] = from[p].block(at);
      sums[p] = from[p].sums + at;
    });
    for_each_in(targets, [&](std::size_t p) { blocks[p] = into[p].block(at); });
    std::size_t used = 0;
    for_each_in(unasked, [&](std::size_t p) { blocks[p] = &room[used++ * kRunBytes]; });
    transform.apply(blocks, count);
    for_each_in(targets | unasked, [&](std::size_t p) {
      sum(blocks[p], count, made_sums[p].data());
      sums[p] = made_sums[p].data();
    });
    const SealBlock* coded = wants_trailers ? transform.apply_to_seals(from, at, count) : nullptr;
    for (std::size_t i = 0; i < count; ++i) {
      Trailer model = lead.trailers[at + i];
      if (model.state == Trailer::kWritten && model.stripe != digest(redundancy, sums, i)) {
        return false;
      }
      for_each_in(targets, [&](std::size_t p) {
        if (into[p].trailers == nullptr) return;
        if (coded != nullptr) model.seal = coded[p].seals[i];
        into[p].sums[at + i] = sums[p][i];
        into[p].trailers[at + i] = seal(model, sums[p][i], into[p].place.advanced(at + i));
      });
    }
  }
  return true;
}

}  // namespace farspan::codec
