#pragma once

#include <mutex>

#include "base/settings.hpp"
#include "transport/link.hpp"
#include "transport/rdma/hub.hpp"

namespace farspan::device {
class Backend;
}

namespace farspan::client {

/// A client's DPDK port or its RDMA devices. Those are opened when they are first needed.
/// Thread-safe.
class Network {
 public:
  /// Throws `unsupported`, with the cause and the fix, if a transport is asked for in vain.
  explicit Network(const ClientSettings& settings);

  /// Null unless the transport is dpdk.
  [[nodiscard]] transport::dpdk::Station* station() const { return station_; }
  /// Whether that takes cargo for this device.
  [[nodiscard]] bool places_on(const device::Backend* backend) const;

  /// Null if there is no RDMA, and then `obstacle` says why.
  [[nodiscard]] transport::rdma::Fabric* fabric();
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }

  /// What the lanes may have to register for buffers that are not.
  [[nodiscard]] std::uint64_t staging_bytes() const;

  /// Only if there is a fabric.
  [[nodiscard]] std::unique_ptr<transport::rdma::Hub> make_hub(transport::Loop& loop);
  /// Once the loops have stopped.
  void stop();

 private:
  void open();

  const ClientSettings& settings_;
  transport::dpdk::Station* station_ = nullptr;
  transport::rdma::RateCap cap_;
  const std::uint64_t seed_;
  std::mutex mutex_;  // Guards the rest, until it has been tried.
  bool has_tried_ = false;
  std::unique_ptr<transport::rdma::Fabric> fabric_;
  std::string obstacle_;
};

}  // namespace farspan::client
