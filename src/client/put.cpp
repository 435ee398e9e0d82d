#include "client/put.hpp"

#include "base/fail.hpp"
#include "client/lane.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

/// Whether a node's refusal or absence is something that the catalog can explain or work around.
bool is_about_whereabouts(ErrorCode code) {
  return code == ErrorCode::fenced || code == ErrorCode::lost || code == ErrorCode::unavailable;
}

}  // namespace

Obstacle Put::obstacle(const Holders& holders, Redundancy redundancy, bool has_keys) {
  const auto lacks_rails = [](const Slab* slab) { return slab && !slab->peer->has_rails(); };
  if (std::any_of(holders.current.begin(), holders.current.end(), lacks_rails) ||
      std::any_of(holders.filling.begin(), holders.filling.end(), lacks_rails)) {
    return Obstacle::no_rails;
  }
  if (redundancy.data() != 1) return Obstacle::parity;
  return has_keys ? Obstacle::none : Obstacle::unregistered;
}

void Put::start() {
  has_sent_ = false;
  send_all();
}

void Put::send_all() {
  take_holders();
  if (atlas().is_replaced()) {
    const Error error(ErrorCode::fenced, "another writer has taken over");
    return end(&error);
  }
  if (step().is_direct() && obstacle(holders(), redundancy(), true) != Obstacle::none) {
    return give_up();
  }
  is_encoded_ = false;
  unconfirmed_ = 0;
  for (const auto& each : legs()) {
    if (each->slab == nullptr) continue;
    send(*each);
    ++unconfirmed_;
  }
  if (unconfirmed_ < redundancy().data()) reconsider_soon();
}

void Put::send(Leg& leg) {
  const bool is_dispensable = redundancy().extra() != 0 || &leg != &this->leg(leg.slab->piece);
  submit(leg, protocol::Type::write, is_dispensable ? Leg::Alert::when_silent : Leg::Alert::never,
         redundancy().data() == 1 || leg.slab->piece < redundancy().data());
}

/// As late as possible, so that the blocks are still cached when they are sent.
void Put::encode() {
  is_encoded_ = has_sent_ = true;
  const std::uint32_t blocks = step().segment().blocks;
  const codec::Version version{epoch(), step().operation().number()};
  const auto seals = step().cipher() != nullptr ? codec::Seals::given : codec::Seals::none;
  if (redundancy().data() == 1) {
    lay_out_data(0);
    if (step().is_direct())
      return codec::stamp(step().sums(), leg(0).view.place, version, leg(0).trailers);
    return codec::encode(redundancy(), {&leg(0).view, 1}, 0, blocks, version, seals);
  }
  codec::PieceSet needed = (1U << redundancy().data()) - 1;
  for (const auto& each : legs()) {
    if (each->slab != nullptr) needed |= 1U << each->slab->piece;
  }
  std::array<codec::Piece, codec::kMaxPieces> views;
  for (std::uint32_t piece = 0; piece < redundancy().pieces(); ++piece) {
    if ((needed >> piece & 1U) == 0) continue;
    leg(piece).is_in_place = false;
    piece < redundancy().data() ? lay_out_data(piece) : lay_out(piece);
    views.at(piece) = leg(piece).view;
  }
  codec::encode(redundancy(), std::span(views).first(redundancy().pieces()), 0, blocks, version,
                seals);
}

void Put::lay_out_data(std::uint32_t piece) {
  leg(piece).is_in_place = true;
  lay_out(piece);
  if (step().cipher() == nullptr) return;
  const std::size_t blocks = step().segment().blocks;
  for (std::size_t i = 0; i < blocks; ++i)
    leg(piece).trailers[i].seal = step().seals()[piece * blocks + i];
}

void Put::prepare(Leg& leg) {
  if (!is_encoded_) encode();
  const Leg& source = this->leg(redundancy().data() == 1 ? 0 : leg.slab->piece);
  leg.payload = {std::as_bytes(std::span(source.trailers)),
                 std::span(source.view.data, step().segment().piece_bytes())};
  leg.stride = source.view.stride;
}

/// Copies and sums in one pass.
bool Put::prepare_in(Leg& leg, std::byte* room, codec::Cache cache) {
  if (is_encoded_ || redundancy().data() != 1 || step().cipher() != nullptr || step().is_direct())
    return false;
  is_encoded_ = has_sent_ = true;
  lay_out_data(0);
  Leg& own = this->leg(0);
  codec::copy_and_sum(room, own.view.data, own.sums.size(), cache, own.sums.data());
  codec::stamp(own.sums.data(), own.view.place, {epoch(), step().operation().number()},
               own.trailers);
  prepare(leg);
  return true;
}

void Put::on_news(Leg& leg) {
  if (leg.state == Leg::State::done) {
    leg.slab->peer->bytes_written.add(step().segment().piece_bytes());
    if (--unconfirmed_ == 0 && !has_too_few_slabs()) end(nullptr);
    return;
  }
  // The fault may lie with the way to the GPU, and is then no reason to doubt the slab.
  if (step().is_direct() &&
      (leg.failed_with(ErrorCode::unavailable) || leg.failed_with(ErrorCode::corrupt))) {
    return give_up();
  }
  if (leg.error && !is_about_whereabouts(leg.error->code())) {
    const Error error = shortfall();
    return end(&error);
  }
  if (!is_outdated()) report_trouble();
  reconsider_soon();
}

void Put::report_trouble() {
  std::vector<std::uint64_t> doubted;
  for (const auto& each : legs()) {
    if (each->is_late || (each->error && !each->failed_with(ErrorCode::fenced))) {
      doubted.push_back(each->slab->id);
    }
  }
  ask(doubted);
}

bool Put::is_outdated() const {
  return epoch() != atlas().epoch() || holders_have_changed() || atlas().is_replaced();
}

bool Put::has_too_few_slabs() const {
  const auto current = legs().first(redundancy().pieces());
  return std::count_if(current.begin(), current.end(), [](const auto& each) {
           return each->slab != nullptr && (!each->error || each->failed_with(ErrorCode::fenced));
         }) < redundancy().data();
}

void Put::reconsider() {
  // In this order, so that an answer that has been given has also been taken over.
  const bool is_answered = answer() == Atlas::Answer::given;
  if (is_outdated()) return send_all();
  const auto any = [&](auto is) { return std::any_of(legs().begin(), legs().end(), is); };
  const bool has_failures = any([](const auto& each) { return each->error.has_value(); });
  const bool is_hopeless = has_too_few_slabs()
                               ? !awaits_other_slabs()
                               : (is_answered && any_failed_with(ErrorCode::fenced)) ||
                                     (has_failures && is_out_of_patience());
  if (is_hopeless || atlas().is_removed()) {
    const Error error = shortfall();
    return end(&error);
  }
  const bool has_late_ones = any([](const auto& each) { return each->is_late; });
  if (!has_failures && !has_late_ones) return;
  if (may_ask_again()) {
    report_trouble();
    for (const auto& each : legs()) {
      if (each->failed_with(ErrorCode::unavailable)) send(*each);
    }
  }
  reconsider_soon();
}

void Put::stop() {
  const Segment& segment = step().segment();
  // These stripes hold the blocks of other writes too, which have no parity while they are torn.
  if (has_sent_ && segment.width != 1 && segment.whole() == nullptr) {
    for (const auto& each : legs()) {
      if (!each->is_pending() || each->at.sent) continue;
      prepare(*each);
      each->slab->peer->send_copy(step().lane(), each->header, each->payload);
    }
  }
  if (has_sent_) atlas().note_torn();
  let_go();
}

void Put::give_up() {
  stop();
  step().start_over();
}

void Put::end(const Error* error) {
  error != nullptr ? stop() : let_go();
  step().on_put(error);
}

}  // namespace farspan::client
