#pragma once

#include <map>
#include <memory>
#include <shared_mutex>
#include <unordered_map>
#include <vector>

#include "node/slab.hpp"

namespace farspan::node {

/// What the process needs beside its slabs: code, buffers and page tables.
constexpr std::uint64_t overhead(std::uint64_t memory) { return 48_MiB + memory / 256; }

/// What spilling adds to that: the disk's queues, strays, and requests that wait for the disk.
inline std::uint64_t spill_overhead(const NodeSettings& settings) {
  return settings.spill ? 64_MiB : 0;
}

/// Throws unless this machine, and this process's cgroup, can hold the node's `--memory` of slabs.
void check_lendable(const NodeSettings& settings);

/// A node's slabs. Those in RAM are within its `--memory`, and all of them within that and the size
/// of its spill disk together. Thread-safe.
class SlabTable {
 public:
  explicit SlabTable(std::uint64_t memory) : memory_(memory) {}
  /// Frees the memory even where clients still map it.
  ~SlabTable();

  /// Before the first slab is made.
  void set_site(const Slab::Site& site) { site_ = site; }
  /// Likewise. `make_way` has the stores give up what `free_ram` and `free_disk` no longer leave
  /// them. It is called before a slab takes its room, and may throw.
  void set_lodger(std::function<void()> make_way) { make_way_ = std::move(make_way); }
  [[nodiscard]] const Slab::Site& site() const { return site_; }
  [[nodiscard]] std::uint64_t memory() const { return memory_; }
  /// Null if the node has none.
  [[nodiscard]] SpillDisk* disk() const { return site_.disk; }

  /// Makes a slab, which can take seconds: in RAM if that has room, or else on the disk. Throws
  /// no_space rather than risk the OOM killer.
  void reserve(const protocol::SlabOrder& order, Slab::Start start);
  /// Makes reservations and moves that are under way, and later ones, fail.
  void stop_reserving() { is_stopping_ = true; }

  /// Null if there is no such slab.
  [[nodiscard]] std::shared_ptr<Slab> find(std::uint64_t slab) const;
  [[nodiscard]] std::map<std::uint64_t, std::shared_ptr<Slab>> of_region(
      std::uint64_t region) const;
  [[nodiscard]] std::vector<std::uint64_t> ids() const;
  [[nodiscard]] std::vector<std::uint64_t> regions() const;
  [[nodiscard]] std::uint64_t used() const;
  [[nodiscard]] std::uint64_t used_ram() const;
  [[nodiscard]] std::uint64_t free_ram() const { return memory_ - used_ram(); }
  /// 0 while the disk has a problem.
  [[nodiscard]] std::uint64_t free_disk() const;

  // One move at a time, of a slab that is in the other place. They return false if it is gone or
  // cannot move now, and throw if the disk fails. Either way it stays where it was.
  bool spill(std::uint64_t id);
  bool bring_back(std::uint64_t id);

  /// Cuts a slab down to at most `blocks`; 0 frees it.
  void shrink(std::uint64_t id, std::uint64_t blocks);

  /// Fills in the record's figures.
  void describe(protocol::NodeRecord& record) const;
  void count_corrupt_read() { ++corrupt_reads_; }

 private:
  struct Entry {
    std::shared_ptr<Slab> slab;
    /// What it is charged, and to which. A slab on the move is charged to RAM.
    std::uint64_t cost = 0;
    Slab::Tier tier = Slab::Tier::ram;
  };

  Slab::Tier charge(std::uint64_t cost);
  /// These two under `mutex_`.
  void refund(Slab::Tier tier, std::uint64_t bytes);
  void charge_to_disk(std::uint64_t id);
  void check_running() const;

  const std::uint64_t memory_;
  Slab::Site site_;
  std::function<void()> make_way_ = [] {};
  std::atomic<bool> is_stopping_{false};
  std::atomic<std::uint64_t> corrupt_reads_{0};

  mutable std::shared_mutex mutex_;
  std::uint64_t used_ = 0;  // Reservations under way too. This group is guarded by `mutex_`.
  std::uint64_t spilled_ = 0;
  std::unordered_map<std::uint64_t, Entry> slabs_;
  std::unordered_map<std::uint64_t, std::map<std::uint64_t, std::shared_ptr<Slab>>> regions_;
};

}  // namespace farspan::node
