#pragma once

#include <map>

#include "client/network.hpp"
#include "farspan/status.hpp"
#include "topology/rails.hpp"

namespace farspan::client {

/// Why a segment goes through staging.
enum class Obstacle {
  none,
  no_rails,
  no_gpudev,
  unregistered,
  refused,
  partial,
  parity,
  encrypted,
  fed,
  degraded
};

/// How a client reaches one GPU: the NICs that are near it, and which way its bytes have gone.
/// Thread-safe.
class Gateway {
 public:
  explicit Gateway(Device device) : device_(device) {}

  /// All of them until it has been surveyed.
  [[nodiscard]] transport::rdma::NicSet near_nics() const { return near_nics_; }

  /// Logs a change.
  void note_method(Method method, const std::string& reason);
  /// Logs the first bytes that meet each obstacle.
  void count(Obstacle obstacle, std::size_t bytes);
  [[nodiscard]] Route route() const;

 private:
  friend class Gateways;

  const Device device_;
  std::atomic<transport::rdma::NicSet> near_nics_{transport::rdma::kAllNics};
  std::array<std::atomic<std::uint64_t>, static_cast<std::size_t>(Obstacle::degraded) + 1> bytes_{};

  mutable std::mutex mutex_;  // Guards the rest.
  std::optional<topology::RailChoice> choice_;
  Method method_ = Method::staging;
  std::string reason_ = "no buffer has been registered";
};

/// Thread-safe.
class Gateways {
 public:
  /// Throws invalid_argument if the settings name a topology that cannot be read.
  Gateways(const ClientSettings& settings, Network& network);

  /// It lasts as long as this does.
  [[nodiscard]] Gateway& of(Device device);
  /// Looks the GPU up in the machine graph, once. That takes a while, so not on a lane. Only if
  /// there is a fabric.
  const topology::RailChoice& survey(Gateway& gateway);
  /// The one that the settings name, or else this one, which takes a while the first time.
  [[nodiscard]] const Machine& machine();
  [[nodiscard]] std::vector<Route> routes() const;

 private:
  Network& network_;
  std::mutex survey_mutex_;
  std::optional<Machine> machine_;  // Guarded by `survey_mutex_`.
  mutable std::mutex mutex_;
  std::map<int, Gateway> gateways_;  // By ordinal; guarded by `mutex_`.
};

}  // namespace farspan::client
