#pragma once

#include <list>

#include "base/settings.hpp"
#include "client/network.hpp"
#include "client/port.hpp"
#include "topology/numa.hpp"
#include "transport/dock.hpp"
#include "transport/loop.hpp"

namespace farspan::client {

/// One transfer thread and what belongs to it. Lanes share nothing, so that more of them move more.
/// Except for `index` and `loop`, all calls are made on the lane. Stop its loop
/// before destroying it.
class Lane {
 public:
  Lane(std::size_t index, const ClientSettings& settings, Network& network)
      : index_(index),
        settings_(settings),
        network_(network),
        loop_("farspan-lane", *settings.spin) {}

  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] transport::Loop& loop() { return loop_; }
  [[nodiscard]] const Network& network() const { return network_; }
  [[nodiscard]] Buffers& buffers() { return buffers_; }
  /// Null on a lane for faults, where its memory would be beyond a mapping's budget.
  [[nodiscard]] transport::Dock* dock() { return index_ < *settings_.threads ? &dock_ : nullptr; }
  /// Only if there is a fabric.
  [[nodiscard]] transport::rdma::Hub& hub() {
    if (!hub_) hub_ = network_.make_hub(loop_);
    return *hub_;
  }

  /// The first call for a CUDA device sets up its staging, moves the thread near it, and may throw.
  Port& port(device::Backend* backend) {
    for (Port& port : ports_) {
      if (port.backend() == backend) return port;
    }
    if (backend != nullptr && !*settings_.keep_affinity) {
      if (const auto node = backend->numa_node()) seat_.approach(*node, loop_.thread());
    }
    const std::size_t blocks = *settings_.staging / *settings_.threads / codec::kBlockBytes;
    return ports_.emplace_back(loop_, backend, blocks * codec::kBlockBytes, *settings_.spin);
  }

  /// Moves a step to the back of `steps`. Steps are reused for the sake of their buffers.
  Step& take_step(Step::List& steps) {
    if (spare_steps_.empty()) spare_steps_.emplace_front();
    steps.splice(steps.end(), spare_steps_, spare_steps_.begin());
    steps.back().self = std::prev(steps.end());
    return steps.back();
  }

  void give_back(Step::List& steps, Step& step) {
    spare_steps_.splice(spare_steps_.begin(), steps, step.self);
  }

  /// Keeps an operation or a shift until the callbacks that are running have returned.
  void retire(std::shared_ptr<void> operation) {
    retired_.push_back(std::move(operation));
    retired_.size() < kSpareSteps / 8 ? tidier_.schedule_lazily() : tidier_.schedule();
    if (!std::exchange(has_spares_, true)) thinner_.fire_by(Clock::now() + kSpareLifetime);
  }

 private:
  static constexpr std::size_t kSpareSteps = 512;
  static constexpr Duration kSpareLifetime = std::chrono::seconds(5);

  void tidy() {
    retired_.clear();
    while (spare_steps_.size() > kSpareSteps) spare_steps_.pop_back();
  }

  /// Otherwise a lane would come to hold the most that it has ever needed of every size.
  void drop_spares() {
    has_spares_ = false;
    spare_steps_.clear();
    buffers_.drop_spares();
  }

  const std::size_t index_;
  const ClientSettings& settings_;
  Network& network_;
  transport::Loop loop_;
  std::unique_ptr<transport::rdma::Hub> hub_;
  topology::Seat seat_;
  Buffers buffers_;
  transport::Dock dock_{loop_};
  std::list<Port> ports_;
  Step::List spare_steps_;
  std::vector<std::shared_ptr<void>> retired_;
  transport::Loop::Chore tidier_{loop_, [this] { tidy(); }};
  transport::Loop::Timer thinner_{loop_, [this] { drop_spares(); }};
  bool has_spares_ = false;
};

}  // namespace farspan::client
