#include "client/pool.hpp"

#include "base/fail.hpp"
#include "client/access.hpp"
#include "transport/dpdk/station.hpp"

namespace farspan::client {
namespace {

constexpr std::string_view kNotLocal =
    "it is on another machine or in another network namespace, or it has stopped";

}  // namespace

Pool::Pool(ClientSettings settings, std::vector<transport::Endpoint> nodes,
           std::shared_ptr<void> embedded)
    : embedded_(std::move(embedded)),
      settings_(std::move(settings)),
      access_(access_for(settings_)),
      session_(std::move(nodes), *settings_.timeout, {access_.credential, true}) {
  if (settings_.transport == Transport::shm && !transport::is_local(session_.contact().id)) {
    fail(ErrorCode::unsupported,
         "node {} offers no shared memory: {}; use the transport tcp or auto",
         session_.contact().address, kNotLocal);
  }
  if (const auto* station = network_.station(); station && !station->setup().gpu.is_host()) {
    if (network_.places_on(&device::backend(station->setup().gpu)))
      gateways_.of(station->setup().gpu).note_method(Method::gpudev, station->describe_placing());
  }
  lanes_.resize(2 * lane_count());
  for (std::size_t i = 0; i < lane_count(); ++i)
    lanes_[i] = std::make_unique<Lane>(i, settings_, network_);
}

void Pool::start_fault_lanes() {
  const std::lock_guard lock(mutex_);
  for (std::size_t i = lane_count(); i < lanes_.size(); ++i) {
    if (!lanes_[i]) lanes_[i] = std::make_unique<Lane>(i, settings_, network_);
  }
}

Pool::~Pool() {
  session_.interrupt();
  reviser_.stop();
  for (const auto& lane : lanes_) {
    if (lane) lane->loop().stop();
  }
  network_.stop();
}

Lane& Pool::home_lane() {
  static std::atomic<unsigned> threads{0};
  thread_local const unsigned thread = threads++;
  return lane(thread % *settings_.threads);
}

Peer& Pool::peer(const protocol::NodeRef& node, bool is_dispensable) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = peers_.find(node.id); known != peers_.end()) return *known->second;
  }
  auto met = meet(node);
  if (met->transport() != Transport::shm && !met->problem().empty()) {
    if (!is_dispensable) fail(ErrorCode::unavailable, "{}", met->problem());
    const std::lock_guard lock(mutex_);
    return *unresolved_.try_emplace(node.id, std::move(met)).first->second;
  }
  if (!embedded_) session_.learn(node);
  const Path path = met->path();
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = peers_.try_emplace(node.id, std::move(met));
  // Rails tell for themselves whether they work.
  if (is_new && path.transport != Transport::rdma)
    log::info("using {} for node {}: {}", to_string(path.transport), path.node, path.reason);
  return *entry->second;
}

std::unique_ptr<Peer> Pool::meet(const protocol::NodeRef& node) {
  using transport::Endpoint;
  const auto make = [&](Endpoint endpoint, Transport transport, std::string reason) {
    return std::make_unique<Peer>(
        std::move(endpoint), transport, std::move(reason), settings_, access_,
        transport == Transport::rdma ? network_.fabric() : nullptr, meter_.tracer());
  };
  const Transport wanted = *settings_.transport;
  const std::string chosen = "it was asked for";
  if ((wanted == Transport::automatic || wanted == Transport::shm) &&
      transport::is_local(node.id)) {
    return make(Endpoint::local(node.address, node.id), Transport::shm,
                wanted == Transport::shm ? chosen : "the node is on this machine");
  }
  const std::string why_not = fmt::format("the node offers no shared memory: {}", kNotLocal);
  // The region's other nodes stay usable; each request to this one fails with the reason.
  if (wanted == Transport::shm) return make({node.address, node.id, {}, why_not}, wanted, chosen);
  Endpoint endpoint = Endpoint::tcp(node.address, node.id, *settings_.timeout);
  if (wanted != Transport::automatic) return make(std::move(endpoint), wanted, chosen);
  if (network_.fabric() != nullptr) {
    return make(std::move(endpoint), Transport::rdma, "both machines have RDMA");
  }
  return make(std::move(endpoint), Transport::tcp,
              "the node offers no shared memory from where it is, and " + network_.obstacle());
}

std::vector<Path> Pool::paths() const {
  std::vector<Path> paths;
  const std::lock_guard lock(mutex_);
  paths.reserve(peers_.size());
  for (const auto& [id, peer] : peers_) paths.push_back(peer->path());
  std::sort(paths.begin(), paths.end(),
            [](const Path& a, const Path& b) { return a.node < b.node; });
  return paths;
}

ClientStats Pool::stats() const {
  ClientStats stats = meter_.read();
  if (network_.station() != nullptr) stats.packets = network_.station()->counts();
  const std::lock_guard lock(mutex_);
  for (const auto& [id, peer] : peers_) {
    stats.bytes_read += peer->bytes_read.total();
    stats.bytes_written += peer->bytes_written.total();
  }
  return stats;
}

}  // namespace farspan::client
