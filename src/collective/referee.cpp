#include "collective/referee.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "collective/card.hpp"
#include "protocol/encoding.hpp"

namespace farspan::collective {
namespace {

/// A round polls every rank. They start this far apart, and end after this long at most.
constexpr Duration kRoundPause = 200ms;
constexpr Duration kLongestRound = 200ms;
/// How long a verdict may wait for the ranks that could add to it, and how often they are polled.
constexpr Duration kLongestSuspicion = 300ms;
constexpr Duration kSuspicionPause = 30ms;

}  // namespace

using Kind = GroupMessage::Kind;

Referee::Referee(transport::Loop& loop, protocol::RankCard card)
    : own_(std::move(card)),
      seats_(own_.size),
      witnesses_(own_.size),
      largest_size_(own_.size),
      timer_(loop, [this] { is_in_round_ ? end_round() : start_round(); }) {}

void Referee::admit(std::shared_ptr<Talk> talk, protocol::RankCard card) {
  if (is_formed_) {
    if (verdict_ || card.rank >= own_.size) return dismiss(std::move(talk), {Kind::later});
    // It may be the seat's own rank, which has left and comes to form the next group.
    claimants_.push_back({std::move(talk), std::move(card)});
    return want_round({});
  }
  // Only a mismatch holds for those who come late. Others, and those who try again, get a new
  // group. A second rank 0 in this process may have come before the host itself.
  const bool is_new = arrivals_.emplace(card.rank, card.process).second || card.door == own_.door;
  if (verdict_ && (!is_new || verdict_->code != ErrorCode::mismatch))
    return dismiss(std::move(talk), {Kind::later});
  ++arrival_count_;
  largest_size_ = std::max(largest_size_, card.size);
  if (const std::string conflict = find_conflict(card); !conflict.empty())
    rule(ErrorCode::mismatch, conflict);
  if (verdict_) return dismiss(std::move(talk), *verdict_);
  const unsigned rank = card.rank;
  talk->handlers = {[this, rank](GroupMessage& message) { hear(rank, message); },
                    [this, rank](const Error& /*error*/) { lose(rank, Witness::Presence::died); }};
  witnesses_[rank].process = card.process;
  seats_[rank] = {std::move(talk), std::move(card), {}, {}};
  if (arrival_count_ == own_.size) form();
}

std::string Referee::find_conflict(const protocol::RankCard& card) const {
  const auto differ = [&](std::string_view what, const auto& own, const auto& other) {
    return fmt::format("the ranks disagree on {}: {} has {}; {} has {}", what,
                       name_rank(0, own_.process), own, name_rank(card.rank, card.process), other);
  };
  if (card.version != own_.version)
    return differ("the version of Farspan's collectives", own_.version, card.version);
  if (card.size != own_.size || card.rank >= own_.size)
    return differ("the group's size", own_.size, card.size);
  if (card.rank == 0 ? card.door != own_.door : seats_[card.rank].talk != nullptr) {
    return fmt::format("rank {} is taken twice: by {}, and by {}", card.rank,
                       card.rank == 0 ? own_.process : seats_[card.rank].card.process,
                       card.process);
  }
  if (card.transport != own_.transport)
    return differ("the transport", to_string(own_.transport), to_string(card.transport));
  if (card.tls_data != own_.tls_data) return differ("tls-data", own_.tls_data, card.tls_data);
  if (card.transport == Transport::shm && card.machine != own_.machine) {
    return fmt::format(
        "the transport is shm, but {} is on another machine or in another network namespace than "
        "{}",
        name_rank(card.rank, card.process), name_rank(0, own_.process));
  }
  return {};
}

void Referee::form() {
  is_formed_ = true;
  GroupMessage roster{Kind::roster};
  for (const Seat& seat : seats_) roster.cards.push_back(seat.card);
  tell_all(roster);
}

void Referee::hear(unsigned rank, GroupMessage& message) {
  Seat& seat = seats_[rank];
  if (message.kind == Kind::verdict) return rule(message.code, message.text);
  if (message.kind == Kind::ask && !is_formed_) {
    std::vector<unsigned> absent;
    for (unsigned other = 0; other < own_.size; ++other) {
      if (!seats_[other].talk) absent.push_back(other);
    }
    const char* verb = absent.size() == 1 ? "has" : "have";
    seat.talk->say({Kind::report, {}, fmt::format("{} {} not come", name_ranks(absent), verb)});
  } else if (message.kind == Kind::ask) {
    if (message.calls.empty()) return;
    seat.question = message.calls[0];
    if (!is_in_round_ || message.code != ErrorCode{})
      want_round(message.code == ErrorCode{} ? kRoundPause : kSuspicionPause);
  } else if (message.kind == Kind::state || message.kind == Kind::leave) {
    witnesses_[rank].state = std::move(message.state);
    witnesses_[rank].losses_before = seat.losses_at_poll;
    if (message.kind == Kind::leave) return lose(rank, Witness::Presence::left);
    if (std::exchange(seat.polled_at, {}) && --owed_ == 0 && is_in_round_) end_round();
  }
}

void Referee::lose(unsigned rank, Witness::Presence how) {
  witnesses_[rank].presence = how;
  witnesses_[rank].loss = ++losses_;
  seats_[rank].talk.reset();
  if (!is_formed_) rule(ErrorCode::unavailable, describe_absence(rank, witnesses_[rank]));
  // That is no fault yet, since it may have finished all calls that the others are in.
  if (std::exchange(seats_[rank].polled_at, {}) && --owed_ == 0 && is_in_round_) end_round();
}

void Referee::rule(ErrorCode code, const std::string& text) {
  if (verdict_) return;
  verdict_ = {Kind::verdict, code, text};
  tell_all(*verdict_);
}

void Referee::retire(const protocol::RankState& state) {
  tell_all({.kind = Kind::leave, .state = state});
}

void Referee::tell_all(const GroupMessage& message) {
  const std::string text = protocol::encode(message);
  for (const Seat& seat : seats_) {
    if (seat.talk) seat.talk->say(text);
  }
}

void Referee::dismiss(std::shared_ptr<Talk> talk, const GroupMessage& message) {
  talk->say(message);
  const auto entry = dismissed_.insert(dismissed_.end(), std::move(talk));
  (*entry)->handlers.on_end = [this, entry](const Error& /*error*/) { dismissed_.erase(entry); };
}

bool Referee::expects_more() const {
  return !is_formed_ && verdict_ && verdict_->code == ErrorCode::mismatch &&
         arrival_count_ < largest_size_;
}

bool Referee::is_flushed() const {
  return std::all_of(seats_.begin(), seats_.end(),
                     [](const Seat& seat) { return !seat.talk || seat.talk->is_flushed(); });
}

void Referee::want_round(Duration pause) {
  if (is_in_round_) {
    wants_another_ = true;
  } else {
    timer_.fire_by(round_started_at_ + pause);
  }
}

void Referee::start_round() {
  is_in_round_ = true;
  wants_another_ = false;
  round_started_at_ = Clock::now();
  for (Claimant& claimant : claimants_) claimant.is_in_round = true;
  GroupMessage poll{Kind::poll};
  for (unsigned rank = 0; rank < own_.size; ++rank) {
    if (!seats_[rank].talk) poll.ranks.push_back(rank);
  }
  const std::string text = protocol::encode(poll);
  for (Seat& seat : seats_) {
    if (!seat.talk || seat.polled_at) continue;
    seat.talk->say(text);
    seat.polled_at = round_started_at_;
    seat.losses_at_poll = losses_;
    ++owed_;
  }
  timer_.fire_by(round_started_at_ + (owed_ == 0 ? 0s : kLongestRound));
}

void Referee::end_round() {
  is_in_round_ = false;
  timer_.cancel();
  const Clock::time_point now = Clock::now();
  for (unsigned rank = 0; rank < own_.size; ++rank)
    witnesses_[rank].silence = now - seats_[rank].polled_at.value_or(now);
  hear_claimants();
  if (verdict_) return;
  if (const std::optional<Verdict> verdict = judge(witnesses_)) {
    if (!suspects_since_) suspects_since_ = now;
    if (verdict->is_final || now - *suspects_since_ >= kLongestSuspicion)
      return rule(verdict->code, verdict->text);
    wants_another_ = true;
  }
  for (unsigned rank = 0; rank < own_.size; ++rank) {
    Seat& seat = seats_[rank];
    const std::optional<Signature> call = std::exchange(seat.question, {});
    if (!call || !seat.talk) continue;
    const ErrorCode code =
        has_dead_partner(witnesses_, *call) ? ErrorCode::unavailable : ErrorCode{};
    seat.talk->say({Kind::report, code, explain_wait(witnesses_, rank, *call), {}, {*call}});
  }
  if (wants_another_) want_round(kSuspicionPause);
}

/// A rank that answers a poll from after the claim is another process than the claimant.
void Referee::hear_claimants() {
  for (Claimant& claimant : std::exchange(claimants_, {})) {
    const Seat& seat = seats_[claimant.card.rank];
    if (!claimant.is_in_round && !verdict_) {
      claimants_.push_back(std::move(claimant));
    } else if (seat.talk && !seat.polled_at && !verdict_) {
      rule(ErrorCode::mismatch, find_conflict(claimant.card));
      dismiss(std::move(claimant.talk), *verdict_);
    } else {
      dismiss(std::move(claimant.talk), {Kind::later});
    }
  }
}

}  // namespace farspan::collective
