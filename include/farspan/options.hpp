#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "farspan/export.hpp"
#include "farspan/units.hpp"

// A field that is left empty takes its FARSPAN_* variable, or else its default.
// docs/settings.md lists both.

namespace farspan {

enum class Transport { automatic, shm, tcp, rdma, dpdk };

/// "auto", "shm", "tcp", "rdma" or "dpdk".
FARSPAN_API std::string_view to_string(Transport transport) noexcept;

struct ConnectOptions {
  std::optional<Transport> transport{};
  /// How long a node may stay silent before operations with the default deadline fail.
  std::optional<Duration> timeout{};
  /// How long such an operation waits for the earlier work in a CUDA queue.
  std::optional<Duration> queue_timeout{};
  /// The least time after which a read from a slow node also goes to another copy or to parity.
  std::optional<Duration> hedge{};
  /// How long a write waits for a silent node, if the region's redundancy can do without it.
  std::optional<Duration> failover{};
  /// Transfer threads, each with its own connection to every node. They start in `connect` and
  /// inherit the CPU affinity of the thread that calls it.
  std::optional<unsigned> threads{};
  /// How long a waiting thread polls before it sleeps.
  std::optional<Duration> spin{};
  /// Pinned host memory for each CUDA device in use.
  std::optional<std::uint64_t> staging{};
  /// What the pool "embedded" lends.
  std::optional<std::uint64_t> embedded_memory{};
  /// Otherwise transfer threads narrow their CPUs to the NUMA nodes of the GPUs that they serve.
  std::optional<bool> keep_affinity{};
  /// "auto", "off" or "DEVICE[:PORT],...".
  std::optional<std::string> rdma_devices{};
  /// What RDMA packets are marked with, in both directions: 0 to 255, and 0 to 15.
  std::optional<unsigned> rdma_traffic_class{};
  std::optional<unsigned> rdma_service_level{};
  /// Bytes a second over RDMA, read and written together. 0 is no limit.
  std::optional<std::uint64_t> rdma_rate{};
  /// The most bytes that are on their way to this client over RDMA.
  std::optional<std::uint64_t> in_flight{};
  /// Whether NICs reach registered GPU memory: "auto", "on" (or else registering fails) or "off".
  std::optional<std::string> gpudirect{};
  /// Pins the slabs of nodes on this machine, so that a GPU copies from them with no staging.
  std::optional<bool> pin_slabs{};
  /// A file that `read_machine` reads, for where this machine hides which NIC is near which GPU.
  std::optional<std::string> topology{};
  /// The file with a tenant's token, which is read again for each new connection. Empty for none.
  std::optional<std::string> token_file{};
  /// The file with the nodes' secret, which makes this client the administrator instead.
  std::optional<std::string> secret_file{};
  /// Keeps TCP data under TLS, as control requests always are where there is a secret.
  std::optional<bool> tls_data{};
  /// A file for a Perfetto trace of this connection's fetches, copies and waits.
  std::optional<std::string> trace{};
  /// For the transport dpdk: a PCI address or a virtual device, and the port's "IPV4/PREFIX". A
  /// process has one port, which all of its connections and nodes share.
  std::optional<std::string> dpdk_port{};
  std::optional<std::string> dpdk_address{};
  /// The router to nodes in other subnets.
  std::optional<std::string> dpdk_gateway{};
  std::optional<unsigned> dpdk_mtu{};
  /// More arguments for DPDK, with spaces between them.
  std::optional<std::string> dpdk_args{};
  /// "cuda:N", to which reads then go through gpudev and not through staging.
  std::optional<std::string> dpdk_gpu{};
};

struct ServeOptions {
  /// The bytes to lend, checksums included. It has no default.
  std::optional<std::uint64_t> memory{};
  /// HOST:PORT. Port 0 picks a free one.
  std::optional<std::string> listen{};
  /// The HOST or HOST:PORT by which others reach this node, if it differs from `listen`.
  std::optional<std::string> advertise{};
  /// The URL of any node of the pool to join. Without it or `etcd` the node starts a pool.
  std::optional<std::string> join{};
  /// "URL[,URL...]": the members of the etcd that holds the catalog.
  std::optional<std::string> etcd{};
  /// What the pool's keys in etcd begin with.
  std::optional<std::string> etcd_prefix{};
  /// PEM files: the authority that signed etcd's certificate, and this node's certificate and key.
  std::optional<std::string> etcd_ca{};
  std::optional<std::string> etcd_cert{};
  std::optional<std::string> etcd_key{};
  /// A folder that outlives the node. It keeps the pool's identity and the built-in catalog.
  std::optional<std::string> state{};
  /// A folder on a fast disk, to which cold slabs move when `memory` is full.
  std::optional<std::string> spill{};
  /// The bytes of slabs that may lie there, which the node lends on top of `memory`.
  std::optional<std::uint64_t> spill_size{};
  /// The node's failure domain, if that is not its machine.
  std::optional<std::string> zone{};
  /// "LABEL[,LABEL...]", for CreateOptions::label.
  std::optional<std::string> labels{};
  /// Allows an address other than loopback with no secret. Whoever reaches it can do everything.
  std::optional<bool> insecure{};
  std::optional<unsigned> threads{};
  std::optional<Duration> spin{};
  /// How long a silent writer keeps others from opening its regions for writing.
  std::optional<Duration> lease_timeout{};
  /// How long a silent owner keeps its scratch regions.
  std::optional<Duration> scratch_timeout{};
  /// How long this node may be silent before it counts as down and its pieces are rebuilt.
  std::optional<Duration> node_timeout{};
  /// Bytes a second that this node rebuilds or takes over from others. 0 is no limit.
  std::optional<std::uint64_t> repair_rate{};
  /// Bytes a second of its own memory that it checks. 0 is never.
  std::optional<std::uint64_t> scrub_rate{};
  /// How long Node::drain may take.
  std::optional<Duration> drain_timeout{};
  /// When its machine or cgroup has less available than this, it moves slabs away.
  std::optional<std::uint64_t> headroom{};
  /// Over how long a new node comes to take its full share of the load.
  std::optional<Duration> ramp{};
  /// The NUMA node for its slabs and threads: a number, "off", or "auto" for that of its NIC.
  std::optional<std::string> numa{};
  /// "auto", "off" or "DEVICE[:PORT],...". Those that are named must work.
  std::optional<std::string> rdma_devices{};
  /// The file with the secret that all nodes of the pool share. Clients then need a token.
  std::optional<std::string> secret_file{};
  /// Keeps all clients' TCP data under TLS, and offers no RDMA.
  std::optional<bool> tls_data{};
  /// Bytes a second that its link carries each way, which tenants share by weight. 0 is no limit.
  std::optional<std::uint64_t> bandwidth{};
  /// HOST:PORT for Prometheus metrics and health probes over HTTP.
  std::optional<std::string> metrics{};
  /// As in ConnectOptions. With a port, it serves the transport dpdk too.
  std::optional<std::string> dpdk_port{};
  std::optional<std::string> dpdk_address{};
  std::optional<unsigned> dpdk_mtu{};
  std::optional<std::string> dpdk_args{};
};

}  // namespace farspan
