#pragma once

#include <array>

#include "transport/loop.hpp"

namespace farspan::transport::rdma {

/// Spreads bytes over time, for any number of threads.
class RateCap {
 public:
  /// 0 is no limit.
  explicit RateCap(std::uint64_t bytes_per_second) : rate_(bytes_per_second) {}

  /// Takes the bytes, or else says when to ask again.
  [[nodiscard]] std::optional<Clock::time_point> take(std::size_t bytes);

 private:
  const std::uint64_t rate_;
  std::atomic<Clock::time_point> paid_until_{};
};

/// Decides which of a loop's requests starts next. It bounds the bytes on their way here, since
/// many nodes that answer at once would overflow the last switch port. Nodes take turns, and reads
/// that somebody waits for overtake prefetch. All calls are made on the loop.
class Gate {
 public:
  enum class Kind { demand, prefetch, write };

  /// A source of requests. None of its functions may call back the gate's users.
  class Source {
   public:
    /// The size of its next request of this kind, or 0 if none can start now.
    virtual std::size_t peek(Kind kind) = 0;
    /// Follows `peek`. For a read it calls `count`.
    virtual void start(Kind kind) = 0;
    /// Ends a round of starts. Returns whether it has more waiting.
    virtual bool post() = 0;

   protected:
    ~Source() = default;
  };

  Gate(Loop& loop, std::size_t window_bytes, RateCap& cap)
      : loop_(loop), window_(window_bytes), cap_(cap) {}

  /// The source has a new request of this size, or with 0, may be able to start an old one.
  void wake(Source& source, std::size_t bytes = 0);
  void forget(Source& source) { std::erase(sources_, &source); }
  /// Bytes that are on their way here, or no longer.
  void count(std::ptrdiff_t change);

 private:
  struct Candidate {
    std::size_t source = 0;
    std::size_t bytes = 0;
  };

  void run();
  bool start_read();
  Candidate find(Kind kind);
  bool start(Kind kind, Candidate candidate);

  Loop& loop_;
  const std::size_t window_;
  RateCap& cap_;
  std::vector<Source*> sources_;
  std::array<std::size_t, 3> turns_{};  // By kind.
  std::size_t in_flight_ = 0;
  std::size_t batched_ = 0;
  /// The demand that has gone ahead of the prefetch that is waiting.
  std::size_t overtaken_ = 0;
  bool prefers_writes_ = false;
  Loop::Chore runner_{loop_, [this] { run(); }};
  Loop::Timer pacer_{loop_, [this] { run(); }};
};

}  // namespace farspan::transport::rdma
