#include "node/store/shelves.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "topology/numa.hpp"

namespace farspan::node {

RamShelves::RamShelves(std::uint64_t shelf_bytes, std::size_t most, const Slab::Site& site,
                       std::string tenant)
    : shelf_bytes_(shelf_bytes),
      site_(site),
      tenant_(std::move(tenant)),
      writable_(make_memfd("farspan-store", most * shelf_bytes)),
      memory_(Pages::shared(writable_.get(), most * shelf_bytes, true)),
      keys_(most),
      is_in_use_(most) {
  if (site.numa_node) topology::prefer_node(memory_.data(), memory_.size(), *site.numa_node);
  file_ = reopen_for_clients(writable_.get());
}

void RamShelves::add(std::size_t shelf) {
  try {
    commit(writable_.get(), memory_, shelf * shelf_bytes_, shelf_bytes_);
    if (site_.fabric != nullptr) {
      try {
        keys_[shelf] = std::make_unique<transport::rdma::Registered>(
            site_.fabric->domain(tenant_), Buffer(data(shelf * shelf_bytes_), shelf_bytes_));
      } catch (const Error& error) {
        if (site_.needs_fabric) throw;
        log::warning("some of a store's values cannot be read by RDMA: {}", error.what());
      }
    }
  } catch (const Error&) {
    punch(shelf);
    throw;
  }
  is_in_use_[shelf] = 1;
}

void RamShelves::remove(std::size_t shelf) {
  keys_[shelf].reset();
  punch(shelf);
  is_in_use_[shelf] = 0;
}

void RamShelves::sweep() {
  struct stat facts {};
  const std::uint64_t in_use = std::count(is_in_use_.begin(), is_in_use_.end(), 1) * shelf_bytes_;
  if (fstat(fd(), &facts) != 0 || static_cast<std::uint64_t>(facts.st_blocks) * 512 <= in_use)
    return;
  for (std::size_t shelf = 0; shelf < is_in_use_.size(); ++shelf) {
    if (is_in_use_[shelf] == 0) punch(shelf);
  }
}

void RamShelves::punch(std::size_t shelf) const {
  fallocate(writable_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(shelf * shelf_bytes_), static_cast<off_t>(shelf_bytes_));
}

DiskShelves::DiskShelves(SpillDisk& disk)
    : disk_(disk),
      shelf_bytes_(std::clamp<std::uint64_t>(std::bit_floor(disk.size() / 128), 1_MiB, 16_GiB)),
      files_(disk.size() / shelf_bytes_) {}

void DiskShelves::transfer(const Stretches& stretches, bool writes, const Move& move) const {
  constexpr std::uint32_t kMostBytes = protocol::kGroupBlocks * codec::kBlockBytes;
  for (const Stretch& stretch : stretches) {
    const int file = files_[stretch.address / shelf_bytes_].get();
    for (std::uint32_t at = 0; at < stretch.bytes; at += kMostBytes) {
      const SpillDisk::Turn queue(disk_);
      const Buffer part(queue->image(), std::min(kMostBytes, stretch.bytes - at));
      const DiskQueue::Transfers transfers{{{part.data(), stretch.address % shelf_bytes_ + at,
                                             round_up(part.size(), codec::kBlockBytes)}}};
      if (writes) {
        move(stretch.offset + at, part);
        // The image still has the last transfer's bytes, which may be another tenant's.
        std::fill(part.data() + part.size(),
                  part.data() + round_up(part.size(), codec::kBlockBytes), std::byte{});
      }
      const int failure =
          writes ? queue->write(file, disk_.is_direct(), transfers) : queue->read(file, transfers);
      if (failure != 0)
        fail(ErrorCode::unavailable, "{}",
             disk_.note_problem(writes ? "be written" : "be read", failure));
      if (!writes) move(stretch.offset + at, part);
    }
  }
}

}  // namespace farspan::node
