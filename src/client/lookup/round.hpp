#pragma once

#include <deque>

#include "client/completion.hpp"
#include "client/lookup/lot.hpp"

namespace farspan::client {

class Lane;
class Region;

/// Has nodes add up the lots that have no obstacle. Once it is done, each of those has its sums or
/// an obstacle. The region and the lots must outlive it until then. One thread at a time.
class Round : public Completion, public std::enable_shared_from_this<Round> {
 public:
  /// Unless it `is_patient`, its owner keeps a deadline.
  Round(Region& region, std::span<Lot> lots, bool is_patient);

  void start();
  bool wait_until(Clock::time_point limit);
  /// Stops it and waits.
  void cancel();
  /// Once it is done, throws if a node that nothing can stand in for has been silent.
  void check() const;

 private:
  class Question final : public transport::Exchange {
   public:
    Question(Round& round, Lane& lane, Lot& lot) : round_(round), lane_(lane), lot_(lot) {}

    void ask();
    /// Takes it back if it is under way.
    void give_up(const std::string& obstacle);

   private:
    void prepare() override;
    void on_reply(transport::Reply& reply) override;
    void on_late() override;
    void on_failure(const Error& error) override { end(error.what()); }
    void on_silence(const Error& error) override;
    void end(const std::string& obstacle);

    Round& round_;
    Lane& lane_;
    Lot& lot_;
    bool is_under_way_ = false;
    std::vector<std::byte> request_;
    protocol::LookupSeal seal_;
  };

  /// A lane's questions, which are touched only there.
  struct Share {
    Lane* lane = nullptr;
    std::deque<Question> questions{};
  };

  void on_answer(Lane& lane);

  Region& region_;
  const bool is_patient_;
  const Clock::time_point started_ = Clock::now();
  std::deque<Share> shares_;  // The calling thread's lane first.
  std::atomic<std::size_t> unanswered_{0};
  std::optional<Error> error_;  // Guarded by `mutex_`.
};

}  // namespace farspan::client
