#include "farspan/pool.hpp"

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "client/enrolment.hpp"
#include "client/region.hpp"
#include "node/node.hpp"
#include "protocol/encoding.hpp"

namespace farspan {
namespace {

using protocol::Type;
using transport::Endpoint;

std::shared_ptr<client::Pool> connect_embedded(ClientSettings settings) {
  settings.token_file = settings.secret_file = "";
  settings.tls_data = false;
  // Everything is set here, so that variables meant for `farspan serve` have no effect.
  NodeSettings own;
  own.memory = settings.embedded_memory.value_or(memory_limits().available_bytes / 2);
  own.listen = "127.0.0.1:0";
  own.insecure = false;
  own.numa = "off";
  own.threads = settings.threads;
  own.spin = settings.spin;
  own.lease_timeout = own.scratch_timeout = 24h * 365;
  own.node_timeout = 24h;
  own.drain_timeout = own.ramp = 0s;
  own.repair_rate = own.scrub_rate = own.headroom = 0;
  const bool over_rdma = settings.transport == Transport::rdma;
  const bool over_tcp = over_rdma || settings.transport == Transport::tcp;
  own.rdma_devices = over_rdma ? *settings.rdma_devices : "off";
  const auto node =
      std::make_shared<node::Node>(own, over_tcp ? node::Reach::pool : node::Reach::own_process);
  return make_process_local<client::Pool>(
      settings, std::vector{Endpoint::local(node->self().address, node->self().id)}, node);
}

PoolStatus ask_status(client::Pool& pool, Type type, Deadline deadline) {
  return with_context([] { return "cannot list the pool"; },
                      [&] {
                        return protocol::decode<PoolStatus>(
                            pool.session().call(type, protocol::RegionRequest{}, deadline));
                      });
}

/// How a node is named in the catalog.
std::string address_of(std::string_view node) {
  if (node == "embedded") return std::string(node);
  const auto nodes = transport::parse_url(trim(node));
  if (nodes.size() != 1) fail(ErrorCode::invalid_argument, "give one node, as HOST:PORT");
  return nodes.front().text();
}

void drain_node(client::Pool& pool, const std::string& address, const DrainOptions& options) {
  constexpr Duration kPoll = 100ms;
  constexpr Duration kLongestStall = 10min;
  const auto ask = [&](const protocol::DrainRequest& request) {
    return protocol::decode<protocol::DrainReply>(
        pool.session().call(Type::drain, request, options.deadline));
  };
  protocol::DrainReply state = ask({.address = address});
  Clock::time_point moved_at = Clock::now();
  Clock::time_point checked_at = moved_at;
  while (true) {
    if (options.on_progress) options.on_progress(state.bytes_left);
    if (state.bytes_left == 0) return;
    if (Clock::now() + kPoll >= options.deadline.time().value_or(moved_at + kLongestStall)) {
      fail(ErrorCode::timed_out, "it still holds {}, and the drain goes on",
           format_size(state.bytes_left));
    }
    std::this_thread::sleep_for(kPoll);
    const bool checks = Clock::now() - checked_at >= *pool.settings().timeout / 2;
    const std::uint64_t before = state.bytes_left;
    state = ask({.node = state.node, .checks = checks});
    if (checks || state.bytes_left < before) checked_at = Clock::now();
    if (state.bytes_left < before) moved_at = Clock::now();
  }
}

}  // namespace

Pool connect(std::string_view url, const ConnectOptions& options) {
  ClientSettings settings{options};
  if (!url.empty()) settings.pool = trim(url);
  settings = resolve(settings);
  if (!settings.pool) {
    fail(ErrorCode::invalid_argument,
         "no pool was given; pass farspan://HOST:PORT or embedded, or set FARSPAN_POOL");
  }
  if (settings.pool == "embedded") return Pool(connect_embedded(settings));
  std::vector<Endpoint> nodes;
  for (const auto& node : transport::parse_url(*settings.pool)) {
    nodes.push_back(Endpoint::tcp(node.text(), 0, *settings.timeout));
  }
  return with_context(
      [] { return "cannot connect to the pool"; },
      [&] { return Pool(make_process_local<client::Pool>(settings, std::move(nodes), nullptr)); });
}

Pool::Pool(std::shared_ptr<client::Pool> state) : state_(std::move(state)) {}

Region Pool::create(std::string_view name, std::uint64_t size, const CreateOptions& options) {
  usable(state_);
  protocol::check_name(name);
  return Region(client::Region::create(state_, name, size, options));
}

Region Pool::create_scratch(std::uint64_t size, const CreateOptions& options) {
  usable(state_);
  return Region(client::Region::create(state_, {}, size, options));
}

Region Pool::open(std::string_view name, const OpenOptions& options) {
  usable(state_);
  protocol::check_name(name);
  return Region(client::Region::open(state_, name, options));
}

void Pool::remove(std::string_view name, Deadline deadline) {
  client::Pool& pool = usable(state_);
  protocol::check_name(name);
  with_context([&] { return "cannot remove " + protocol::describe_region(name); },
               [&] { pool.session().remove(name, deadline); });
}

std::vector<RegionInfo> Pool::list(Deadline deadline) const {
  return ask_status(usable(state_), Type::list, deadline).regions;
}

PoolStatus Pool::status(Deadline deadline) const {
  return ask_status(usable(state_), Type::status, deadline);
}

void Pool::drain(std::string_view node, const DrainOptions& options) {
  client::Pool& pool = usable(state_);
  with_context([&] { return "cannot drain node " + printable(node); },
               [&] { drain_node(pool, address_of(node), options); });
}

void Pool::undrain(std::string_view node, Deadline deadline) {
  client::Pool& pool = usable(state_);
  with_context([&] { return "cannot end the drain of node " + printable(node); },
               [&] {
                 pool.session().call(Type::undrain, protocol::DrainRequest{address_of(node)},
                                     deadline);
               });
}

std::vector<Path> Pool::paths() const { return usable(state_).paths(); }

Registration Pool::register_buffer(Buffer buffer, Device device) {
  usable(state_);
  return with_context(
      [&] {
        return fmt::format("cannot register {} on {}", format_size(buffer.size()), device.name());
      },
      [&] { return Registration(make_process_local<client::Enrolment>(state_, buffer, device)); });
}

std::vector<Route> Pool::routes() const { return usable(state_).gateways().routes(); }

Registration::Registration(std::shared_ptr<client::Enrolment> state) : state_(std::move(state)) {}

Method Registration::method() const { return state_ ? state_->method() : Method::staging; }

std::string Registration::reason() const {
  return state_ ? state_->reason() : "no buffer is registered";
}

}  // namespace farspan
