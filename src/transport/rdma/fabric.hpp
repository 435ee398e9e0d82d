#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "protocol/rdma.hpp"
#include "transport/rdma/verbs.hpp"

namespace farspan::transport::rdma {

/// One bit for each NIC of a fabric.
using NicSet = std::uint32_t;
inline constexpr NicSet kAllNics = ~NicSet{0};

/// An open device.
struct Adapter {
  std::string name;
  std::size_t index = 0;
  ibv_device_attr limits{};
  Owned<ibv_context, &Verbs::close_device> context;

  /// Whether a failure carries the id of the work that failed, as on Mellanox's NICs and Soft-RoCE.
  /// irdma and bnxt_re give that of the oldest work since the last signalled one.
  [[nodiscard]] bool names_failed_work() const {
    return limits.vendor_id == 0x02c9 || limits.vendor_id == 0x15b3 || limits.vendor_id == 0xffffff;
  }
};

class Fabric;

/// A protection domain on each adapter. A key opens memory only to queue pairs of the same domain.
struct Domain {
  const Fabric& fabric;
  std::vector<Owned<ibv_pd, &Verbs::dealloc_pd>> handles{};  // By adapter.

  [[nodiscard]] ibv_pd* of(const Adapter& adapter) const { return handles[adapter.index].get(); }
};

/// One port of an adapter. Each call asks afresh, since addresses come and go with the link.
struct Nic {
  const Adapter* adapter = nullptr;
  std::uint8_t port = 0;
  /// The adapter's, and ":PORT" if that has several.
  std::string name;

  [[nodiscard]] ibv_port_attr state() const;
  [[nodiscard]] protocol::RdmaNic describe() const;
  /// These throw `unavailable`, with the fix, if the port is down or no longer has the address.
  void check_usable() const;
  [[nodiscard]] std::uint8_t index_of(const std::string& gid) const;

  struct Partition {
    std::uint16_t index = 0;
    std::uint16_t key = 0;
  };
  /// That one, or else the first in which the port is a full member, since limited members cannot
  /// talk to each other. Throws `unavailable` if the port is not in it.
  [[nodiscard]] Partition partition(std::optional<std::uint16_t> key) const;
};

/// The RDMA ports that a client or a node uses. Thread-safe. It outlives all that is made from it.
class Fabric {
 public:
  /// `devices` is the setting rdma-devices. Throws `unsupported`, with the cause and the fix,
  /// unless there is a port to use and every one that is named can be.
  explicit Fabric(const std::string& devices);
  ~Fabric() { await_background(); }

  [[nodiscard]] const std::vector<Nic>& nics() const { return nics_; }
  [[nodiscard]] const std::deque<Adapter>& adapters() const { return adapters_; }
  /// A tenant's, which is made when it is first asked for.
  [[nodiscard]] const Domain& domain(const std::string& tenant) const;
  /// That of a client, and of the default tenant.
  // NOLINTNEXTLINE(google-explicit-constructor): only nodes have more than one.
  operator const Domain&() const { return own_domain_; }
  /// As they were at most a moment ago.
  [[nodiscard]] std::vector<protocol::RdmaNic> describe();
  /// "mlx5_0, mlx5_1".
  [[nodiscard]] std::string names(NicSet set = kAllNics) const;

  /// Throws `unsupported`, with the fix, unless `total` bytes can be registered with every adapter
  /// in pieces of up to `largest`.
  void check_limits(std::uint64_t total, std::uint64_t largest) const;
  /// Throws `no_space`, with the fix, unless `reserve` could still be registered after `bytes`.
  void check_room(std::uint64_t bytes, std::uint64_t reserve) const;

  /// Runs `task` on a thread of its own, since resolving one dead address takes seconds and must
  /// hold up no other. Throws `busy` if too many are running.
  void in_background(std::function<void()> task);
  void await_background();

 private:
  void add(ibv_device& device, const std::vector<std::string>& wanted,
           std::vector<std::string>& obstacles);

  std::deque<Adapter> adapters_;
  std::vector<Nic> nics_;
  Domain own_domain_{*this};
  mutable std::mutex domains_mutex_;
  mutable std::map<std::string, Domain> domains_;  // Guarded by `domains_mutex_`.

  std::mutex described_mutex_;  // Guards the next two.
  std::vector<protocol::RdmaNic> described_;
  Clock::time_point described_at_;

  struct Task {
    std::thread thread;
    std::atomic<bool> is_over{false};
  };
  std::mutex mutex_;
  std::list<Task> tasks_;  // Guarded by `mutex_`.
};

/// Whether the kernel knows any RDMA device, usable or not.
bool kernel_has_devices();

/// The limit on locked memory and how to raise it, or nothing if none applies.
std::string describe_memlock();
/// As fail_errno, for a queue, whose memory a real NIC locks.
[[noreturn]] void fail_to_lock(std::string_view action);

/// From a port's file `rate`, or 0. Verbs of before 2023 say 400 Gb/s for anything faster.
std::uint32_t read_mbit_per_s(const std::string& path);

}  // namespace farspan::transport::rdma
