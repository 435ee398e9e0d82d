#pragma once

#include <list>
#include <set>

#include "collective/judge.hpp"
#include "collective/talk.hpp"

namespace farspan::collective {

/// Rank 0's part in forming a group, and in telling why it stalls. Every rank has a talk with it,
/// which is silent while calls finish promptly. All calls are made on the loop.
class Referee {
 public:
  /// `card` is rank 0's, which joins like any other.
  Referee(transport::Loop& loop, protocol::RankCard card);

  void admit(std::shared_ptr<Talk> talk, protocol::RankCard card);
  /// Breaks the group, unless that has happened.
  void rule(ErrorCode code, const std::string& text);
  /// Tells all that rank 0 leaves.
  void retire(const protocol::RankState& state);

  /// Whether all that it has said has been sent.
  [[nodiscard]] bool is_flushed() const;
  /// Whether the group could not be formed, and some that it may have are yet to hear why.
  [[nodiscard]] bool expects_more() const;

 private:
  struct Seat {
    std::shared_ptr<Talk> talk;
    protocol::RankCard card;
    std::optional<Clock::time_point> polled_at;
    /// The call that it wants a report on.
    std::optional<Signature> question;
    unsigned losses_at_poll = 0;
  };
  /// One that claims a seat in a group that has been formed.
  struct Claimant {
    std::shared_ptr<Talk> talk;
    protocol::RankCard card;
    bool is_in_round = false;
  };

  [[nodiscard]] std::string find_conflict(const protocol::RankCard& card) const;
  void form();
  void hear(unsigned rank, GroupMessage& message);
  void lose(unsigned rank, Witness::Presence how);
  void tell_all(const GroupMessage& message);
  void dismiss(std::shared_ptr<Talk> talk, const GroupMessage& message);

  void want_round(Duration pause);
  void start_round();
  void end_round();
  void hear_claimants();

  const protocol::RankCard own_;
  std::vector<Seat> seats_;
  std::vector<Witness> witnesses_;
  std::vector<Claimant> claimants_;
  /// Those that have been told to go, until they do.
  std::list<std::shared_ptr<Talk>> dismissed_;
  /// Ranks and their processes.
  std::set<std::pair<unsigned, std::string>> arrivals_;
  unsigned arrival_count_ = 0;
  unsigned losses_ = 0;
  unsigned largest_size_ = 0;
  bool is_formed_ = false;
  std::optional<GroupMessage> verdict_;

  bool is_in_round_ = false;
  bool wants_another_ = false;
  std::size_t owed_ = 0;
  Clock::time_point round_started_at_;
  /// Since when it has had a verdict that is not final.
  std::optional<Clock::time_point> suspects_since_;
  transport::Loop::Timer timer_;
};

}  // namespace farspan::collective
