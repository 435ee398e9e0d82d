#pragma once

#include "client/errand.hpp"
#include "client/gateway.hpp"

namespace farspan::client {

class Lane;

/// Reads a segment straight into a GPU's memory, by a NIC, as cargo or from a pinned window, and
/// verifies it by sums that the GPU computes. It knows only the case in which all is well. At any
/// trouble it has the step start over through staging, where a Fetch can do more.
class DirectFetch final : public Errand {
 public:
  explicit DirectFetch(Step& step) : Errand(step) {}

  /// What stands in the way now. `has_keys` if NICs can reach the memory.
  [[nodiscard]] static Obstacle obstacle(const Segment& segment, Redundancy redundancy,
                                         bool has_keys, Lane& lane);

  /// It may end at once.
  void start();
  /// Once the blocks have landed: starts the copies from windows, and the sums of all blocks.
  void start_sums(device::Summer& summer, std::uint32_t* sums) const;
  /// Whether all blocks match their trailers.
  [[nodiscard]] bool verify(const std::uint32_t* sums) const;
  /// Once this returns, no NIC's write to the buffer is on its way.
  void stop();

 private:
  void give_up();

  void prepare(Leg& leg) override { prepare_landing(leg); }
  void on_news(Leg& leg) override;
  void reconsider() override {}

  /// For each piece that is read, its leg and the window to copy from, if any.
  std::vector<std::pair<Leg*, const transport::Window*>> sources_;
  std::size_t pending_ = 0;
};

}  // namespace farspan::client
