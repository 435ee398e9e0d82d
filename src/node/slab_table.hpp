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

/// Throws unless this machine, and this process's cgroup, can hold `memory` bytes of slabs.
void check_lendable(std::uint64_t memory);

/// A node's slabs, within its `--memory`. Thread-safe.
class SlabTable {
 public:
  explicit SlabTable(std::uint64_t memory) : memory_(memory) {}
  /// Frees the memory even where clients still map it.
  ~SlabTable();

  /// Before the first slab is made.
  void set_site(const Slab::Site& site) { site_ = site; }

  /// Makes a slab, which can take seconds. Throws no_space rather than risk the OOM killer.
  void reserve(const protocol::SlabOrder& order, Slab::Start start);
  /// Makes reservations that are under way, and later ones, fail.
  void stop_reserving() { is_stopping_ = true; }

  /// Null if there is no such slab.
  [[nodiscard]] std::shared_ptr<Slab> find(std::uint64_t slab) const;
  [[nodiscard]] std::map<std::uint64_t, std::shared_ptr<Slab>> of_region(
      std::uint64_t region) const;
  [[nodiscard]] std::vector<std::uint64_t> ids() const;
  [[nodiscard]] std::vector<std::uint64_t> regions() const;
  [[nodiscard]] std::uint64_t used() const;

  /// Cuts a slab down to at most `blocks`; 0 frees it.
  void shrink(std::uint64_t id, std::uint64_t blocks);

  /// Fills in the record's figures.
  void describe(protocol::NodeRecord& record) const;
  void count_corrupt_read() { ++corrupt_reads_; }

 private:
  const std::uint64_t memory_;
  Slab::Site site_;
  std::atomic<bool> is_stopping_{false};
  std::atomic<std::uint64_t> corrupt_reads_{0};
  std::mutex shrink_mutex_;

  mutable std::shared_mutex mutex_;
  std::uint64_t used_ = 0;  // Reservations under way too. This group is guarded by `mutex_`.
  std::unordered_map<std::uint64_t, std::shared_ptr<Slab>> slabs_;
  std::unordered_map<std::uint64_t, std::map<std::uint64_t, std::shared_ptr<Slab>>> regions_;
};

}  // namespace farspan::node
