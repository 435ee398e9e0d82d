#include "farspan/pool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "api/handle.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "client/enrolment.hpp"
#include "client/region.hpp"
#include "node/node.hpp"
#include "protocol/encoding.hpp"
#include "transport/dpdk/library.hpp"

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
  const bool over_dpdk = settings.transport == Transport::dpdk;
  const bool over_tcp = over_rdma || over_dpdk || settings.transport == Transport::tcp;
  if (over_dpdk) {
    // First, since only a client's settings can name a gateway or a GPU.
    transport::dpdk::open_station(transport::dpdk::Setup::of(settings));
    own.dpdk_port = settings.dpdk_port;
    own.dpdk_address = settings.dpdk_address;
    own.dpdk_mtu = settings.dpdk_mtu;
    own.dpdk_args = settings.dpdk_args;
  }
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

/// A node is listed by its number unless it advertises a name, and people know it by its name.
const NodeInfo* find_node(const std::vector<NodeInfo>& nodes, std::string_view given,
                          Duration limit) {
  const auto at = [&](std::string_view address) -> const NodeInfo* {
    const auto found = std::ranges::find(nodes, address, &NodeInfo::address);
    return found != nodes.end() ? &*found : nullptr;
  };
  if (const NodeInfo* node = at(given)) return node;
  const auto named = transport::parse_url(trim(given));
  if (named.size() != 1) fail(ErrorCode::invalid_argument, "give one node, as HOST:PORT");
  if (const NodeInfo* node = at(named.front().text())) return node;
  for (const transport::SocketAddress& address : transport::resolve(named.front(), limit)) {
    if (const NodeInfo* node = at(address.numeric().text())) return node;
  }
  return nullptr;
}

NodeInfo node_at(client::Pool& pool, std::string_view given, Deadline deadline) {
  constexpr std::size_t kMostNamed = 8;
  const std::vector<NodeInfo> nodes = ask_status(pool, Type::status, deadline).nodes;
  if (const NodeInfo* node = find_node(nodes, given, *pool.settings().timeout)) return *node;
  std::string known;
  for (std::size_t i = 0; i < std::min(nodes.size(), kMostNamed); ++i)
    known += (i == 0 ? "" : ", ") + nodes[i].address;
  fail(ErrorCode::not_found, "the pool has no such node; it has {}{}", known,
       nodes.size() > kMostNamed ? fmt::format(" and {} more", nodes.size() - kMostNamed) : "");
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

/// Bytes of a key, which are wiped at the end.
template <std::size_t kSize>
struct Wiped : std::array<std::byte, kSize> {
  ~Wiped() { explicit_bzero(this->data(), kSize); }
};

bool is_hex_key(std::string_view text) {
  return text.size() == 2 * EncryptionKey::kBytes &&
         text.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

}  // namespace

EncryptionKey::EncryptionKey(ConstBuffer bytes) {
  if (bytes.size() != kBytes || bytes.data() == nullptr)
    fail(ErrorCode::invalid_argument, "an encryption key has {} bytes, not {}", kBytes,
         bytes.size());
  const auto own = std::make_shared<Wiped<kBytes>>();
  std::memcpy(own->data(), bytes.data(), kBytes);
  bytes_ = own;
}

EncryptionKey EncryptionKey::from_file(const std::string& path) {
  // The other messages name the file.
  if (is_hex_key(trim(path)) && access(path.c_str(), F_OK) != 0)
    fail(ErrorCode::invalid_argument, "the key file must be a file's name, and not a key");
  const auto refuse = [&](std::string_view cause) {
    fail(ErrorCode::invalid_argument, "cannot read the key file {}: {}", quote(path), cause);
  };
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) refuse(errno_text());
  Wiped<256> text{};
  std::size_t size = 0;
  for (ssize_t got = 1; got != 0 && size < text.size(); size += std::max<ssize_t>(got, 0)) {
    got = ::read(file.get(), text.data() + size, text.size() - size);
    if (got < 0 && errno != EINTR) refuse(errno_text());
  }
  if (size == kBytes) {
    // A node could test guesses at a password. Random bytes are all text once in 10^13 keys.
    const auto is_text = [](std::byte each) {
      const auto letter = std::to_integer<int>(each);
      return (letter >= ' ' && letter <= '~') || (letter >= '\t' && letter <= '\r');
    };
    if (std::all_of(text.data(), text.data() + size, is_text))
      refuse("it has text, and not 32 random bytes; `openssl rand -hex 32` makes a key");
    return EncryptionKey(ConstBuffer(text.data(), size));
  }
  const std::string_view digits = trim({reinterpret_cast<const char*>(text.data()), size});
  if (size == text.size() || !is_hex_key(digits))
    refuse("it has neither 32 bytes nor 64 hexadecimal digits; `openssl rand -hex 32` makes a key");
  Wiped<kBytes> bytes{};
  for (std::size_t i = 0; i < kBytes; ++i) {
    unsigned char value = 0;
    std::from_chars(digits.data() + 2 * i, digits.data() + 2 * i + 2, value, 16);
    bytes.at(i) = std::byte{value};
  }
  return EncryptionKey(ConstBuffer(bytes.data(), kBytes));
}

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

NodeInfo Pool::node(std::string_view address, Deadline deadline) const {
  client::Pool& pool = usable(state_);
  return with_context([&] { return "cannot find node " + printable(address); },
                      [&] { return node_at(pool, address, deadline); });
}

void Pool::drain(std::string_view node, const DrainOptions& options) {
  client::Pool& pool = usable(state_);
  with_context([&] { return "cannot drain node " + printable(node); },
               [&] { drain_node(pool, node_at(pool, node, options.deadline).address, options); });
}

void Pool::undrain(std::string_view node, Deadline deadline) {
  client::Pool& pool = usable(state_);
  with_context([&] { return "cannot end the drain of node " + printable(node); },
               [&] {
                 pool.session().call(Type::undrain,
                                     protocol::DrainRequest{node_at(pool, node, deadline).address},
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
