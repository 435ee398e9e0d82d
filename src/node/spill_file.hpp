#pragma once

#include <map>

#include "node/spill_disk.hpp"

namespace farspan::node {

/// One slab's blocks and trailers on the spill disk, group after group.
///
/// Calls move all trailers of one group, and `count` of its blocks from the slab's `block` on,
/// between the file and their places in a queue's image. Calls for different groups may run at
/// once; those without a group run alone.
class SpillFile {
 public:
  /// All its blocks and trailers are zeros. Throws no_space.
  SpillFile(SpillDisk& disk, std::uint32_t blocks);
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile() { disk_.count_strays(-std::ssize(strays_)); }

  /// Trailers that are not the ones saved last come back as zeros, which match no block. So does
  /// what the disk fails to read; then the disk's problem is returned.
  [[nodiscard]] std::optional<std::string> load(DiskQueue& queue, std::uint32_t block,
                                                std::uint32_t count);

  /// For blocks that are safe elsewhere. Throws no_space, after which the group is unknown.
  void save(DiskQueue& queue, std::uint32_t block, std::uint32_t count);
  /// For a write. What the disk does not take is kept in RAM, as strays. If there are too many of
  /// those, it throws `unavailable` and changes nothing.
  void update(DiskQueue& queue, std::uint32_t block, std::uint32_t count);

  [[nodiscard]] bool has_strays() const;
  /// Writes them, as far as the disk lets it.
  void flush_strays(DiskQueue& queue);
  void shrink(std::uint32_t blocks);

 private:
  static constexpr std::size_t kTrailerPages = DiskQueue::kTrailerBytes / codec::kBlockBytes;
  using Sums = std::array<std::uint32_t, kTrailerPages>;

  static Sums sum_trailers(const DiskQueue& queue);
  int read(DiskQueue& queue, const DiskQueue::Transfers& transfers) const;

  SpillDisk& disk_;
  Descriptor file_;
  /// By group, of each page of its trailers. A block that the disk has put back to an earlier state
  /// along with its trailer would match that trailer, but not these.
  std::vector<Sums> sums_;
  mutable std::mutex mutex_;
  /// Pages that stand in for those of the file, by offset. Guarded by `mutex_`.
  std::map<std::uint64_t, std::array<std::byte, codec::kBlockBytes>> strays_;
};

}  // namespace farspan::node
