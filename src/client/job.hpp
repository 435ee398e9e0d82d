#pragma once

#include <memory>
#include <optional>

#include "client/step.hpp"
#include "transport/loop.hpp"

namespace farspan::client {

class Lane;
class Operation;
class Port;

/// One lane's share of an operation. It waits until the operation may touch its buffers, then turns
/// segments into steps. All calls but the constructor are made on that lane.
class Job {
 public:
  enum class Pause { out_of_turn, needs_staging, needs_nothing };

  Job(Operation& operation, Lane& lane) : operation_(operation), lane_(lane) {}

  [[nodiscard]] Operation& operation() const { return operation_; }
  [[nodiscard]] Lane& lane() const { return lane_; }
  [[nodiscard]] Port& port() const { return *port_; }

  void begin();
  /// Goes on if what it was waiting for has happened.
  void proceed();
  /// Starts steps, taking the bytes that the processor copies meanwhile off `allowance`. Unless it
  /// returns needs_nothing, it wants to be called again.
  Pause issue(std::ptrdiff_t& allowance);
  /// Takes back what can be taken back, and ends once the rest has finished.
  void stop();

  /// Just before the segment's step ends.
  void repeat_with_staging(const Segment& segment);
  void on_step_ended(Step& step);
  void fail(const Error& error);

 private:
  enum class State { unborn, awaits_turn, awaits_queue, running, ended };

  void check_patience();
  void await_queue();
  void run();
  [[nodiscard]] bool find_next();
  [[nodiscard]] bool find_room(Step::Room& room);
  [[nodiscard]] Registry::Entry find_enrolled(const Segment& segment);
  [[nodiscard]] Obstacle obstacle(const Segment& segment, const Enrolled* enrolled) const;
  void end_if_idle();

  Operation& operation_;
  Lane& lane_;
  Port* port_ = nullptr;
  std::shared_ptr<Operation> keep_alive_;
  State state_ = State::unborn;
  std::optional<transport::Loop::Timer> deadline_;
  std::optional<transport::Loop::Demand> demand_;
  std::optional<Segment> next_;
  bool is_next_a_repeat_ = false;
  std::vector<Segment> repeats_;
  /// That of the last segment, which spares most of them the search.
  Registry::Entry enrolled_;
  Step::List steps_;
  std::size_t bytes_under_way_ = 0;
  bool has_more_ = true;
  bool is_queued_ = false;
  bool is_busy_ = false;  // In a loop over steps, which must not see the job end.
};

}  // namespace farspan::client
