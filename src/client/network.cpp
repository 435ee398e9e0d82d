#include "client/network.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "transport/dpdk/library.hpp"
#include "transport/dpdk/station.hpp"

namespace farspan::client {

using transport::rdma::Bounce;
using transport::rdma::Fabric;
using transport::rdma::Hub;

Network::Network(const ClientSettings& settings)
    : settings_(settings), cap_(*settings.rdma_rate), seed_(random_id()) {
  if (settings.transport == Transport::rdma && fabric() == nullptr) {
    fail(ErrorCode::unsupported, "RDMA cannot be used: {}; or use the transport tcp or auto",
         obstacle_);
  }
  if (settings.transport == Transport::dpdk)
    station_ = &transport::dpdk::open_station(transport::dpdk::Setup::of(settings));
}

bool Network::places_on(const device::Backend* backend) const {
  return station_ != nullptr && !*settings_.tls_data && station_->places_on(backend);
}

Fabric* Network::fabric() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_tried_, true)) open();
  return fabric_.get();
}

/// Each thread stages its share of what is in flight, some writes, and messages.
std::uint64_t Network::staging_bytes() const {
  return *settings_.in_flight + 2 * Bounce::kChunkBytes * *settings_.threads;
}

void Network::open() {
  const Transport wanted = *settings_.transport;
  if (wanted != Transport::automatic && wanted != Transport::rdma) {
    obstacle_ = fmt::format("the transport is {}", to_string(wanted));
    return;
  }
  if (*settings_.tls_data) {
    obstacle_ = "tls-data rules out RDMA";
    return;
  }
  try {
    auto fabric = std::make_unique<Fabric>(*settings_.rdma_devices);
    fabric->check_limits(staging_bytes(), Bounce::kChunkBytes);
    fabric_ = std::move(fabric);
  } catch (const Error& error) {
    obstacle_ = error.what();
    // A machine that has no such hardware is not at fault.
    if (wanted == Transport::automatic && *settings_.rdma_devices != "off" &&
        (*settings_.rdma_devices != "auto" || transport::rdma::kernel_has_devices())) {
      log::warning("using tcp, not RDMA: {}", obstacle_);
    }
  }
}

std::unique_ptr<Hub> Network::make_hub(transport::Loop& loop) {
  return std::make_unique<Hub>(
      loop, *fabric_, cap_,
      Hub::Options{*settings_.in_flight / *settings_.threads,
                   static_cast<std::uint8_t>(*settings_.rdma_traffic_class),
                   static_cast<std::uint8_t>(*settings_.rdma_service_level), seed_});
}

void Network::stop() {
  if (fabric_) fabric_->await_background();
}

}  // namespace farspan::client
