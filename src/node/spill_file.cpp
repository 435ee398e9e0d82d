#include "node/spill_file.hpp"

#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::node {
namespace {

using codec::kBlockBytes;
using protocol::kGroupBlocks;

std::uint64_t spill_file_bytes(std::uint32_t blocks) {
  return divide_up(blocks, kGroupBlocks) * DiskQueue::kTrailerBytes + blocks * kBlockBytes;
}

DiskQueue::Transfers transfers_for(const DiskQueue& queue, std::uint32_t block,
                                   std::uint32_t count) {
  const std::uint64_t group_at = block / kGroupBlocks * DiskQueue::kGroupBytes;
  std::byte* first = queue.block(block % kGroupBlocks);
  return {{{queue.image(), group_at, DiskQueue::kTrailerBytes},
           {first, group_at + (first - queue.image()), count * kBlockBytes}}};
}

}  // namespace

SpillFile::SpillFile(SpillDisk& disk, std::uint32_t blocks)
    : disk_(disk), file_(disk.make_file(spill_file_bytes(blocks))) {
  const SpillDisk::Turn queue(disk_);
  std::memset(queue->image(), 0, DiskQueue::kTrailerBytes);
  sums_.assign(divide_up(blocks, kGroupBlocks), sum_trailers(*queue));
}

SpillFile::Sums SpillFile::sum_trailers(const DiskQueue& queue) {
  Sums sums{};
  codec::sum(queue.image(), sums.size(), sums.data());
  return sums;
}

int SpillFile::read(DiskQueue& queue, const DiskQueue::Transfers& transfers) const {
  const int failure = queue.read(file_.get(), transfers);
  const std::lock_guard lock(mutex_);
  std::size_t lacking = 0;
  for (const auto& [data, offset, size] : transfers) {
    lacking += size;
    for (auto stray = strays_.lower_bound(offset);
         stray != strays_.end() && stray->first < offset + size; ++stray) {
      std::memcpy(data + (stray->first - offset), stray->second.data(), kBlockBytes);
      lacking -= kBlockBytes;
    }
  }
  return lacking == 0 ? 0 : failure;
}

std::optional<std::string> SpillFile::load(DiskQueue& queue, std::uint32_t block,
                                           std::uint32_t count) {
  const DiskQueue::Transfers transfers = transfers_for(queue, block, count);
  const Sums& saved = sums_[block / kGroupBlocks];
  int failure = read(queue, transfers);
  if (sum_trailers(queue) != saved) {
    // The fault may have been on the way, and the next write would make it last.
    failure = read(queue, transfers);
    const Sums found = sum_trailers(queue);
    for (std::size_t page = 0; page < kTrailerPages; ++page) {
      if (found.at(page) != saved.at(page))
        std::memset(queue.image() + page * kBlockBytes, 0, kBlockBytes);
    }
  }
  if (failure == 0) return std::nullopt;
  return disk_.note_problem("be read", failure);
}

void SpillFile::save(DiskQueue& queue, std::uint32_t block, std::uint32_t count) {
  if (const int number =
          queue.write(file_.get(), disk_.is_direct(), transfers_for(queue, block, count))) {
    fail(ErrorCode::no_space, "{}", disk_.note_problem("be written", number));
  }
  sums_[block / kGroupBlocks] = sum_trailers(queue);
}

void SpillFile::update(DiskQueue& queue, std::uint32_t block, std::uint32_t count) {
  // Beforehand, since a write that fails may have destroyed the old blocks. A writer that gets this
  // code goes on without the slab if its region can.
  if (!disk_.has_room_for_strays()) {
    fail(ErrorCode::unavailable, "{}; mend the disk or drain the node", disk_.problem());
  }
  const DiskQueue::Transfers transfers = transfers_for(queue, block, count);
  const int failure = queue.write(file_.get(), disk_.is_direct(), transfers);
  if (failure != 0) disk_.note_problem("be written", failure);
  sums_[block / kGroupBlocks] = sum_trailers(queue);
  const std::lock_guard lock(mutex_);
  const std::int64_t before = std::ssize(strays_);
  for (const auto& [data, offset, size] : transfers) {
    strays_.erase(strays_.lower_bound(offset), strays_.lower_bound(offset + size));
    for (std::size_t at = 0; failure != 0 && at < size; at += kBlockBytes) {
      std::memcpy(strays_[offset + at].data(), data + at, kBlockBytes);
    }
  }
  disk_.count_strays(std::ssize(strays_) - before);
}

bool SpillFile::has_strays() const {
  const std::lock_guard lock(mutex_);
  return !strays_.empty();
}

void SpillFile::flush_strays(DiskQueue& queue) {
  const std::lock_guard lock(mutex_);
  while (!strays_.empty()) {
    const auto& [offset, page] = *strays_.begin();
    std::memcpy(queue.image(), page.data(), kBlockBytes);
    if (queue.write(file_.get(), disk_.is_direct(), {{{queue.image(), offset, kBlockBytes}}}) != 0)
      return;
    strays_.erase(strays_.begin());
    disk_.count_strays(-1);
  }
}

void SpillFile::shrink(std::uint32_t blocks) {
  const std::uint64_t size = spill_file_bytes(blocks);
  // If this fails, the room comes back when the slab is freed.
  if (ftruncate(file_.get(), static_cast<off_t>(size)) != 0) disk_.note_problem("free room", errno);
  const std::lock_guard lock(mutex_);
  const std::int64_t before = std::ssize(strays_);
  strays_.erase(strays_.lower_bound(size), strays_.end());
  disk_.count_strays(std::ssize(strays_) - before);
}

}  // namespace farspan::node
