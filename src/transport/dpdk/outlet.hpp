#pragma once

#include "transport/dpdk/station.hpp"

namespace farspan::transport::dpdk {

/// What epoll is to sockets, for the pipes of one loop. A port wakes nobody, so when the loop
/// sleeps it does so for a moment only: the longer it has been quiet, the longer.
class Outlet final : Loop::Poller, public std::enable_shared_from_this<Outlet> {
 public:
  // These two on the loop.
  Outlet(Station& station, Loop& loop);
  ~Outlet() { loop_.remove_poller(*this); }

  [[nodiscard]] Loop& loop() const { return loop_; }

  // With the station's mutex held.
  /// The pipe's watcher is told for as long as it has events.
  void list(Pipe& pipe);
  /// Frames have come for one of its pipes. Any thread.
  void note_frames();
  void forget(Pipe& pipe);

  /// On the loop: frames are likely to come soon.
  void be_active(Clock::time_point now);

 private:
  bool poll() override;
  [[nodiscard]] bool is_expecting() const override { return is_expecting_; }
  void prepare_to_sleep() override;
  void collect();
  void keep_waking();

  Station& station_;
  Loop& loop_;
  // Guarded by the station's mutex.
  std::vector<Pipe*> listed_;
  bool has_frames_ = false;
  // On the loop.
  std::vector<std::pair<Pipe*, std::uint32_t>> ready_;
  Clock::time_point active_at_ = Clock::now();
  bool is_expecting_ = true;
  // A turn of the loop is all that these are for.
  Loop::Chore next_turn_{loop_, [] {}};
  Loop::Timer later_{loop_, [this] { keep_waking(); }};
};

}  // namespace farspan::transport::dpdk
