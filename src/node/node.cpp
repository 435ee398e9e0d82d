#include "node/node.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "control/identity.hpp"
#include "node/dispatcher.hpp"
#include "node/home.hpp"
#include "node/joining.hpp"
#include "topology/interfaces.hpp"
#include "transport/dpdk/library.hpp"
#include "transport/patience.hpp"
#include "transport/socket.hpp"

namespace farspan::node {
namespace {

using control::Fleet;
using protocol::NodeRef;
using transport::HostPort;
using transport::SocketAddress;

Descriptor listen_on_tcp(const NodeSettings& settings) {
  const HostPort wanted = HostPort::parse(*settings.listen);
  const SocketAddress address = transport::resolve(wanted, Fleet::kSilence).front();
  if (!address.is_loopback() && !settings.secret_file && !*settings.insecure) {
    fail(ErrorCode::invalid_argument,
         "refusing to listen on {}, which is not loopback: with no secret, whoever reaches a node "
         "can read and change everything in its pool; give --secret-file, or if the network is "
         "trusted, add --insecure",
         wanted.text());
  }
  return transport::listen_on(address);
}

bool is_on_own_loopback(const NodeRef& node) {
  const auto addresses = transport::Endpoint::tcp(node.address, node.id, Fleet::kSilence).addresses;
  return !addresses.empty() && addresses.front().is_loopback();
}

std::string advertised_address(const NodeSettings& settings, const SocketAddress& bound,
                               const std::optional<NodeRef>& catalog_host) {
  HostPort address = bound.numeric();
  if (settings.advertise) return HostPort::parse(*settings.advertise, address.port).text();
  if (!bound.is_wildcard()) return address.text();
  std::optional<SocketAddress> peer;
  if (catalog_host) {
    peer = transport::resolve(HostPort::parse(catalog_host->address), Fleet::kSilence).front();
  }
  address.host = transport::own_host(peer ? &*peer : nullptr);
  return address.text();
}

}  // namespace

Node::Node(const NodeSettings& settings, Reach reach)
    : self_{random_id(), "embedded"},
      secret_(settings.secret_file ? std::optional(protocol::Secret::read(*settings.secret_file))
                                   : std::nullopt),
      drain_timeout_(*settings.drain_timeout),
      rdma_(settings),
      slabs_(*settings.memory),
      fleet_(self_.id, false, secret()),
      bulk_(self_.id, true, secret()) {
  check_lendable(settings);
  if (settings.spill) disk_.emplace(settings);
  transport::dpdk::Station* station =
      settings.dpdk_port ? &open_station(transport::dpdk::Setup::of(settings)) : nullptr;
  std::vector<Descriptor> listeners;
  std::optional<SocketAddress> bound;
  if (reach == Reach::pool) {
    bound = transport::bound_address(listeners.emplace_back(listen_on_tcp(settings)).get());
  }
  Descriptor site_listener = settings.metrics ? listen_for_site(*settings.metrics) : Descriptor();
  const bool joins = settings.join || settings.etcd;
  const auto context = [&] { return joins ? "cannot join the pool" : "cannot start the pool"; };
  const auto host =
      with_context(context, [&] { return find_pool(settings, bound && bound->is_loopback()); });
  if (bound) self_.address = advertised_address(settings, *bound, host);
  if (settings.etcd) with_context(context, [this] { check_same_secret(); });
  if (!joins) catalog_fate_ = settings.state ? CatalogFate::pauses : CatalogFate::ends;
  listeners.push_back(transport::listen_on(transport::local_address(self_.id)));

  const std::string own_host = bound ? HostPort::parse(self_.address).host : "";
  const Home home(settings, own_host);
  const std::uint64_t bandwidth = !secret_
                                      ? 0
                                      : settings.bandwidth.value_or(std::max(
                                            topology::speed_of_address(own_host), rdma_.speed()));
  slabs_.set_site({home.numa_node(), rdma_.fabric(), *settings.rdma_devices != "auto",
                   disk_ ? &*disk_ : nullptr});
  tenancy_.emplace(*catalog_, pool_, *settings.memory);
  stores_.emplace(slabs_, settings.system_root, headroom_of(settings));
  rdma_.start(slabs_, traffic_, settings, bandwidth != 0);
  assemble(settings, host);
  server_.emplace(transport::Server::Options{{self_.id, self_.address, secret(),
                                              settings.tls_data == true, station},
                                             *settings.threads,
                                             *settings.spin,
                                             reach == Reach::own_process,
                                             bandwidth},
                  std::move(listeners), [this] {
                    return std::make_unique<Dispatcher>(
                        Dispatcher::Parts{self_.address, slabs_, *scrubber_, *control_, rdma_,
                                          *stores_, *tenancy_, traffic_},
                        secret_.has_value());
                  });
  try {
    with_context(context, [this] { start(); });
    if (site_listener)
      site_.emplace(std::move(site_listener), Site::Parts{self_.id, *ledger_, *gauges_, *server_});
  } catch (const Error&) {
    shut_down();
    throw;
  }
  std::string catalog = settings.etcd ? "keeps the catalog in etcd" : "hosts the catalog";
  if (host) catalog = "uses the catalog of " + host->address;
  log::info("node {} lends {} and {}", self_.address, format_size(*settings.memory), catalog);
  if (site_) log::info("it serves /metrics, /healthz and /readyz at http://{}", site_->address());
  if (disk_) log::info("it also lends {}", disk_->describe());
  if (*settings.rdma_devices != "off") log::info("it {}", rdma_.describe());
  if (station != nullptr) log::info("it offers DPDK at {}", *settings.dpdk_address);
  if (bandwidth != 0) {
    log::info("it takes only callers with a token, whose tenants share {} a second",
              format_size(bandwidth));
  } else if (secret_) {
    log::info("it takes only callers with a token; give --bandwidth for them to share its link");
  }
}

/// Other nodes would refuse this one, but etcd would let it in.
void Node::check_same_secret() const {
  const std::uint64_t own = secret_ ? secret_->fingerprint() : 0;
  const control::Roster roster(*catalog_);
  for (const control::Member& member : roster.members()) {
    const protocol::NodeRecord& other = member.record;
    if (!member.up || other.secret == own || other.node.address == self_.address) continue;
    fail(ErrorCode::denied, "node {} has {}; all nodes of a pool need the same --secret-file",
         other.node.address,
         other.secret == 0 ? "no secret" : (own == 0 ? "a secret" : "another secret"));
  }
}

std::optional<NodeRef> Node::find_pool(const NodeSettings& settings, bool is_on_loopback) {
  std::optional<NodeRef> host;
  if (settings.join) {
    host = transport::allowing_for_start(Fleet::kSilence,
                                         [&] { return locate_catalog(fleet_, *settings.join); });
  }
  const auto refuse = [](const std::string& what, const std::string& address) {
    fail(ErrorCode::invalid_argument,
         "{} at {}, elsewhere, and could not reach this node on loopback; add --listen 0.0.0.0, "
         "with --secret-file or --insecure",
         what, address);
  };
  const bool is_hidden = is_on_loopback && !settings.advertise;
  if (is_hidden && host && !transport::is_local(host->id)) refuse("its catalog is", host->address);
  whole_catalog_ = reach_catalog(settings, fleet_, host);
  pool_ = enter_pool(settings, *whole_catalog_);
  catalog_ = control::bind_to_pool(*whole_catalog_, pool_);
  if (is_hidden && settings.etcd) {
    const control::Roster roster(*catalog_);
    const std::string machine = introduce(settings, self_).machine;
    for (const control::Member& member : roster.members()) {
      const NodeRef& other = member.record.node;
      // Containers and namespaces of one machine do not share their loopback.
      const bool is_apart = member.record.machine != machine ||
                            (!is_on_own_loopback(other) && !transport::is_local(other.id));
      if (member.up && is_apart) refuse("one of its nodes is", other.address);
    }
  }
  return host;
}

void Node::assemble(const NodeSettings& settings, const std::optional<NodeRef>& host) {
  ledger_.emplace(*catalog_, fleet_);
  sessions_.emplace(*catalog_, *settings.lease_timeout, *settings.scratch_timeout);
  coordinator_.emplace(*ledger_);
  mender_.emplace(*ledger_, bulk_, *settings.repair_rate);
  if (!host) {
    warden_.emplace(*ledger_, *coordinator_, *mender_, self_.id,
                    settings.etcd ? settings.node_timeout : std::nullopt);
  }
  protocol::NodeRecord record = introduce(settings, self_);
  record.secret = secret_ ? secret_->fingerprint() : 0;
  heartbeat_.emplace(record, slabs_, *stores_, *catalog_, *settings.node_timeout, *settings.ramp);
  filler_.emplace(slabs_, *ledger_, bulk_, *heartbeat_, *settings.repair_rate);
  gauges_.emplace(std::move(record),
                  Gauges::Parts{slabs_, *stores_, *tenancy_, *heartbeat_, *filler_, traffic_});
  upkeep_.emplace(self_.id, slabs_, *ledger_, *sessions_, *filler_);
  scrubber_.emplace(slabs_, *mender_, *settings.scrub_rate);
  const std::uint64_t headroom = headroom_of(settings);
  spiller_.emplace(slabs_, settings.system_root, headroom);
  keeper_.emplace(self_.id, *stores_, *catalog_, bulk_, *heartbeat_);
  shedder_.emplace(slabs_, *stores_, *ledger_, *heartbeat_, *spiller_, settings.system_root,
                   headroom);
  control_.emplace(ControlService::Parts{
      self_, pool_, settings.etcd ? NodeRef{} : host.value_or(self_), slabs_, *whole_catalog_,
      *ledger_, *sessions_, *coordinator_, *heartbeat_, *upkeep_, *tenancy_, *gauges_, secret()});
}

void Node::start() {
  if (secret_) tenancy_->start([this] { stores_->give_way(); });
  heartbeat_->start([this] { upkeep_->review_all_later(); });
  // Only now, or an early caller would find a pool without this node and its tenants.
  server_->start();
  upkeep_->start();
  filler_->start();
  mender_->start();
  scrubber_->start();
  spiller_->start();
  shedder_->start();
  keeper_->start();
  if (warden_) warden_->start();
}

std::vector<Holding> Node::drain(const std::function<bool()>& is_cut_short) {
  if (!stores_->is_empty()) heartbeat_->try_report();
  return depart(
      self_.id, slabs_, *stores_, *ledger_, catalog_fate_, drain_timeout_, is_cut_short,
      [this] { return catalog_fate_ == CatalogFate::stays && heartbeat_->news().is_pool_ending; });
}

Node::~Node() { shut_down(); }

void Node::shut_down() {
  std::vector routines{&heartbeat_->routine(), &heartbeat_->pulse(), &upkeep_->routine(),
                       &filler_->routine(),    &mender_->routine(),  &scrubber_->routine(),
                       &shedder_->routine(),   &spiller_->routine(), &keeper_->routine(),
                       &tenancy_->routine()};
  if (warden_) routines.push_back(&warden_->routine());
  for (control::Routine* routine : routines) routine->ask_to_stop();
  if (site_) site_->ask_to_stop();
  slabs_.stop_reserving();
  if (heartbeat_->leave() && warden_) warden_->resign();
  server_->stop();
  rdma_.stop();
  if (disk_) disk_->stop();
  fleet_.cancel_all();
  bulk_.cancel_all();
  catalog_->cancel_all();
  site_.reset();
  control_.reset();  // Its workers may still post replies, so the server outlives it.
  for (control::Routine* routine : routines) routine->stop();
}

}  // namespace farspan::node
