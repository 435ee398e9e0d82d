#include "client/gateway.hpp"

#include "base/fail.hpp"
#include "device/backend.hpp"
#include "farspan/topology.hpp"

namespace farspan::client {
namespace {

std::string_view explain(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::none: break;
    case Obstacle::no_rails: return "the node is not reached by RDMA, and its slabs are not pinned";
    case Obstacle::no_gpudev:
      return "over DPDK only reads for the GPU in dpdk-gpu go straight there, and not under TLS";
    case Obstacle::unregistered: return "the buffer is not registered";
    case Obstacle::refused: return "the buffer's registration chose staging";
    case Obstacle::partial: return "they are parts of blocks, or not aligned to 16 bytes";
    case Obstacle::parity: return "parity is computed on the host";
    case Obstacle::encrypted: return "the region is encrypted, which is done on the host";
    case Obstacle::fed: return "a feed's kernel may leave no room for one that verifies them";
    case Obstacle::degraded:
      return "a piece or a rail was missing or slow, or a checksum did not match";
  }
  return {};
}

}  // namespace

void Gateway::note_method(Method method, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (method_ == method && reason_ == reason) return;
  method_ = method;
  reason_ = reason;
  log::info("using {} for {}: {}", to_string(method), device_.name(), reason);
}

void Gateway::count(Obstacle obstacle, std::size_t bytes) {
  auto& total = bytes_.at(static_cast<std::size_t>(obstacle));
  if (total.fetch_add(bytes, std::memory_order_relaxed) == 0 && obstacle != Obstacle::none) {
    log::info("bytes for {} go through staging: {}", device_.name(), explain(obstacle));
  }
}

Route Gateway::route() const {
  const std::lock_guard lock(mutex_);
  Route route{.device = device_, .method = method_, .reason = reason_, .bytes_direct = bytes_[0]};
  if (choice_) {
    route.nics = choice_->nics;
    route.expected_gb_per_s =
        method_ == Method::staging ? choice_->staged_gb_per_s : choice_->direct_gb_per_s;
  }
  for (std::size_t i = 1; i < bytes_.size(); ++i) {
    const std::uint64_t bytes = bytes_.at(i);
    route.bytes_staged += bytes;
    if (bytes != 0)
      route.detours.push_back({std::string(explain(static_cast<Obstacle>(i))), bytes});
  }
  return route;
}

Gateways::Gateways(const ClientSettings& settings, Network& network) : network_(network) {
  if (!settings.topology) return;
  machine_ = with_context([] { return "the setting topology"; },
                          [&] { return read_machine({read_input(*settings.topology)}); });
}

Gateway& Gateways::of(Device device) {
  const std::lock_guard lock(mutex_);
  return gateways_.try_emplace(device.ordinal(), device).first->second;
}

const Machine& Gateways::machine() {
  const std::lock_guard surveying(survey_mutex_);
  if (!machine_) machine_ = discover_machine();
  return *machine_;
}

const topology::RailChoice& Gateways::survey(Gateway& gateway) {
  const Machine& graph = machine();
  const std::lock_guard surveying(survey_mutex_);
  if (gateway.choice_) return *gateway.choice_;
  transport::rdma::Fabric& fabric = *network_.fabric();
  const std::vector<protocol::RdmaNic> ports = fabric.describe();
  std::vector<topology::RailNic> nics;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = fabric.nics()[i].adapter->name;
    if (nics.empty() || nics.back().name != name) nics.push_back({name});
    nics.back().gbit_per_s += ports[i].mbit_per_s / 1000.0;
  }
  topology::RailChoice choice = topology::choose_rails(
      graph, device::backend(gateway.device_).bus_id(), gateway.device_.ordinal(), nics);
  transport::rdma::NicSet near = 0;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = fabric.nics()[i].adapter->name;
    if (std::count(choice.nics.begin(), choice.nics.end(), name) != 0) near |= 1U << i;
  }
  gateway.near_nics_ = near;
  const std::lock_guard lock(gateway.mutex_);
  return gateway.choice_.emplace(std::move(choice));
}

std::vector<Route> Gateways::routes() const {
  std::vector<Route> routes;
  const std::lock_guard lock(mutex_);
  routes.reserve(gateways_.size());
  for (const auto& [ordinal, gateway] : gateways_) routes.push_back(gateway.route());
  return routes;
}

}  // namespace farspan::client
