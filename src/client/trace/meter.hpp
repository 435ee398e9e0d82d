#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "client/trace/tracer.hpp"
#include "farspan/stats.hpp"

namespace farspan::client::trace {

/// One connection's statistics, and its trace if it has one. Threads count in shares of their own,
/// with no lock. Thread-safe.
class Meter {
 public:
  enum class Kind { read, write, get, put, query };
  enum class Outcome { succeeded, failed, cancelled };

  /// With an empty path there is no trace.
  explicit Meter(const std::string& trace_path);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  /// Null unless it is tracing.
  [[nodiscard]] Tracer* tracer() const { return tracer_.get(); }

  void count(Kind kind, Outcome outcome, std::uint64_t bytes, Duration took);
  void count_keys(std::uint64_t hits, std::uint64_t misses);
  void count_wait(Duration waited);
  /// All but the bytes that peers count.
  [[nodiscard]] ClientStats read() const;

 private:
  struct Share;

  [[nodiscard]] Share& own_share();
  [[nodiscard]] OperationStats read(Kind kind) const;

  const Clock::time_point started_ = Clock::now();
  const std::unique_ptr<Tracer> tracer_;
  /// Each is made when it is first used.
  std::array<std::atomic<Share*>, 64> shares_{};
};

/// For as long as it exists, its thread is waiting. A wait within another is not counted.
class Wait {
 public:
  struct Reason {
    /// In a trace, the pager's name follows.
    const char* text = "";
    /// Rather than for something to be stored.
    bool is_for_data = true;
    Pager* pager = nullptr;
  };

  /// With no meter it counts nothing, and only hides the waits within it.
  Wait(Meter* meter, Reason reason, Clock::time_point since = Clock::now());
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait();

 private:
  template <class Visit>
  void for_each_gauge(Tracer& tracer, Visit visit) const;

  Meter* const meter_;
  const Reason reason_;
  const Clock::time_point since_;
};

}  // namespace farspan::client::trace
