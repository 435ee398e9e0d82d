#pragma once

#include <array>
#include <optional>

#include "transport/channel.hpp"

namespace farspan::transport {

/// The socket beside a line whose bytes take another way. It wakes the other end, and tells when
/// that has gone. All calls are made on the loop.
class Lifeline final : Loop::Watcher {
 public:
  Lifeline(Loop& loop, Channel socket, std::function<void()> on_wake)
      : loop_(loop), socket_(std::move(socket)), on_wake_(std::move(on_wake)) {
    socket_.watch(loop_, EPOLLIN, *this);
  }
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  ~Lifeline() { socket_.close(loop_); }

  [[nodiscard]] bool is_cut() const { return is_cut_; }

  /// A socket that is full wakes its reader anyway.
  void ring() {
    char nothing = 0;
    iovec part{&nothing, 1};
    send_some(socket_.fd(), {&part, 1});
  }

 private:
  void on_ready(std::uint32_t /*events*/) override {
    std::array<char, 64> rings{};
    iovec room{rings.data(), rings.size()};
    if (receive_some(socket_.fd(), {&room, 1}) < 0) {
      is_cut_ = true;
      loop_.unwatch(socket_.fd());
    }
    on_wake_();
  }

  Loop& loop_;
  Channel socket_;
  const std::function<void()> on_wake_;
  bool is_cut_ = false;
};

}  // namespace farspan::transport
