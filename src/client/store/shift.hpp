#pragma once

#include <deque>

#include "client/lane.hpp"
#include "client/store/batch.hpp"
#include "client/store/visit.hpp"

namespace farspan::client {

class Shift;

/// One request of a shift, and all that follows from its reply.
class Call : public transport::Exchange {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  virtual void start() = 0;
  /// Ends it with that error: at once, unless a device is copying for it.
  virtual void abort(const Error& error) = 0;

  /// Ends it if its node has fallen silent, and is not needed.
  void give_up_if_late();

  std::list<std::unique_ptr<Call>>::iterator self;
  /// What it takes of its node's window.
  std::size_t weight = 0;

 protected:
  Call(Shift& shift, Keeper& keeper, bool has_alternative);

  void submit();
  /// Destroys it.
  void end();

  [[nodiscard]] virtual bool is_dispensable() const = 0;
  void on_late() override;
  void on_silence(const Error& error) override { abort(error); }

  Shift& shift_;
  Keeper& keeper_;
  transport::Link& link_;
  bool is_late_ = false;
};

/// One lane's share of a batch. It carries out visits, in their order for each node, and so that a
/// node that is silent holds up no other. All calls are made on that lane.
class Shift {
 public:
  /// It keeps itself until it has ended.
  static void begin(std::shared_ptr<Batch> batch, std::size_t index, Lane& lane);
  Shift(std::shared_ptr<Batch> batch, std::size_t index, Lane& lane);

  [[nodiscard]] Batch& batch() const { return *batch_; }
  [[nodiscard]] Lane& lane() const { return lane_; }
  [[nodiscard]] Port& port() const { return *port_; }
  [[nodiscard]] bool is_on_host() const { return batch_->terms().backend == nullptr; }

  /// `then` is called later, from no link's callback.
  void visit(const Task& task, Keeper& keeper, Fallback fallback,
             std::function<void(Verdict&)> then);
  /// Fails all visits, present and future.
  void stop(const Error& error);

  // For calls.
  /// One of the visit's parts has ended.
  void end_part(Visit& visit);
  /// The visit needs no more parts. It keeps its first error.
  void decide(Visit& visit, const Error* error);
  void end_call(Call& call, Keeper& keeper);
  void note_late_call() { has_late_calls_ = true; }

 private:
  struct Line {
    std::deque<Visit*> visits;
    std::size_t weight = 0;
  };

  void start();
  /// The buffers may be touched from now on.
  void count_from_now();
  void pump();
  [[nodiscard]] bool may_touch_buffers();
  /// Returns false if it has to wait for staging.
  [[nodiscard]] bool issue(Keeper& keeper, Line& line);
  void add(Line& line, std::unique_ptr<Call> call);
  void end_if_idle(Visit& visit);
  [[nodiscard]] bool try_again_later(Visit& visit);
  void end();

  const std::shared_ptr<Batch> batch_;
  const std::size_t index_;
  Lane& lane_;
  Port* port_ = nullptr;
  trace::Meter& meter_;
  /// Of the whole batch. Only the first shift knows it.
  trace::Meter::Kind kind_ = trace::Meter::Kind::query;
  std::optional<Clock::time_point> traced_since_;
  std::shared_ptr<Shift> keep_alive_;
  std::optional<transport::Loop::Demand> demand_;
  std::optional<Error> halt_;
  bool is_queue_done_ = false;
  bool has_late_calls_ = false;
  /// When a put last succeeded. Those that wait for room have patience for as long as others do.
  Clock::time_point stored_at_{};

  std::list<Visit> visits_;
  std::list<Visit> ended_;
  /// Puts that a node was too busy for, by when to try them again.
  std::multimap<Clock::time_point, Visit*> paused_;
  std::map<Keeper*, Line> lines_;
  std::list<std::unique_ptr<Call>> calls_;
  transport::Loop::Chore pumper_;
  transport::Loop::Timer poller_;
  transport::Loop::Timer deadline_;
};

}  // namespace farspan::client
