#pragma once

#include <deque>

#include "collective/call.hpp"
#include "collective/liaison.hpp"
#include "collective/runner.hpp"
#include "collective/switchboard.hpp"

namespace farspan::collective {

/// Runs a rank's calls, and sees to it that each of them ends. All calls are made on the loop.
class Engine final : transport::Loop::Poller {
 public:
  /// `on_break` is called once the group is broken, before any call fails.
  Engine(const Switchboard::Surroundings& surroundings, Liaison& liaison,
         std::function<void()> on_break);
  ~Engine();

  /// Tries to finish a small collective on the spot, and returns whether it has. If not, `start`
  /// must follow within the same turn.
  bool dash(Order& order);
  void start(std::shared_ptr<Call> call);
  /// Breaks the group here, or on every rank.
  void break_down(const Error& verdict);
  void give_up(const Error& error);
  /// Fails what is unfinished, and leaves.
  void close();

  void answer(std::shared_ptr<Talk> talk, const protocol::LineTerms& terms);
  void note_gone(std::span<const std::uint32_t> ranks);
  /// Once it is broken or closed.
  [[nodiscard]] Error ending() const { return *ending_; }
  [[nodiscard]] protocol::RankState state() const;
  [[nodiscard]] std::vector<Path> paths() const { return board_.paths(); }

 private:
  /// One sequence of calls, which run one at a time.
  struct Track final : Runner::Lines {
    Track(Engine& owner, unsigned own_lane);
    transport::Line* line_to(unsigned peer) override { return engine.board_.line(peer, lane); }

    Engine& engine;
    const unsigned lane;
    std::deque<std::shared_ptr<Call>> calls;
    Signature latest;
    Runner runner;
    bool is_running = false;
    /// By `dash`, of the call that comes next.
    std::size_t steps_taken = 0;
    /// That of the latest call, which is most likely the next one's too.
    std::pair<Shape, std::shared_ptr<const Program>> recent;

    bool has_moved = false;
    Clock::time_point moved_at;
    Clock::time_point expires_at;
    Clock::time_point orphaned_at;
    std::optional<Clock::time_point> troubled_at;
    bool has_warned = false;
  };

  bool poll() override;
  [[nodiscard]] bool is_expecting() const override { return !active_.empty() && !is_armed_; }
  void prepare_to_sleep() override;

  Track& track_for(const Call& call);
  const Program& load(Track& track, Order& order);
  bool advance_all();
  bool advance(Track& track);
  void wake();
  void tick();
  void watch_over(Track& track, Clock::time_point now);
  [[nodiscard]] std::string explain(const Track& track) const;
  void fail_calls(const Error& error);

  transport::Loop& loop_;
  const Seating& seating_;
  const unsigned rank_;
  const Duration timeout_;
  Liaison& liaison_;
  const std::function<void()> on_break_;
  Switchboard board_;
  /// Whether looking at its lines takes no system call.
  bool is_all_shm_ = true;

  Track collectives_{*this, 0};
  Track on_gpu_{*this, 0};
  /// By the other rank, and whether this one sends.
  std::map<std::pair<unsigned, bool>, Track> pairs_;
  std::vector<Track*> active_;
  std::map<Shape, std::shared_ptr<const Program>> programs_;
  std::size_t cached_steps_ = 0;
  /// What later calls fail with.
  std::optional<Error> ending_;

  bool is_armed_ = false;
  bool is_ticking_ = false;
  /// Whether any call has since the last tick, and when one last had.
  bool has_finished_ = false;
  Clock::time_point finished_at_;
  Clock::time_point ticked_at_;
  Clock::time_point asked_at_;
  transport::Loop::Timer ticker_{loop_, [this] { tick(); }};
  transport::Loop::Timer gpu_alarm_{loop_, [this] { wake(); }};
  transport::Loop::Chore waker_{loop_, [this] { poll(); }};
};

}  // namespace farspan::collective
