#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/device.hpp"
#include "farspan/options.hpp"
#include "farspan/redundancy.hpp"

namespace farspan {

/// `degraded`: all bytes can be read, but some would survive fewer losses than was asked for.
/// `lost`: some cannot be read. It ends if a silent node comes back, or damage is written over.
enum class Health { healthy, degraded, lost };

FARSPAN_API std::string_view to_string(Health health) noexcept;

struct RegionInfo {
  /// Empty for a scratch region.
  std::string name{};
  std::uint64_t size = 0;
  Health health = Health::healthy;
  /// The addresses of the nodes that hold it.
  std::vector<std::string> nodes{};
  bool has_writer = false;
  Redundancy redundancy{};
  std::string label{};
  /// Why it is not healthy, in words.
  std::string problem{};
  /// Its slabs that are being rebuilt or moved.
  std::uint64_t moving_slabs = 0;
  /// Its owner, and for the owner and the administrator, the tenants that it is shared with.
  std::string tenant{};
  std::vector<std::string> readers{};
  bool encrypted = false;
};

struct NodeInfo {
  /// HOST:PORT.
  std::string address{};
  /// False while its heartbeats are missing.
  bool up = false;
  bool hosts_catalog = false;
  /// What it lends, and how much of that regions hold, checksums included.
  std::uint64_t memory_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t slabs = 0;
  /// How often a read or a scrub has found that its memory did not match the checksum.
  std::uint64_t corrupt_reads = 0;
  /// Its machine's name.
  std::string host{};
  std::string zone{};
  std::vector<std::string> labels{};
  /// It takes no new slabs in either case: it is being drained, or its machine is short of memory.
  bool draining = false;
  bool under_pressure = false;
  /// How much of `memory_bytes` is its spill disk, and how much of `used_bytes` lies there now.
  std::uint64_t spill_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  /// What stores take of the rest, in RAM and on that disk. They give it up when regions need it.
  std::uint64_t store_bytes = 0;
  std::uint64_t store_keys = 0;
};

struct StoreInfo {
  std::string name{};
  std::string fingerprint{};
  unsigned copies = 1;
  std::string label{};
  std::string tenant{};
  bool encrypted = false;
};

/// A token that has not been revoked. Times are seconds since 1970.
struct TokenInfo {
  /// Counts the tenant's tokens from 1.
  std::uint64_t number = 0;
  std::uint64_t issued = 0;
  /// 0 unless it has been rotated out, and works only until then.
  std::uint64_t expires = 0;
};

struct TenantInfo {
  std::string name{};
  /// 0 is no limit.
  std::uint64_t quota_bytes = 0;
  unsigned weight = 1;
  /// What its regions take of the quota, copies and parity included. Its stores may have the rest.
  std::uint64_t used_bytes = 0;
  std::vector<TokenInfo> tokens{};
};

/// What one node holds of one region.
struct Holding {
  /// Empty for a scratch region. Its id, if the catalog could not be asked.
  std::string region{};
  std::uint64_t bytes = 0;
  /// Whether the region stays readable without it.
  bool redundant = false;
  /// False if the catalog could not be asked and may come back: the region's fate is unknown.
  bool known = true;
};

/// The administrator sees all. A tenant sees the nodes, itself, and what it owns or may read.
struct PoolStatus {
  std::vector<NodeInfo> nodes{};
  /// Scratch regions too.
  std::vector<RegionInfo> regions{};
  std::vector<StoreInfo> stores{};
  std::vector<TenantInfo> tenants{};
};

/// One of this client's NICs, and the NIC of a node that it talks to.
struct RailInfo {
  std::string nic{};
  std::string remote_nic{};
  bool up = false;
  /// Why it is down.
  std::string problem{};
  /// Read and written so far, and how many of those were copied for want of a registration.
  std::uint64_t bytes = 0;
  std::uint64_t bytes_staged = 0;
  /// What large transfers of one thread reached lately, and the slower port's speed.
  double gb_per_s = 0;
  double link_gb_per_s = 0;
};

/// How this client reaches one node.
struct Path {
  std::string node{};
  /// Never Transport::automatic.
  Transport transport = Transport::tcp;
  std::string reason{};
  /// Whole blocks moved so far.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// Empty unless RDMA has been tried.
  std::vector<RailInfo> rails{};
};

/// How bytes get between a NIC and a buffer. With `staging` they are copied through pinned host
/// memory. `pinned` is for host buffers, the next two are GPUDirect RDMA, and `gpudev` is DPDK's.
enum class Method { staging, pinned, dma_buf, peermem, gpudev };

/// "staging", "pinned", "dma-buf", "peermem" or "gpudev".
FARSPAN_API std::string_view to_string(Method method) noexcept;

/// Bytes that went through staging for one reason.
struct Detour {
  std::string reason{};
  std::uint64_t bytes = 0;
};

/// How this client reaches one GPU.
struct Route {
  Device device{};
  /// Of the buffer that was registered last.
  Method method = Method::staging;
  std::string reason{};
  /// The NICs that it uses while any of them works.
  std::vector<std::string> nics{};
  /// By the machine graph. 0 if that does not say.
  double expected_gb_per_s = 0;
  /// Whole blocks moved so far, without staging and with it.
  std::uint64_t bytes_direct = 0;
  std::uint64_t bytes_staged = 0;
  std::vector<Detour> detours{};
};

}  // namespace farspan
