#pragma once

#include <future>

#include "collective/cost.hpp"
#include "collective/engine.hpp"
#include "collective/nccl_calls.hpp"
#include "collective/venue.hpp"

namespace farspan::collective {

/// One rank of a group. Thread-safe.
class Group final : Liaison::Rank {
 public:
  /// Returns once all ranks have joined. `venue` is a pool's, or null for what the settings say.
  static std::shared_ptr<Group> join(GroupSettings settings, std::unique_ptr<Venue> venue);
  static std::string invite(GroupSettings settings);

  /// For `join`.
  Group(GroupSettings settings, std::unique_ptr<Venue> venue);
  ~Group();

  [[nodiscard]] bool is_inherited() const { return !birthplace_.is_here(); }
  [[nodiscard]] unsigned rank() const { return *settings_.rank; }
  [[nodiscard]] unsigned size() const { return *settings_.size; }
  [[nodiscard]] const CostModel& costs() const { return *costs_; }
  [[nodiscard]] std::vector<Path> paths();

  /// Null if it has succeeded already.
  std::shared_ptr<Call> start(const Request& request, const CallOptions& options);
  /// Whether it was done by `limit`.
  bool wait(Call& call, Clock::time_point limit, bool insists);
  void cancel(Call& call);
  void close();

 private:
  struct Joining {
    std::optional<Error> error{};
    bool is_final = true;
  };

  // In joining.cpp.
  void meet();
  /// These two return why not, if there is no group to join yet. `own` makes this rank the host.
  std::optional<Error> try_venue(Clock::time_point deadline);
  std::optional<Error> try_to_join(const Ticket& ticket, std::optional<Doorway> own,
                                   Clock::time_point deadline);
  void on_caller(std::shared_ptr<Talk> talk, GroupMessage& message);
  void on_roster(std::vector<protocol::RankCard> cards) override;
  void on_refusal(const Error& cause) override;
  void on_verdict(const Error& verdict) override;
  void on_gone(std::span<const std::uint32_t> ranks) override;
  [[nodiscard]] protocol::RankState state() const override;

  bool is_first_thread();
  [[nodiscard]] Order prepare(const Request& request, const CallOptions& options) const;
  void submit(const std::shared_ptr<Call>& call);
  /// Waits for it, and returns it with its number.
  Order run(Order order, Deadline deadline);
  std::shared_ptr<Call> start_on_gpu(Order order, const CallOptions& options);
  void start_nccl(Device device, Deadline deadline);
  [[nodiscard]] Clock::time_point limit_of(Deadline deadline) const;
  /// Breaks the group with the exception being handled, and throws what the group is broken by.
  [[noreturn]] void fail_everywhere();

  template <class Task>
  auto on_loop(Task task) {
    auto shared = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto outcome = shared->get_future();
    loop_.post([shared] { (*shared)(); });
    return outcome.get();
  }

  const GroupSettings settings_;
  const Ports ports_{settings_};
  protocol::RankCard card_;
  /// Those who share a token or secret outside a pool mix it into the group's key.
  std::string pepper_;
  std::mutex closing_;
  std::unique_ptr<Venue> venue_;  // Guarded by `closing_`.
  transport::Loop loop_{"farspan-group", *settings_.spin};
  const Birthplace birthplace_;

  /// Set before `join` returns.
  std::optional<Seating> seating_;
  std::optional<CostModel> costs_;

  /// How many calls wait in the loop's inbox, which a later one must not overtake.
  std::atomic<unsigned> posted_{0};
  /// The process's first thread, once it has been seen.
  std::atomic<pthread_t> first_thread_{};
  /// Whether any thread but the process's first has made a call.
  std::atomic<bool> has_other_callers_{false};
  std::mutex gpu_turn_;
  NcclCalls nccl_;

  // On the loop.
  std::optional<Door> door_;
  std::optional<Referee> referee_;
  std::optional<Liaison> liaison_;
  std::optional<Engine> engine_;
  /// Lines that ranks with an earlier roster have dialed.
  std::vector<std::pair<std::shared_ptr<Talk>, protocol::LineTerms>> early_;
  std::optional<std::promise<Joining>> joining_;
};

}  // namespace farspan::collective
