#include "base/settings.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan {
namespace {

std::string parse_text(std::string_view text) { return std::string(trim(text)); }

unsigned parse_count(std::string_view text) {
  text = trim(text);
  if (const std::optional<unsigned> count = parse_unsigned(text)) return *count;
  fail(ErrorCode::invalid_argument, "{} is not a whole number", quote(text));
}

bool parse_switch(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  fail(ErrorCode::invalid_argument, "{} is neither true nor false", quote(text));
}

Transport parse_transport(std::string_view text) {
  const std::string word = lowercase(trim(text));
  for (const Transport transport :
       {Transport::automatic, Transport::shm, Transport::tcp, Transport::rdma, Transport::dpdk}) {
    if (word == to_string(transport)) return transport;
  }
  fail(ErrorCode::invalid_argument, "{} is not a transport; use auto, shm, tcp, rdma or dpdk",
       quote(text));
}

std::string parse_numa(std::string_view text) {
  std::string word = lowercase(trim(text));
  if (word == "auto" || word == "off") return word;
  return with_context([] { return "use auto, off or a node's number"; },
                      [&] { return std::to_string(parse_count(word)); });
}

std::string parse_devices(std::string_view text) {
  std::string word = lowercase(trim(text));
  if (word == "auto" || word == "off") return word;
  if (split_list(text).empty()) {
    fail(ErrorCode::invalid_argument, "{} names no device; use auto, off or names such as mlx5_0",
         quote(text));
  }
  return parse_text(text);
}

std::string parse_gpudirect(std::string_view text) {
  if (lowercase(trim(text)) == "auto") return "auto";
  return with_context([] { return "use auto, on or off"; },
                      [&] { return parse_switch(text) ? "on" : "off"; });
}

log::Level parse_level(std::string_view text) {
  constexpr std::array<std::string_view, 5> kNames{"debug", "info", "warning", "error", "off"};
  const auto* found = std::find(kNames.begin(), kNames.end(), lowercase(trim(text)));
  if (found == kNames.end()) {
    fail(ErrorCode::invalid_argument, "{} is not a level; use debug, info, warning, error or off",
         quote(text));
  }
  return static_cast<log::Level>(found - kNames.begin());
}

template <class Settings, auto Field, auto Parse>
constexpr Setting<Settings> row(std::string_view name, std::string_view placeholder,
                                std::string_view fallback, std::string_view help) {
  return {name,
          placeholder,
          fallback,
          help,
          [](const Settings& settings) { return (settings.*Field).has_value(); },
          [](Settings& settings, std::string_view text) { settings.*Field = Parse(text); }};
}

// The rows that several tables have.
template <class S>
constexpr auto kTlsDataRow = row<S, &S::tls_data, parse_switch>(
    "tls-data", "", "false", "Keep TCP data under TLS too; this rules out RDMA");
template <class S>
constexpr auto kSpinRow = row<S, &S::spin, parse_duration>(
    "spin", "TIME", "100us", "How long a waiting thread polls before it sleeps");
template <class S>
constexpr auto kRdmaDevicesRow = row<S, &S::rdma_devices, parse_devices>(
    "rdma-devices", "auto|off|LIST", "auto", "The RDMA ports to use, such as mlx5_0,mlx5_1:2");
template <class S>
constexpr auto kTrafficClassRow = row<S, &S::rdma_traffic_class, parse_count>(
    "rdma-traffic-class", "N", "0",
    "The traffic class of RDMA packets: 4 times the DSCP, plus ECN");
template <class S>
constexpr auto kServiceLevelRow = row<S, &S::rdma_service_level, parse_count>(
    "rdma-service-level", "N", "0", "The service level of RDMA packets");
template <class S>
constexpr auto kLogLevelRow = row<S, &S::log_level, parse_level>(
    "log-level", "LEVEL", "", "debug, info, warning (the default), error or off");
template <class S>
constexpr auto kDpdkPortRow = row<S, &S::dpdk_port, parse_text>(
    "dpdk-port", "DEVICE", "",
    "The port for the transport dpdk: a PCI address, or a virtual device of DPDK's");
template <class S>
constexpr auto kDpdkAddressRow = row<S, &S::dpdk_address, parse_text>(
    "dpdk-address", "IP/PREFIX", "", "That port's IPv4 address and subnet");
template <class S>
constexpr auto kDpdkMtuRow = row<S, &S::dpdk_mtu, parse_count>(
    "dpdk-mtu", "N", "1500", "The largest packet that its network carries");
template <class S>
constexpr auto kDpdkArgsRow = row<S, &S::dpdk_args, parse_text>("dpdk-args", "TEXT", "",
                                                                "More arguments for DPDK");

using C = ClientSettings;
constexpr std::array kClientTable{
    row<C, &C::pool, parse_text>("pool", "URL", "",
                                 "The pool: farspan://HOST:PORT[,HOST:PORT...] or embedded"),
    row<C, &C::token_file, parse_text>("token-file", "FILE", "",
                                       "The file with a token from `farspan tenant add`"),
    row<C, &C::secret_file, parse_text>(
        "secret-file", "FILE", "", "The file with the nodes' secret, to act as the administrator"),
    kTlsDataRow<C>,
    row<C, &C::transport, parse_transport>(
        "transport", "auto|shm|tcp|rdma|dpdk", "auto",
        "How data moves; auto takes shared memory on this machine, then RDMA, then TCP"),
    row<C, &C::timeout, parse_duration>("timeout", "TIME", "10s",
                                        "How long a node may stay silent before a call fails"),
    row<C, &C::queue_timeout, parse_duration>(
        "queue-timeout", "TIME", "5m",
        "How long a transfer waits for earlier work in a CUDA stream"),
    row<C, &C::hedge, parse_duration>(
        "hedge", "TIME", "20ms",
        "The least time after which a read from a slow node also goes to another copy or parity"),
    row<C, &C::failover, parse_duration>(
        "failover", "TIME", "1s",
        "How long a write waits for a silent node that the region can do without"),
    row<C, &C::threads, parse_count>("threads", "N", "",
                                     "Transfer threads, each with a connection to every node; by "
                                     "default half the CPUs, from 1 to 8"),
    kSpinRow<C>,
    row<C, &C::staging, parse_size>(
        "staging", "SIZE", "",
        "Pinned host memory for each CUDA device; by default 8MiB for each transfer thread"),
    row<C, &C::embedded_memory, parse_size>(
        "embedded-memory", "SIZE", "",
        "What the embedded pool lends; by default half the memory that is available"),
    row<C, &C::keep_affinity, parse_switch>(
        "keep-affinity", "", "false", "Do not move transfer threads to the CPUs near their GPUs"),
    kRdmaDevicesRow<C>,
    kTrafficClassRow<C>,
    kServiceLevelRow<C>,
    row<C, &C::rdma_rate, parse_size>("rdma-rate", "SIZE", "0",
                                      "What it moves over RDMA each second; 0 is no limit"),
    row<C, &C::in_flight, parse_size>(
        "in-flight", "SIZE", "",
        "The most bytes on their way here over RDMA; by default 4MiB for each transfer thread"),
    row<C, &C::gpudirect, parse_gpudirect>("gpudirect", "auto|on|off", "auto",
                                           "Whether NICs reach GPU memory; auto follows the "
                                           "machine graph, and on fails if they cannot"),
    row<C, &C::pin_slabs, parse_switch>(
        "pin-slabs", "", "false",
        "Pin the slabs of nodes on this machine, so that a GPU copies from them with no staging"),
    kDpdkPortRow<C>,
    kDpdkAddressRow<C>,
    row<C, &C::dpdk_gateway, parse_text>("dpdk-gateway", "IP", "",
                                         "The router to nodes in other subnets"),
    kDpdkMtuRow<C>,
    kDpdkArgsRow<C>,
    row<C, &C::dpdk_gpu, parse_text>("dpdk-gpu", "cuda:N", "",
                                     "The GPU that reads reach through gpudev, with no staging"),
    row<C, &C::topology, parse_text>(
        "topology", "FILE", "", "Which NICs are near which GPUs; by default this machine is asked"),
    row<C, &C::trace, parse_text>(
        "trace", "FILE", "",
        "Write a Perfetto trace of fetches, copies and waits, which `farspan doctor` reads"),
    kLogLevelRow<C>,
};

using N = NodeSettings;
constexpr std::array kNodeTable{
    row<N, &N::memory, parse_size>("memory", "SIZE", "",
                                   "The memory to lend, checksums included (required)"),
    row<N, &N::listen, parse_text>("listen", "HOST:PORT", "127.0.0.1:7411",
                                   "Where to listen; port 0 picks a free one"),
    row<N, &N::advertise, parse_text>(
        "advertise", "HOST[:PORT]", "",
        "How others reach this node; by default the address that it listens on"),
    row<N, &N::join, parse_text>("join", "URL", "",
                                 "Any node of the pool to join; without it or etcd, start a pool"),
    row<N, &N::etcd, parse_text>("etcd", "URL[,URL...]", "",
                                 "The members of the etcd that holds the catalog"),
    row<N, &N::etcd_prefix, parse_text>("etcd-prefix", "TEXT", "/farspan/",
                                        "What the pool's keys in etcd begin with"),
    row<N, &N::etcd_ca, parse_text>(
        "etcd-ca", "FILE", "",
        "The authority that signed etcd's certificate; by default those of the system"),
    row<N, &N::etcd_cert, parse_text>("etcd-cert", "FILE", "", "The certificate to show to etcd"),
    row<N, &N::etcd_key, parse_text>("etcd-key", "FILE", "", "The key of that certificate"),
    row<N, &N::state, parse_text>(
        "state", "DIR", "",
        "Keeps the pool's identity, and the built-in catalog, through a restart"),
    row<N, &N::spill, parse_text>(
        "spill", "DIR", "", "A folder on a fast disk, for the slabs that memory has no room for"),
    row<N, &N::spill_size, parse_size>(
        "spill-size", "SIZE", "",
        "What it lends there on top of its memory; by default 3/4 of the disk's free space, and "
        "32 times its memory at most"),
    row<N, &N::zone, parse_text>("zone", "NAME", "",
                                 "This node's failure domain; by default its machine"),
    row<N, &N::labels, parse_text>("labels", "NAME[,NAME...]", "",
                                   "Labels by which regions can be confined to some nodes"),
    row<N, &N::secret_file, parse_text>(
        "secret-file", "FILE", "",
        "The file with the secret that the pool's nodes share; clients then need a token"),
    row<N, &N::tls_data, parse_switch>(
        "tls-data", "", "false", "Keep all clients' TCP data under TLS too, and offer no RDMA"),
    row<N, &N::insecure, parse_switch>("insecure", "", "false",
                                       "Allow an address other than loopback with no secret; "
                                       "whoever reaches it can do everything"),
    row<N, &N::bandwidth, parse_size>(
        "bandwidth", "SIZE", "",
        "What its link carries each second, which tenants share by weight; by default what its NIC "
        "reports, and 0 is no limit"),
    row<N, &N::metrics, parse_text>(
        "metrics", "HOST:PORT", "",
        "Where to serve /metrics, /healthz and /readyz over HTTP; by default nowhere"),
    row<N, &N::threads, parse_count>(
        "threads", "N", "", "Threads that move data; by default half the CPUs, from 1 to 8"),
    row<N, &N::spin, parse_duration>("spin", "TIME", "100us",
                                     "How long a thread polls after a request before it sleeps"),
    row<N, &N::numa, parse_numa>(
        "numa", "auto|off|N", "auto",
        "The NUMA node for slabs and threads; auto takes that of the NIC with this node's address"),
    row<N, &N::rdma_devices, parse_devices>("rdma-devices", "auto|off|LIST", "auto",
                                            "The RDMA ports to offer, such as mlx5_0,mlx5_1:2"),
    kDpdkPortRow<N>,
    kDpdkAddressRow<N>,
    kDpdkMtuRow<N>,
    kDpdkArgsRow<N>,
    row<N, &N::lease_timeout, parse_duration>("lease-timeout", "TIME", "30s",
                                              "How long a silent writer keeps its leases"),
    row<N, &N::scratch_timeout, parse_duration>(
        "scratch-timeout", "TIME", "10m", "How long a silent owner keeps its scratch regions"),
    row<N, &N::node_timeout, parse_duration>(
        "node-timeout", "TIME", "5s",
        "How long this node may be silent before it counts as down and its pieces are rebuilt"),
    row<N, &N::repair_rate, parse_size>(
        "repair-rate", "SIZE", "256MiB",
        "What this node rebuilds or takes over each second; 0 is no limit"),
    row<N, &N::scrub_rate, parse_size>("scrub-rate", "SIZE", "16MiB",
                                       "What it checks of its own memory each second; 0 is never"),
    row<N, &N::drain_timeout, parse_duration>(
        "drain-timeout", "TIME", "25s", "How long it moves slabs away when it is told to stop"),
    row<N, &N::headroom, parse_size>(
        "headroom", "SIZE", "",
        "With less available on its machine or cgroup, it moves slabs away; by default 1/32 of "
        "their memory, 1GiB at most"),
    row<N, &N::ramp, parse_duration>("ramp", "TIME", "2m",
                                     "Over how long a new node comes to take its full share"),
    row<N, &N::log_level, parse_level>(
        "log-level", "LEVEL", "",
        "debug, info (the default of farspan serve), warning, error or off"),
};

using G = GroupSettings;
constexpr std::array kGroupTable{
    row<G, &G::timeout, parse_duration>(
        "group-timeout", "TIME", "10m",
        "How long joining may take, and how long a call may make no progress"),
    row<G, &G::address, parse_text>(
        "group-address", "HOST:PORT", "",
        "Where the ranks meet, on rank 0's machine; by default the launcher's variables say"),
    row<G, &G::host, parse_text>(
        "group-host", "HOST", "",
        "How other machines reach this rank; by default its address on the route to rank 0"),
    row<G, &G::place, parse_text>("group-place", "NAME[/NAME...]", "",
                                  "Where this rank is, from the outside in; by default its host, "
                                  "NUMA node and NVLink domain"),
    row<G, &G::transport, parse_transport>(
        "transport", "auto|shm|tcp|rdma", "auto",
        "How data moves; auto takes shared memory on this machine, then RDMA, then TCP"),
    kSpinRow<G>,
    kRdmaDevicesRow<G>,
    kTrafficClassRow<G>,
    kServiceLevelRow<G>,
    row<G, &G::topology, parse_text>(
        "topology", "FILE", "",
        "Which GPUs share an NVLink domain; by default this machine is asked"),
    row<G, &G::token_file, parse_text>("token-file", "FILE", "",
                                       "A token that all ranks must have, outside a pool"),
    row<G, &G::secret_file, parse_text>("secret-file", "FILE", "", "A secret, in place of that"),
    kTlsDataRow<G>,
    kLogLevelRow<G>,
};

void require(bool condition, std::string_view setting, std::string_view rule) {
  if (!condition) fail(ErrorCode::invalid_argument, "the setting {} must be {}", setting, rule);
}

void require_timeout(Duration value, std::string_view setting) {
  require(value >= 10ms && value <= 24h * 365, setting, "from 10 ms to a year");
}

/// Applies the table, and the rules that all tables share.
template <class Settings>
void apply_table(Settings& settings, std::span<const Setting<Settings>> table) {
  for (const auto& setting : table) {
    if (setting.is_set(settings)) continue;
    const std::string variable = variable_name(setting.name);
    const char* text = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe)
    if (text != nullptr && *text != '\0') {
      with_context([&]() -> const std::string& { return variable; },
                   [&] { setting.assign(settings, text); });
    } else if (!setting.fallback.empty()) {
      setting.assign(settings, setting.fallback);
    }
  }
  require(*settings.spin >= 0s && *settings.spin <= 1s, "spin", "from 0 to 1 s");
  settings.rdma_devices = with_context([] { return "rdma-devices"; },
                                       [&] { return parse_devices(*settings.rdma_devices); });
  if (settings.log_level) log::set_level(*settings.log_level);
}

/// Also the rules that clients and nodes share.
template <class Settings>
void fill(Settings& settings, std::span<const Setting<Settings>> table) {
  apply_table(settings, table);
  if (!settings.threads) settings.threads = std::clamp(usable_cpus() / 2, 1U, 8U);
  require(*settings.threads >= 1 && *settings.threads <= 256, "threads", "from 1 to 256");
  require(*settings.dpdk_mtu >= kLeastDpdkMtu && *settings.dpdk_mtu <= 9600, "dpdk-mtu",
          "from 576 to 9600");
  require(!settings.dpdk_port || settings.dpdk_address, "dpdk-address",
          "given with dpdk-port, as in 10.1.0.5/24");
}

/// Runs `fill_in` between the rules that clients and groups share.
template <class Settings>
void fill_caller(Settings& settings, auto fill_in) {
  require(settings.secret_file.value_or("").empty() || settings.token_file.value_or("").empty(),
          "secret-file", "left out when token-file is given");
  // The one that is given outranks the other's variable. Otherwise the token does.
  if (!settings.secret_file.value_or("").empty() && !settings.token_file) settings.token_file = "";
  fill_in();
  if (!settings.token_file.value_or("").empty()) settings.secret_file = "";
  require(!*settings.tls_data || settings.transport != Transport::rdma, "transport",
          "other than rdma with tls-data, since RDMA cannot be put under TLS");
  require(*settings.rdma_traffic_class <= 255, "rdma-traffic-class", "from 0 to 255");
  require(*settings.rdma_service_level <= 15, "rdma-service-level", "from 0 to 15");
}

}  // namespace

std::span<const Setting<ClientSettings>> client_settings() { return kClientTable; }
std::span<const Setting<NodeSettings>> node_settings() { return kNodeTable; }
std::span<const Setting<GroupSettings>> group_settings() { return kGroupTable; }

std::string variable_name(std::string_view setting) {
  std::string name = "FARSPAN_";
  for (const char letter : setting) {
    name += letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
  }
  return name;
}

ClientSettings resolve(ClientSettings settings) {
  fill_caller(settings, [&] { fill(settings, client_settings()); });
  require(settings.dpdk_port || settings.transport != Transport::dpdk, "dpdk-port",
          "given for the transport dpdk, as in 0000:3b:00.0; `dpdk-devbind.py --status` lists "
          "this machine's ports");
  require_timeout(*settings.timeout, "timeout");
  require_timeout(*settings.queue_timeout, "queue-timeout");
  require(*settings.hedge >= 1ms && *settings.hedge <= 24h * 365, "hedge", "from 1 ms to a year");
  require_timeout(*settings.failover, "failover");
  if (!settings.staging) settings.staging = 8_MiB * *settings.threads;
  require(*settings.staging >= 1_MiB * *settings.threads, "staging",
          "at least 1 MiB for each transfer thread");
  if (!settings.in_flight) settings.in_flight = 4_MiB * *settings.threads;
  require(*settings.in_flight >= 1_MiB * *settings.threads && *settings.in_flight <= 64_GiB,
          "in-flight", "at least 1 MiB for each transfer thread, and 64 GiB at most");
  require(*settings.rdma_rate == 0 || *settings.rdma_rate >= 1_MiB, "rdma-rate",
          "0, or at least 1 MiB (a bare number is bytes)");
  settings.gpudirect = with_context([] { return "gpudirect"; },
                                    [&] { return parse_gpudirect(*settings.gpudirect); });
  require(settings.gpudirect != "on" || settings.transport == Transport::automatic ||
              settings.transport == Transport::rdma,
          "gpudirect", "auto or off, unless the transport is rdma or auto");
  return settings;
}

NodeSettings resolve(NodeSettings settings) {
  fill(settings, node_settings());
  require(settings.memory.has_value(), "memory", "given, as in --memory 8GiB");
  require(*settings.memory >= 1_MiB, "memory", "at least 1 MiB (a bare number is bytes)");
  require_timeout(*settings.lease_timeout, "lease-timeout");
  require_timeout(*settings.scratch_timeout, "scratch-timeout");
  require(*settings.node_timeout >= 200ms && *settings.node_timeout <= 24h, "node-timeout",
          "from 200 ms to a day");
  require(*settings.repair_rate == 0 || *settings.repair_rate >= 1_MiB, "repair-rate",
          "0, or at least 1 MiB (a bare number is bytes)");
  require(*settings.drain_timeout >= 0s && *settings.drain_timeout <= 24h * 365, "drain-timeout",
          "from 0 to a year");
  require(*settings.ramp >= 0s && *settings.ramp <= 24h * 365, "ramp", "from 0 to a year");
  settings.numa = with_context([] { return "numa"; }, [&] { return parse_numa(*settings.numa); });
  require(!settings.join || !settings.etcd, "join", "left out with etcd, which lists the nodes");
  require(settings.etcd_cert.has_value() == settings.etcd_key.has_value(), "etcd-cert",
          "given together with etcd-key");
  require(settings.etcd || !(settings.etcd_ca || settings.etcd_cert), "etcd",
          "given for its certificates to be of use");
  require(!settings.secret_file || !settings.secret_file->empty(), "secret-file", "a file");
  require(settings.secret_file || !*settings.tls_data, "secret-file", "given for tls-data");
  if (*settings.tls_data) {
    require(settings.rdma_devices == "auto" || settings.rdma_devices == "off", "rdma-devices",
            "auto or off with tls-data, since RDMA cannot be put under TLS");
    settings.rdma_devices = "off";
  }
  require(settings.bandwidth.value_or(0) == 0 || *settings.bandwidth >= 1_MiB, "bandwidth",
          "0, or at least 1 MiB (a bare number is bytes)");
  require(!settings.state || !settings.state->empty(), "state", "a folder");
  require(!settings.spill || !settings.spill->empty(), "spill", "a folder");
  require(settings.spill || !settings.spill_size, "spill", "given for spill-size to be of use");
  require(
      !settings.spill_size || (*settings.spill_size >= 1_MiB && *settings.spill_size <= 1024_TiB),
      "spill-size", "from 1 MiB to 1024 TiB (a bare number is bytes)");
  require(!settings.zone || is_label(*settings.zone), "zone", kLabelRule);
  const std::vector<std::string> labels = split_list(settings.labels.value_or(""));
  require(labels.size() <= 32, "labels", "32 at most");
  require(std::all_of(labels.begin(), labels.end(), is_label), "labels",
          fmt::format("a list with commas, each {}", kLabelRule));
  return settings;
}

GroupSettings resolve(GroupSettings settings) {
  fill_caller(settings, [&] { apply_table(settings, group_settings()); });
  require_timeout(*settings.timeout, "group-timeout");
  require(settings.transport != Transport::dpdk, "transport",
          "auto, shm, tcp or rdma for a group, since DPDK only reaches a pool's nodes");
  const std::string place = settings.place.value_or("");
  require(place.size() <= 255 && is_utf8(place) && std::count(place.begin(), place.end(), '/') < 8,
          "group-place", "at most 8 names with / between them, in 255 bytes of UTF-8");
  require(settings.name.size() <= 255 && is_utf8(settings.name), "name",
          "at most 255 bytes of UTF-8");
  return settings;
}

}  // namespace farspan
