#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "farspan/farspan.hpp"
#include "support/cluster.hpp"
#include "support/etcd.hpp"
#include "support/expect_error.hpp"

namespace farspan {

inline void PrintTo(Transport transport, std::ostream* out) { *out << to_string(transport); }

}  // namespace farspan

namespace farspan::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

inline constexpr std::uint64_t kBlock = 4_KiB;
inline const OpenOptions kForWriting{.mode = Mode::write};

/// How much longer things take than natively. RDMA runs in an emulated machine.
inline int slowdown() { return node_rdma_devices() ? 5 : 1; }

Bytes read_range(const Region& region, std::uint64_t offset, std::uint64_t size);
inline Bytes read_all(const Region& region) { return read_range(region, 0, region.size()); }
Bytes slice(const Bytes& bytes, std::uint64_t offset, std::uint64_t size);

/// Compares without printing megabytes.
::testing::AssertionResult same(const Bytes& actual, const Bytes& expected);

std::uint64_t used_bytes(const Pool& pool);

/// Writes at random places of a region of zeros, and checks reads, until it is finished.
class Load {
 public:
  explicit Load(Region& region);
  ~Load();
  void await_progress() const;
  /// Returns what the region should hold.
  Bytes finish();

 private:
  Bytes model_;
  std::atomic<bool> is_over_ = false;
  std::atomic<std::uint64_t> rounds_ = 0;
  std::thread thread_;
};

/// The memory that a process's slabs really take, according to the kernel.
std::uint64_t slab_memory(pid_t node, std::string_view memfd = "farspan-slab");

/// A made-up /proc for NodeSettings::system_root. It starts with 1 GiB available.
class MadeUpMemory {
 public:
  MadeUpMemory();
  [[nodiscard]] std::string root() const { return root_ / ""; }
  void set_available(std::uint64_t bytes) const;

 private:
  TemporaryFolder root_;
};

/// Lets `change` edit the first slab of a node behind its back: the blocks, then their trailers.
void tamper(pid_t node, const std::function<void(std::span<std::byte>)>& change,
            std::string_view memfd = "farspan-slab");

/// Runs `body` in a forked child, which is killed with this object. The child calls `say` to send
/// the parent one byte.
class Child {
 public:
  using Say = std::function<void(char)>;
  explicit Child(const std::function<void(const Say&)>& body);
  ~Child();
  [[nodiscard]] pid_t pid() const { return pid_; }
  /// 0 if the child ended first.
  [[nodiscard]] char hear() const;
  void signal(int number) const;

 private:
  pid_t pid_;
  int pipe_;
};

/// Those that can be tested where this runs.
inline std::vector<Transport> every_transport() {
  if (node_rdma_devices()) return {Transport::rdma};
  if (is_on_dpdk()) return {Transport::dpdk};
  return {Transport::shm, Transport::tcp};
}

/// Whether a node takes part in every read.
inline bool is_two_sided(Transport transport) {
  return transport == Transport::tcp || transport == Transport::dpdk;
}

/// Runs on every transport, against real node processes.
class EveryTransport : public ::testing::TestWithParam<Transport> {
 protected:
  void start(int nodes, std::uint64_t memory_each = 64_MiB, std::vector<std::string> flags = {}) {
    cluster.emplace(nodes, memory_each, std::move(flags));
  }

  /// Starts three nodes unless the test has started its own.
  Pool connect(ConnectOptions options = {}) {
    if (!cluster) start(3);
    options.transport = GetParam();
    if (!options.threads) options.threads = 2;
    if (!options.timeout) options.timeout = 60s;
    if (!options.hedge && slowdown() != 1) options.hedge = 500ms;
    return farspan::connect(cluster->url(), options);
  }

  /// A region that holds `data`.
  static Region filled(Pool& pool, std::string_view name, const Bytes& data) {
    Region region = pool.create(name, data.size());
    region.write(0, data).wait();
    return region;
  }

  /// Starts the catalog's host, and then nodes for `held` regions, any of which may be killed.
  void start_with_holders(unsigned count, std::vector<std::string> flags);
  std::size_t add_holder(std::vector<std::string> flags = {});
  static Region held(Pool& pool, std::string_view name, const Bytes& data, Redundancy redundancy);

  /// The running node that serves the most of a read of the whole region.
  Process& busiest(const Pool& pool, const Region& region);

  /// Whether the pool answers, and all its regions are healthy and at rest on nodes that run.
  bool is_whole_on_live_nodes(const Pool& pool);

  std::optional<Cluster> cluster;
};

}  // namespace farspan::test
