#include "client/errand.hpp"

#include "base/fail.hpp"
#include "client/lane.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

constexpr Duration kAskPause = 200ms;
/// How long news of a dead node's slabs is awaited, so that a catalog that is away too does not
/// hide the loss.
constexpr Duration kShortWait = 5s;

/// Of several causes, the one that says best whether to try again.
int weight(ErrorCode code) {
  switch (code) {
    case ErrorCode::lost: return 0;
    case ErrorCode::corrupt: return 1;
    case ErrorCode::unavailable: return 2;
    default: return 3;
  }
}

}  // namespace

void Errand::Leg::on_reply(transport::Reply& reply) {
  if (header.type != protocol::Type::write) slab->note_spilled(reply.is_spilled);
  state = State::done;
  is_late = false;
  errand.on_news(*this);
}

void Errand::Leg::on_late() {
  is_late = true;
  errand.on_news(*this);
}

void Errand::Leg::on_failure(const Error& cause) {
  // Reading a freed slab would fill it with fresh pages.
  if (cause.code() == ErrorCode::lost) slab->close();
  state = State::failed;
  is_late = false;
  error = cause;
  errand.on_news(*this);
}

void Errand::Leg::on_silence(const Error& cause) {
  errand.withdraw(*this);
  on_failure(cause);
}

void Errand::let_go() {
  for (const auto& each : legs()) {
    withdraw(*each);
    each->buffer.give_back();
  }
  count_ = 0;
  if (std::exchange(troubled_since_, std::nullopt)) timer_->cancel();
}

void Errand::take_holders() {
  for (const auto& each : legs()) withdraw(*each);
  atlas_ = &step_.operation().region().atlas();
  epoch_ = atlas_->epoch();
  holders_ = &step_.segment().column->holders();
  const std::size_t pieces = holders_->current.size();
  for (const auto& each : legs()) each->buffer.give_back();
  count_ = pieces + holders_->filling.size();
  while (legs_.size() < count_) legs_.push_back(std::make_unique<Leg>(*this));
  for (std::size_t i = 0; i < count_; ++i) {
    Leg& fresh = leg(i);
    fresh.slab = i < pieces ? holders_->current[i] : holders_->filling[i - pieces];
    fresh.state = Leg::State::unused;
    fresh.is_late = fresh.is_in_place = false;
    fresh.error.reset();
  }
  question_ = 0;
}

bool Errand::holders_have_changed() const { return holders_ != &step_.segment().column->holders(); }

bool Errand::any_failed_with(ErrorCode code) const {
  return std::any_of(legs().begin(), legs().end(),
                     [&](const auto& each) { return each->failed_with(code); });
}

codec::Piece Errand::own_blocks(std::uint32_t piece) const {
  const Segment& segment = step_.segment();
  return {.data = step_.blocks() + segment.start_of(piece), .stride = segment.stride()};
}

void Errand::lay_out(std::uint32_t piece) {
  const Segment& segment = step_.segment();
  Leg& own = leg(piece);
  own.view = own.is_in_place
                 ? own_blocks(piece)
                 : codec::Piece{own.buffer.take(step_.lane().buffers(), segment.piece_bytes())};
  own.trailers.resize(segment.blocks);
  own.sums.resize(segment.blocks);
  own.view.trailers = own.trailers.data();
  own.view.sums = own.sums.data();
  own.view.place =
      codec::place_of(redundancy(), segment.column->place, piece).advanced(segment.block);
}

transport::Link& Errand::link(const Leg& leg) const { return leg.slab->peer->link(step_.lane()); }

void Errand::prepare_landing(Leg& leg) {
  lay_out(leg.slab->piece);
  leg.checked = 0;
  leg.landing = {std::as_writable_bytes(std::span(leg.trailers)),
                 std::span(leg.view.data, step_.segment().piece_bytes())};
  leg.stride = leg.view.stride;
}

void Errand::submit(Leg& leg, protocol::Type type, Leg::Alert alert, bool in_place) {
  const Segment& segment = step_.segment();
  leg.state = Leg::State::pending;
  leg.error.reset();
  leg.header = {.type = type,
                .epoch = epoch_,
                .slab = leg.slab->id,
                .block = segment.block,
                .blocks = static_cast<std::uint16_t>(segment.blocks)};
  leg.alert = alert;
  leg.patient_since = step_.operation().patient_since();
  leg.repeatable = true;  // A repeated write has the same version and bytes.
  leg.grant = leg.slab->open_grant();
  leg.memory = in_place ? step_.keys() : nullptr;
  leg.lands_as_cargo = step_.takes_cargo();
  leg.near_nics = step_.operation().near_nics();
  leg.is_prefetch = step_.operation().is_prefetch();
  link(leg).submit(leg);
}

void Errand::withdraw(Leg& leg) const {
  if (!leg.is_pending()) return;
  link(leg).withdraw(leg);
  leg.state = Leg::State::unused;
}

void Errand::ask(std::span<const std::uint64_t> doubted) {
  question_ = atlas_->ask(doubted);
  asked_at_ = Clock::now();
}

bool Errand::may_ask_again() const {
  return answer() != Atlas::Answer::awaited && Clock::now() - asked_at_ >= kAskPause;
}

bool Errand::awaits_other_slabs() {
  if (answer() == Atlas::Answer::given) return holders_have_changed();
  // A node that no longer has the slab has probably handed it on.
  const bool was_moved = any_failed_with(ErrorCode::lost);
  const Duration waited = Clock::now() - *troubled_since_;
  if (!was_moved) {
    return answer() == Atlas::Answer::awaited && waited < std::min(timeout(), kShortWait);
  }
  if (may_ask_again()) ask();
  return waited < timeout();
}

void Errand::reconsider_soon() {
  const Clock::time_point now = Clock::now();
  if (!troubled_since_) troubled_since_ = now;
  if (!timer_) timer_.emplace(step_.lane().loop(), [this] { reconsider(); });
  timer_->fire_by(now + std::clamp<Duration>((now - *troubled_since_) / 4, 200us, 20ms));
}

Duration Errand::timeout() const { return *step_.operation().region().pool().settings().timeout; }

bool Errand::is_out_of_patience(int share) const {
  return !step_.operation().has_fixed_deadline() &&
         Clock::now() - *troubled_since_ >= timeout() / share;
}

Error Errand::shortfall(std::string_view remark) const {
  std::vector<std::string> causes;
  ErrorCode code = ErrorCode::lost;
  std::size_t absent = 0;
  for (const auto& each : legs()) {
    absent += each->slab == nullptr ? 1 : 0;
    if (each->is_pending()) causes.push_back("node " + each->slab->peer->name() + " is silent");
    if (!each->error) continue;
    causes.emplace_back(each->error->what());
    if (weight(each->error->code()) > weight(code)) code = each->error->code();
  }
  if (absent != 0) causes.push_back(fmt::format("{} lost earlier and not yet rebuilt", absent));
  if (!remark.empty()) causes.emplace_back(remark);
  if (has_asked() && answer() == Atlas::Answer::failed && redundancy().extra() != 0) {
    causes.push_back("and the catalog cannot be asked: " + atlas_->problem());
  }
  std::string text;
  for (const std::string& cause : causes) text += (text.empty() ? "" : "; ") + cause;
  if (atlas_->is_removed()) {
    return make_error(ErrorCode::lost, "the region has been removed from the catalog: {}", text);
  }
  const Segment& segment = step_.segment();
  const std::uint64_t end =
      std::min(segment.offset + segment.bytes(), step_.operation().region().size());
  if (redundancy().extra() == 0) {
    return make_error(code, "in bytes {} to {}, {}", segment.offset, end, text);
  }
  return make_error(code, "bytes {} to {} need {} of their {} pieces: {}", segment.offset, end,
                    redundancy().data(), redundancy().pieces(), text);
}

std::string Errand::awaited() const {
  std::string nodes;
  for (const auto& each : legs()) {
    if (each->is_pending()) nodes += (nodes.empty() ? "node " : " and ") + each->slab->peer->name();
  }
  if (!nodes.empty()) return nodes;
  return fmt::format("the pool's help, since {}", shortfall().what());
}

}  // namespace farspan::client
