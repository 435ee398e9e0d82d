#pragma once

#include "collective/referee.hpp"

namespace farspan::collective {

/// A rank's end of its talk with the referee. All calls are made on the loop.
class Liaison {
 public:
  class Rank {
   public:
    virtual void on_roster(std::vector<protocol::RankCard> cards) = 0;
    /// There is no group to join there, for now.
    virtual void on_refusal(const Error& cause) = 0;
    virtual void on_verdict(const Error& verdict) = 0;
    /// These ranks have gone, perhaps after all their calls.
    virtual void on_gone(std::span<const std::uint32_t> ranks) = 0;
    [[nodiscard]] virtual protocol::RankState state() const = 0;

   protected:
    ~Rank() = default;
  };

  /// Asks to join. `referee` is null except in rank 0.
  Liaison(std::shared_ptr<Talk> talk, const protocol::RankCard& card, Rank& rank, Referee* referee);

  /// Has the referee look into a call, or into the forming of the group. `trouble` makes it hurry.
  void ask(const std::optional<Signature>& call, ErrorCode trouble = {});
  /// The latest answer to that, or else why there is none. Empty if it is too early to say.
  [[nodiscard]] std::string report(const std::optional<Signature>& call) const;
  /// Whether a rank that takes part in the call is known to have died.
  [[nodiscard]] bool knows_of_death(const Signature& call) const;
  /// How rank 0 has gone, if it has.
  [[nodiscard]] const std::string& absence() const { return absence_; }
  /// Once it has gone: the number of a collective after which it has made none.
  [[nodiscard]] std::uint64_t last_collective() const { return last_collective_; }

  /// Each of these ends the talk. The first breaks the group on every rank.
  void give_up(const Error& error);
  void leave();

 private:
  void hear(GroupMessage& message);
  void lose_referee(Witness::Presence how, const protocol::RankState& last);

  std::shared_ptr<Talk> talk_;
  Rank& rank_;
  Referee* const referee_;
  /// Set once the group has been formed.
  std::optional<std::string> referee_process_;
  std::string absence_;
  std::uint64_t last_collective_ = 0;
  bool has_referee_died_ = false;
  /// Since when a question has been open, with no word from the referee.
  std::optional<Clock::time_point> asked_at_;
  GroupMessage report_;
};

}  // namespace farspan::collective
