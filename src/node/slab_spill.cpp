// A slab's dealings with the spill disk: requests while it is there, and the moves to and fro.
//
// A move goes group by group while requests go on. A group that has been copied is in both places,
// and takes writes in both. So a window never shows an outdated block, and a move that fails is
// undone by dropping the copy.

#include <sys/stat.h>

#include <cstring>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "node/slab.hpp"

namespace farspan::node {
namespace {

using codec::kBlockBytes;
using codec::Trailer;
using protocol::kGroupBlocks;

/// A request to the disk costs about as much as moving this much more.
constexpr std::uint64_t kSeekBytes = 32_KiB;
/// The time of a slab's last use is no finer, so that its cache line stays shared between threads.
constexpr Duration kUseGrain = 50ms;

}  // namespace

void Slab::note_use() {
  if (disk_ == nullptr) return;
  const Clock::time_point now = Clock::now();
  if (now - used_at() > kUseGrain) used_at_.store(now, std::memory_order_relaxed);
}

void Slab::note_demand(std::uint32_t block, std::uint32_t count) {
  // A scan does not come back, however small its requests are.
  const bool goes_on = demand_end_.exchange(block + count) == block;
  const std::uint64_t bytes =
      std::max<std::uint64_t>(count * kBlockBytes, goes_on ? 0 : kSeekBytes);
  if (demand_.fetch_add(bytes) == 0) demand_since_ = Clock::now();
}

Slab::Locks Slab::lock_disk_latches() {
  Locks locks;
  for (std::size_t i = 0; i < locks.size(); ++i) locks.at(i) = DiskLock(disk_latches_.at(i));
  return locks;
}

Slab::DiskLock Slab::lock_unless_hung(std::timed_mutex& latch) const {
  DiskLock lock(latch, std::defer_lock);
  // By the system clock, because the thread sanitizer does not know the call for the steady one.
  while (!lock.try_lock_until(std::chrono::system_clock::now() + 20ms)) {
    if (disk_ != nullptr) disk_->check_not_hung();
  }
  return lock;
}

std::uint32_t Slab::group_size(std::uint32_t block) const {
  const std::uint32_t first = block - block % kGroupBlocks;
  const std::uint32_t size = blocks();
  return std::min(size - std::min(size, first), kGroupBlocks);
}

Slab::View Slab::view_of(const DiskQueue& queue, std::uint32_t block) {
  return {queue.trailers() + block % kGroupBlocks, queue.block(block % kGroupBlocks)};
}

void Slab::copy_to_image(DiskQueue& queue, std::uint32_t block, std::uint32_t count) const {
  std::memset(queue.image(), 0, DiskQueue::kTrailerBytes);
  std::memcpy(queue.image(), trailers(block - block % kGroupBlocks),
              group_size(block) * sizeof(Trailer));
  std::memcpy(view_of(queue, block).data, data(block), count * kBlockBytes);
}

void Slab::copy_from_image(const DiskQueue& queue, std::uint32_t block, std::uint32_t count) {
  const View image = view_of(queue, block);
  codec::copy_past_cache(data(block), image.data, count * codec::kBlockBytes);
  std::memcpy(trailers(block), image.trailers, count * sizeof(Trailer));
}

bool Slab::is_intact(View view, std::uint32_t block, std::uint32_t count) const {
  return codec::verify(view.data, view.trailers, place_.advanced(block), count) == count;
}

std::optional<bool> Slab::read_spilled(std::uint32_t block, std::uint32_t count, Part part,
                                       std::byte* out) {
  const DiskLock lock(disk_latch(block));
  if (!is_spilled()) return std::nullopt;
  check_range(block, count);
  if (block < end_in_ram_) return copy_out(view_of(block), block, count, part, out);
  const SpillDisk::Turn queue(*disk_);
  // What the disk fails to read matches no checksum, and is dealt with like other damage.
  static_cast<void>(spill_file_->load(*queue, block, part == Part::trailers ? 0 : count));
  return copy_out(view_of(*queue, block), block, count, part, out);
}

bool Slab::change_spilled(std::uint32_t block, std::uint32_t count, const Load& load,
                          const std::function<void(View)>& change) {
  const DiskLock lock(disk_latch(block));
  if (!is_spilled()) return false;
  check_range(block, count);
  if (block >= end_on_disk_) {
    change(view_of(block));
    return true;
  }
  const bool is_in_ram = block < end_in_ram_;
  const SpillDisk::Turn queue(*disk_);
  std::optional<std::string> problem;
  if (is_in_ram) {
    copy_to_image(*queue, block, count);
  } else {
    problem = load(*queue);
  }
  const View image = view_of(*queue, block);
  change(image);
  // What could not be read just now may be sound, so the zeros in its place must not be saved.
  if (problem && !(is_intact(image, block, count) &&
                   std::all_of(queue->trailers(), queue->trailers() + group_size(block),
                               std::mem_fn(&Trailer::is_known)))) {
    fail(ErrorCode::unavailable, "{}", *problem);
  }
  spill_file_->update(*queue, block, count);
  if (is_in_ram) copy_from_image(*queue, block, count);
  return true;
}

bool Slab::write_spilled(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                         const std::byte* in) {
  const auto load = [&](DiskQueue& queue) {
    auto problem = spill_file_->load(queue, block, 0);
    // The old blocks are needed only to tell whether a later version is genuine.
    for (std::uint32_t i = 0; i < count && !problem; ++i) {
      Trailer fresh;
      std::memcpy(&fresh, in + i * sizeof fresh, sizeof fresh);
      if (view_of(queue, block).trailers[i].version() <= fresh.version()) continue;
      problem = spill_file_->load(queue, block, count);
      break;
    }
    if (problem) fail(ErrorCode::unavailable, "{}", *problem);
    return problem;
  };
  return change_spilled(block, count, load, [&](View view) {
    store(view, epoch, block, count, in);
    recent_writes_[block / kGroupBlocks].note(block, count, view.trailers->version());
  });
}

std::optional<bool> Slab::install_spilled(std::uint32_t epoch, std::uint32_t block,
                                          std::span<const Trailer> fresh,
                                          const std::byte* blocks_in) {
  std::optional<bool> is_whole;
  change_spilled(
      block, fresh.size(),
      [&](DiskQueue& queue) { return spill_file_->load(queue, block, fresh.size()); },
      [&](View view) { is_whole = merge(view, epoch, block, fresh, blocks_in); });
  return is_whole;
}

void Slab::start_on_disk(const std::function<void()>& before_step) {
  spill_file_ = std::make_unique<SpillFile>(*disk_, capacity_);
  recent_writes_.resize(divide_up(capacity_, kGroupBlocks));
  is_spilled_ = true;
  end_in_ram_ = 0;
  end_on_disk_ = capacity_;
  for (std::uint32_t block = 0; is_filled_ && block < capacity_; block += kGroupBlocks) {
    before_step();
    const SpillDisk::Turn queue(*disk_);
    std::memset(queue->image(), 0, DiskQueue::kTrailerBytes);
    codec::stamp_unwritten(place_.advanced(block), {queue->trailers(), group_size(block)});
    spill_file_->save(*queue, block, 0);
  }
}

bool Slab::spill(const std::function<void()>& before_step) {
  const std::uint32_t size = blocks();
  if (size == 0) return false;
  auto file = std::make_unique<SpillFile>(*disk_, size);
  {
    const Locks locks = lock_disk_latches();
    if (blocks() != size) return false;
    is_spilled_ = true;
    wait_for_requests();
    // Only requests in RAM know to wait for a writer's repeat.
    for (Latch& each : latches_) {
      const Lock lock(each.mutex);
      if (each.spoiled_until(0, capacity_)) is_spilled_ = false;
    }
    if (!is_spilled_) return false;
    spill_file_ = std::move(file);
    recent_writes_.resize(divide_up(capacity_, kGroupBlocks));
  }
  try {
    for (std::uint32_t block = 0; block < size; block += kGroupBlocks) {
      before_step();
      const DiskLock lock(disk_latch(block));
      const std::uint32_t count = group_size(block);
      if (count == 0) break;
      const SpillDisk::Turn queue(*disk_);
      copy_to_image(*queue, block, count);
      spill_file_->save(*queue, block, count);
      end_on_disk_ = block + count;
    }
  } catch (const std::exception&) {
    settle_in_ram();
    throw;
  }
  settle_on_disk();
  return true;
}

void Slab::bring_back(const std::function<void()>& before_step) {
  try {
    for (std::uint32_t block = 0; block < capacity_; block += kGroupBlocks) {
      before_step();
      const DiskLock lock(disk_latch(block));
      const std::uint32_t count = group_size(block);
      if (count == 0) break;
      populate(block, count);
      const SpillDisk::Turn queue(*disk_);
      auto problem = spill_file_->load(*queue, block, count);
      // Once more, since the file is about to go. What is damaged then stays so, and is found in
      // RAM.
      if (problem || !is_intact(view_of(*queue, block), block, count))
        problem = spill_file_->load(*queue, block, count);
      if (problem) fail(ErrorCode::system, "{}", *problem);
      copy_from_image(*queue, block, count);
      end_in_ram_ = block + count;
    }
  } catch (const std::exception&) {
    settle_on_disk();
    throw;
  }
  settle_in_ram();
}

void Slab::settle_in_ram() {
  std::unique_ptr<SpillFile> file;  // Closing it is slow, so it outlives the locks.
  const Locks locks = lock_disk_latches();
  file = std::move(spill_file_);
  end_in_ram_ = capacity_;
  end_on_disk_ = 0;
  const std::lock_guard grant(grant_mutex_);
  if (blocks() != 0 && !is_registered_) register_memory(false);
  used_at_ = Clock::now();
  forget_demand();
  is_spilled_ = false;
}

/// No write may reach the disk alone while a window or a NIC can still read the old block.
void Slab::settle_on_disk() {
  const Locks locks = lock_disk_latches();
  end_in_ram_ = 0;
  {
    const std::lock_guard grant(grant_mutex_);
    deregister_memory();
  }
  keeps_its_pages_ = !punch(0, memory_.size());
  forget_demand();
}

void Slab::sweep() {
  struct stat facts {};
  if (is_spilled() && !keeps_its_pages_ && fstat(fd(), &facts) == 0 && facts.st_blocks != 0) {
    keeps_its_pages_ = !punch(0, memory_.size());
  }
}

void Slab::flush_strays() {
  if (!is_spilled()) return;
  {
    const DiskLock lock(disk_latch(0));
    if (!spill_file_ || !spill_file_->has_strays()) return;
  }
  const Locks locks = lock_disk_latches();
  const SpillDisk::Turn queue(*disk_);
  if (spill_file_) spill_file_->flush_strays(*queue);
}

}  // namespace farspan::node
