#include "collective/liaison.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::collective {
namespace {

/// A referee that runs has answered or polled by then.
constexpr Duration kRefereeSilence = 500ms;

}  // namespace

Liaison::Liaison(std::shared_ptr<Talk> talk, const protocol::RankCard& card, Rank& rank,
                 Referee* referee)
    : talk_(std::move(talk)), rank_(rank), referee_(referee) {
  talk_->handlers = {[this](GroupMessage& message) { hear(message); },
                     [this](const Error& error) {
                       talk_.reset();
                       referee_process_ ? lose_referee(Witness::Presence::died, rank_.state())
                                        : rank_.on_refusal(error);
                     }};
  talk_->say({.kind = GroupMessage::Kind::join, .cards = {card}});
}

void Liaison::hear(GroupMessage& message) {
  using enum GroupMessage::Kind;
  asked_at_.reset();
  switch (message.kind) {
    case roster:
      if (referee_process_ || message.cards.empty()) return;
      referee_process_ = message.cards[0].process;
      return rank_.on_roster(std::move(message.cards));
    case later:
      talk_.reset();
      return rank_.on_refusal({ErrorCode::busy, "an earlier group of that name is still open"});
    case poll:
      rank_.on_gone(message.ranks);
      if (talk_) talk_->say({.kind = state, .state = rank_.state()});
      return;
    case report: report_ = std::move(message); return;
    case verdict: talk_.reset(); return rank_.on_verdict({message.code, message.text});
    case leave: talk_.reset(); return lose_referee(Witness::Presence::left, message.state);
    default: return;
  }
}

/// Of one that has died, it is only known that it finished nothing that this rank has not begun.
void Liaison::lose_referee(Witness::Presence how, const protocol::RankState& last) {
  if (!referee_process_) return rank_.on_refusal({ErrorCode::unavailable, "it has left"});
  absence_ = describe_absence(0, {how, *referee_process_});
  has_referee_died_ = how == Witness::Presence::died;
  for (const Signature& call : last.latest) {
    if (!is_pairwise(call.collective)) last_collective_ = call.number;
  }
  rank_.on_gone(std::array{0U});
}

void Liaison::ask(const std::optional<Signature>& call, ErrorCode trouble) {
  if (!talk_ || (asked_at_ && trouble == ErrorCode{})) return;
  GroupMessage message{GroupMessage::Kind::ask, trouble};
  if (call) message.calls = {*call};
  talk_->say(message);
  if (!asked_at_) asked_at_ = Clock::now();
}

std::string Liaison::report(const std::optional<Signature>& call) const {
  if (asked_at_ && Clock::now() - *asked_at_ >= kRefereeSilence && absence_.empty()) {
    return referee_process_ ? describe_absence(0, {.process = *referee_process_})
                            : "rank 0 does not answer";
  }
  const bool is_for_it = call ? report_.calls == std::vector{*call} : report_.calls.empty();
  return is_for_it && absence_.empty() ? report_.text : "";
}

bool Liaison::knows_of_death(const Signature& call) const {
  if (has_referee_died_) return !is_pairwise(call.collective) || call.root == 0;
  return report_.code == ErrorCode::unavailable && report_.calls == std::vector{call};
}

void Liaison::give_up(const Error& error) {
  // Rank 0 may end before its loop has another turn.
  if (referee_ != nullptr) referee_->rule(error.code(), error.what());
  if (talk_) talk_->say({GroupMessage::Kind::verdict, error.code(), error.what()});
  talk_.reset();
}

void Liaison::leave() {
  if (referee_ != nullptr) referee_->retire(rank_.state());
  if (talk_) talk_->say({.kind = GroupMessage::Kind::leave, .state = rank_.state()});
  talk_.reset();
}

}  // namespace farspan::collective
