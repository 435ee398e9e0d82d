#include "client/fetch.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "client/lane.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

using codec::kBlockBytes;
using codec::PieceSet;
using protocol::Type;

}  // namespace

void Fetch::start(PieceSet wanted) {
  wanted_ = wanted;
  resolved_.reset();
  is_first_round_ = true;
  begin_round();
}

void Fetch::begin_round() {
  take_holders();
  if (redundancy().extra() == 0 && redundancy().data() == 1 && leg(0).slab != nullptr) {
    launch(0, is_first_round_);
    if (leg(0).is_pending()) return;
  } else if (redundancy().data() == 1) {
    if (const auto piece = best_unused()) launch(*piece, is_first_round_);
  } else {
    for (std::uint32_t piece = 0; piece < redundancy().data(); ++piece) {
      if ((wanted_ >> piece & 1U) != 0 && rank(piece) < Rank::doubtful) {
        launch(piece, is_first_round_);
      }
    }
  }
  advance();
}

Fetch::Rank Fetch::rank(std::uint32_t piece) const {
  const Leg& own = leg(piece);
  if (own.slab == nullptr) return Rank::absent;
  if (own.slab->open_window() != nullptr) return Rank::window;
  return link(own).is_prompt() ? Rank::prompt : Rank::doubtful;
}

std::optional<std::uint32_t> Fetch::best_unused() const {
  const std::uint32_t pieces = redundancy().pieces();
  const std::size_t first = redundancy().data() == 1 ? step().segment().first_copy(pieces) : 0;
  std::optional<std::uint32_t> best;
  Rank best_rank = Rank::absent;
  for (std::uint32_t i = 0; i < pieces; ++i) {
    const std::uint32_t piece = (first + i) % pieces;
    if (leg(piece).state != Leg::State::unused) continue;
    if (const Rank own = rank(piece); own < best_rank) {
      best = piece;
      best_rank = own;
    }
  }
  return best;
}

/// Through a window, the leg is done when this returns.
void Fetch::launch(std::uint32_t piece, bool in_place) {
  Leg& own = leg(piece);
  own.is_in_place = in_place;
  own.suspect.memory = nullptr;
  const transport::Window* window = own.slab->window();
  if (window == nullptr || own.slab->is_spilled()) return request(own, Type::read);
  lay_out(piece);
  const auto cache =
      in_place && step().may_bypass_cache() ? codec::Cache::bypass : codec::Cache::keep;
  if (!window->read(own.view, step().segment().blocks, cache)) return request(own, Type::reread);
  own.slab->peer->bytes_read.add(step().segment().piece_bytes());
  own.state = Leg::State::done;
}

void Fetch::request(Leg& leg, Type type) {
  submit(leg, type, redundancy().extra() == 0 ? Leg::Alert::never : Leg::Alert::when_slow,
         leg.is_in_place);
}

void Fetch::prepare(Leg& leg) {
  prepare_landing(leg);
  const bool bypasses = leg.is_in_place && step().may_bypass_cache() && !leg.lands_as_cargo &&
                        reinterpret_cast<std::uintptr_t>(leg.view.data) % 64 == 0;
  leg.piece_bytes = bypasses ? kBlockBytes : 0;
}

/// The kernel would load each line of the caller's memory before it overwrote it. A second copy,
/// from a cached buffer and in one pass with the sums, takes less time than that.
void Fetch::on_pieces(Leg& leg, std::size_t offset, transport::Bytes pieces) {
  const std::size_t end = (offset + pieces.size()) / kBlockBytes;
  for (std::size_t at = offset / kBlockBytes, count = 0; at < end; at += count) {
    count = leg.view.run(at, end);
    const std::byte* source = pieces.data() + (at * kBlockBytes - offset);
    if (leg.checked == at) {
      leg.checked += codec::copy_verified(leg.view.block(at), source, &leg.trailers[at],
                                          leg.view.place.advanced(at), count, codec::Cache::bypass,
                                          &leg.sums[at]);
    }
    if (leg.checked != at + count) std::memcpy(leg.view.block(at), source, count * kBlockBytes);
  }
}

/// Blocks are verified as they land, while they are cached. `checked` stops at one that is bad.
void Fetch::on_progress(Leg& leg, std::size_t bytes) {
  const std::size_t landed = (bytes - std::min(bytes, leg.landing[0].size())) / kBlockBytes;
  for (std::size_t& at = leg.checked; at < landed;) {
    const std::size_t count = leg.view.run(at, landed);
    const std::size_t intact = codec::verify(leg.view.block(at), &leg.trailers[at],
                                             leg.view.place.advanced(at), count, &leg.sums[at]);
    at += intact;
    if (intact != count) return;
  }
}

void Fetch::on_news(Leg& leg) {
  if (leg.state != Leg::State::done || check_reply(leg)) advance();
}

/// Returns false if it has asked the node again.
bool Fetch::check_reply(Leg& leg) {
  const Segment& segment = step().segment();
  on_progress(leg, leg.landing[0].size() + leg.landing[1].size());
  if (leg.checked != segment.blocks) {
    // A write that overlapped the read looks just like corruption, until the node takes its lock.
    if (leg.header.type == Type::read) {
      leg.suspect = {leg.memory, leg.checked, leg.trailers[leg.checked].checksum};
      request(leg, Type::reread);
      return false;
    }
    const std::string& node = leg.slab->peer->name();
    const codec::Place place = leg.view.place.advanced(leg.checked);
    leg.error = leg.trailers[leg.checked].is_known()
                    ? make_error(ErrorCode::corrupt,
                                 "block {} of piece {} was damaged on its way from node {}",
                                 place.block, place.piece, node)
                    : make_error(ErrorCode::corrupt,
                                 "node {}: block {} of piece {} {} does not match its checksum",
                                 node, place.block, place.piece,
                                 leg.slab->is_spilled() ? "on its spill disk" : "in its memory");
    codec::sift(leg.view, leg.checked, segment.blocks);
  }
  leg.slab->peer->bytes_read.add(segment.piece_bytes());
  if (leg.memory != nullptr) leg.memory->vouch();
  // The block was sound all along, so the NIC put it in pages that are no longer the buffer's.
  if (leg.suspect.memory != nullptr && !leg.error &&
      leg.trailers[leg.suspect.at].checksum == leg.suspect.checksum) {
    leg.suspect.memory->doubt();
  }
  // A window closes with its connection, and a grant ends when the slab is cut down or spilled. If
  // the node has the slab in RAM, reads need not go through it.
  if (leg.header.type == Type::reread || leg.slab->peer->has_rails()) {
    leg.slab->peer->map(step().operation().region().pool().lane(0), *leg.slab);
  }
  return true;
}

void Fetch::advance() {
  do {
    if (is_whole_in_place()) {
      if (step().segment().width != 1) atlas().note_decoding(false);
      if (step().cipher() == nullptr || decrypt({}, 0, 0, step().segment().blocks)) end(nullptr);
      return;
    }
    if (can_assemble()) {
      if (assemble()) end(nullptr);
      return;
    }
  } while (launch_more());

  const auto is_hopeful = [](const auto& each) { return each->is_pending() && !each->is_late; };
  if (std::any_of(legs().begin(), legs().end(), is_hopeful)) return;
  const bool may_have_moved =
      any_failed_with(ErrorCode::lost) || any_failed_with(ErrorCode::unavailable) ||
      std::any_of(legs().begin(), legs().end(), [](const auto& each) { return !each->slab; });
  if (may_have_moved && !has_asked() && !holders_have_changed()) ask();
  reconsider_soon();
}

bool Fetch::is_whole_in_place() const {
  int whole = 0;
  for (const auto& each : legs()) {
    whole += each->is_in_place && each->state == Leg::State::done && !each->error ? 1 : 0;
  }
  return whole == std::popcount(wanted_);
}

/// Starts one more leg if those under way may not be enough, and returns whether it did.
bool Fetch::launch_more() {
  PieceSet good = 0;
  bool is_any_pending = false;
  for (std::uint32_t piece = 0; piece < redundancy().pieces(); ++piece) {
    const Leg& own = leg(piece);
    if (own.state == Leg::State::unused || own.is_late || own.error) continue;
    good |= 1U << piece;
    is_any_pending |= own.is_pending();
  }
  const bool are_enough =
      (good & wanted_) == wanted_ || std::popcount(good) >= static_cast<int>(redundancy().data());
  if (are_enough && is_any_pending) return false;
  const auto piece = best_unused();
  if (!piece) return false;
  launch(*piece, is_first_round_ && redundancy().data() != 1 && (wanted_ >> *piece & 1U) != 0);
  return true;
}

Fetch::Views Fetch::views() const {
  Views from;
  for (std::uint32_t piece = 0; piece < redundancy().pieces(); ++piece) {
    if (leg(piece).state == Leg::State::done) from.at(piece) = leg(piece).view;
  }
  return from;
}

Fetch::Recipe Fetch::recipe(const Views& from, std::size_t stripe) const {
  Recipe found;
  for (std::uint32_t piece = 0; piece < redundancy().pieces(); ++piece) {
    const bool has = from.at(piece).has(stripe);
    if (redundancy().data() == 1 && has && leg(piece).is_in_place) return {};
    if (redundancy().data() == 1 || !has) found.missing |= wanted_ & 1U << piece;
  }
  if (found.missing == 0) return found;
  found.sources =
      codec::agreeing(redundancy(), std::span(from).first(redundancy().pieces()), stripe);
  return found;
}

bool Fetch::can_assemble() const {
  const auto done = std::count_if(legs().begin(), legs().end(),
                                  [](const auto& each) { return each->state == Leg::State::done; });
  if (done < std::popcount(wanted_)) return false;
  const Views from = views();
  for (std::size_t stripe = 0; stripe < step().segment().blocks; ++stripe) {
    if (!resolved_[stripe] && !recipe(from, stripe).works()) return false;
  }
  return true;
}

/// Whether each stripe that is still wanted has enough blocks, though not of one write.
bool Fetch::has_mixed_versions() const {
  const Views from = views();
  for (std::size_t stripe = 0; stripe < step().segment().blocks; ++stripe) {
    if (resolved_[stripe] || recipe(from, stripe).works()) continue;
    const auto blocks = std::count_if(from.begin(), from.end(),
                                      [&](const codec::Piece& piece) { return piece.has(stripe); });
    if (blocks < redundancy().data()) return false;
  }
  return true;
}

/// Puts in place the stripes that can be. Returns false if that has ended the fetch with an error.
bool Fetch::assemble() {
  for (const auto& each : legs()) withdraw(*each);
  const Views from = views();
  const Segment& segment = step().segment();
  const bool decrypts = step().cipher() != nullptr;
  if (decrypts) {
    rebuilt_trailers_.resize(std::size_t{redundancy().data()} * segment.blocks);
    rebuilt_sums_.resize(rebuilt_trailers_.size());
  }
  Views into;
  for (std::size_t piece = 0; piece < redundancy().data(); ++piece) {
    if ((wanted_ >> piece & 1U) == 0) continue;
    into.at(piece) = own_blocks(piece);
    if (!decrypts) continue;
    into.at(piece).trailers = &rebuilt_trailers_[piece * segment.blocks];
    into.at(piece).sums = &rebuilt_sums_[piece * segment.blocks];
  }
  if (segment.width != 1) atlas().note_decoding(true);
  for (std::size_t first = 0, stop = 0; first < segment.blocks; first = stop) {
    stop = first + 1;
    const Recipe how = recipe(from, first);
    if (resolved_[first] || !how.works()) continue;
    while (stop < segment.blocks && !resolved_[stop] && recipe(from, stop) == how) ++stop;
    if (how.missing != 0 &&
        !codec::rebuild(redundancy(), from, how.sources, into, how.missing, first, stop)) {
      const Error error = make_error(
          ErrorCode::corrupt,
          "the pieces of bytes {} to {} do not fit together; did a buffer change during a write?",
          segment.offset, segment.offset + segment.bytes());
      end(&error);
      return false;
    }
    for (std::size_t stripe = first; stripe < stop; ++stripe) {
      resolved_[stripe] = true;
      if (redundancy().data() == 1) continue;
      for (PieceSet rest = wanted_ & ~how.missing; rest != 0; rest &= rest - 1) {
        const int piece = std::countr_zero(rest);
        if (leg(piece).is_in_place) continue;
        std::memcpy(into.at(piece).block(stripe), from.at(piece).block(stripe), kBlockBytes);
      }
    }
    if (decrypts && !decrypt(into, how.missing, first, stop)) return false;
  }
  return true;
}

/// For stripes whose wanted blocks are all in place. Those of `missing` pieces have their trailers
/// in `rebuilt`. Returns false if that has ended the fetch with an error.
bool Fetch::decrypt(const Views& rebuilt, PieceSet missing, std::size_t first, std::size_t stop) {
  const auto leg_of = [&](std::uint32_t piece) -> const Leg& {
    if (redundancy().data() != 1) return leg(piece);
    return **std::find_if(legs().begin(), legs().end(),
                          [](const auto& each) { return each->is_in_place; });
  };
  try {
    codec::Cipher::Pass pass(*step().cipher());
    for (PieceSet rest = wanted_; rest != 0; rest &= rest - 1) {
      const int piece = std::countr_zero(rest);
      const bool is_rebuilt = (missing >> piece & 1U) != 0;
      const codec::Trailer* trailers =
          (is_rebuilt ? rebuilt.at(piece) : leg_of(piece).view).trailers;
      const codec::Piece own = own_blocks(piece);
      for (std::size_t i = first; i < stop; ++i) {
        const std::uint64_t offset = step().segment().offset + (own.block(i) - step().blocks());
        if (pass.decrypt_block(offset, own.block(i), trailers[i].seal)) continue;
        fail(ErrorCode::corrupt,
             "the block at offset {}{} matches its checksum but not its key: it has been changed "
             "or moved",
             offset, is_rebuilt ? "" : " from node " + leg_of(piece).slab->peer->name());
      }
    }
    return true;
  } catch (const std::exception&) {
    const Error error = current_error();
    end(&error);
    return false;
  }
}

void Fetch::reconsider() {
  if (holders_have_changed()) return begin_round();
  // A write is passing through these stripes, or its writer has stopped half way.
  const bool is_mixed = has_mixed_versions();
  const bool is_any_pending = std::any_of(legs().begin(), legs().end(),
                                          [](const auto& each) { return each->is_pending(); });
  // A write has its row to itself, so it waits only for repair, and others queue behind it.
  const bool awaits_repair = step().writes() && !is_any_pending;
  if (is_mixed && !is_out_of_patience(awaits_repair ? 5 : 1)) {
    if (!assemble()) return;
    is_first_round_ = false;
    return begin_round();
  }
  if (!is_mixed && (is_any_pending || (has_asked() && awaits_other_slabs()))) {
    return reconsider_soon();
  }
  const Error error =
      shortfall(is_mixed ? "the others stem from different writes, one unfinished" : "");
  end(&error);
}

void Fetch::end(const Error* error) {
  let_go();
  step().on_fetched(error);
}

}  // namespace farspan::client
