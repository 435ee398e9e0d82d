#include "node/slab.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "control/placement.hpp"
#include "node/fencing.hpp"
#include "node/memfd.hpp"
#include "topology/numa.hpp"

namespace farspan::node {
namespace {

using codec::kBlockBytes;
using codec::Trailer;

constexpr std::size_t kStepBytes = 32_MiB;
/// From this size a write goes past the cache, which it would only flush.
constexpr std::size_t kStreamingBytes = 64_KiB;

void raise_to(std::atomic<std::uint32_t>& value, std::uint32_t least) {
  for (std::uint32_t known = value; known < least && !value.compare_exchange_weak(known, least);) {
  }
}

constexpr Duration kRewriteWait = std::chrono::seconds(2);

[[noreturn]] void fail_damaged() {
  fail(ErrorCode::corrupt,
       "a write arrived damaged, or its buffer changed while it was being sent");
}

}  // namespace

void fail_gone() { fail(ErrorCode::lost, "its slab has been removed or moved"); }

Slab::Slab(const protocol::SlabOrder& order, Start start, Tier tier, const Site& site,
           const std::function<void(std::uint64_t)>& before_step)
    : place_{order.region, order.piece, 0},
      owner_(order.tenant),
      capacity_(order.blocks),
      blocks_(order.blocks),
      epoch_(order.epoch),
      is_filled_(start == Start::unwritten),
      fabric_(site.fabric),
      disk_(site.disk),
      end_in_ram_(order.blocks) {
  const std::size_t size = control::slab_cost(capacity_);
  const Descriptor writable = make_memfd("farspan-slab", size);
  const int fd = writable.get();
  memory_ = Pages::shared(fd, size, true);
  // The policy belongs to the file, so it also holds for pages that do not come by this mapping.
  if (site.numa_node) topology::prefer_node(memory_.data(), size, *site.numa_node);
  if (tier == Tier::disk) {
    start_on_disk([&] { before_step(0); });
  } else {
    for (std::size_t at = 0; at < size; at += kStepBytes) {
      before_step(size - at);
      commit(fd, memory_, at, std::min(kStepBytes, size - at));
    }
    if (is_filled_) codec::stamp_unwritten(place_, {trailers(0), capacity_});
  }

  file_ = reopen_for_clients(fd);
  if (tier == Tier::ram) register_memory(site.needs_fabric);
}

/// What `commit` does, for one group and through the mapping, since no descriptor can write any
/// more.
void Slab::populate(std::uint32_t block, std::uint32_t count) {
  const auto take = [this](const void* start, std::size_t size) {
    const std::size_t from = static_cast<const std::byte*>(start) - memory_.data();
    const std::size_t lead = from % sysconf(_SC_PAGESIZE);
    while (madvise(memory_.data() + from - lead, lead + size, kPopulateWrite) != 0 &&
           errno != EINVAL) {
      if (errno != EINTR) fail_errno("reserve memory");
    }
  };
  const std::size_t at = block * kBlockBytes;
  if (at % kHugePageBytes == 0 && at + kHugePageBytes <= blocks() * kBlockBytes) {
    take(data(block), 1);
    madvise(data(block), kHugePageBytes, kCollapse);
  }
  take(data(block), count * kBlockBytes);
  take(trailers(block), count * sizeof(Trailer));
}

bool Slab::Latch::is_clear(std::uint32_t block, std::uint32_t count) const {
  return std::none_of(landings.begin(), landings.end(), [&](const auto& landing) {
    return landing.first < std::uint64_t{block} + count && block < landing.second;
  });
}

void Slab::Latch::await_clear(Lock& lock, std::uint32_t block, std::uint32_t count) {
  ++waiters;
  landed.wait(lock, [&] { return is_clear(block, count); });
  --waiters;
}

std::optional<Clock::time_point> Slab::Latch::spoiled_until(std::uint32_t block,
                                                            std::uint32_t count) const {
  for (const Spoilage& each : spoiled) {
    if (each.first < std::uint64_t{block} + count && block < each.end && each.until > Clock::now())
      return each.until;
  }
  return std::nullopt;
}

void Slab::Latch::note_rewritten(std::uint32_t block, std::uint32_t count) {
  const auto is_over = [&](const Spoilage& each) {
    return (block <= each.first && each.end <= block + count) || each.until <= Clock::now();
  };
  if (std::erase_if(spoiled, is_over) != 0) landed.notify_all();
}

Slab::Lock Slab::lock_range(std::uint32_t block, std::uint32_t count) {
  Lock lock(latch(block).mutex);
  latch(block).await_clear(lock, block, count);
  check_range(block, count);
  if (is_spilled()) lock.unlock();
  return lock;
}

void Slab::check_range(std::uint32_t block, std::uint32_t count) const {
  const std::uint32_t size = blocks();
  if (size == 0) fail_gone();
  if (count == 0 || block >= size || count > size - block ||
      (block + count - 1) / protocol::kGroupBlocks != block / protocol::kGroupBlocks) {
    fail(ErrorCode::protocol, "{} blocks from block {} are not within one group of a slab of {}",
         count, block, size);
  }
}

bool Slab::read(std::uint32_t block, std::uint32_t count, Part part, std::byte* out) {
  while (true) {
    if (const auto is_whole = read_in_ram(block, count, part, out)) return *is_whole;
    if (const auto is_whole = read_spilled(block, count, part, out)) return *is_whole;
  }
}

std::optional<bool> Slab::read_in_ram(std::uint32_t block, std::uint32_t count, Part part,
                                      std::byte* out) {
  auto lock = lock_range(block, count);
  if (!lock) return std::nullopt;
  if (const auto limit = latch(block).spoiled_until(block, count)) {
    latch(block).landed.wait_until(lock, *limit,
                                   [&] { return !latch(block).spoiled_until(block, count); });
    latch(block).await_clear(lock, block, count);
    check_range(block, count);
    if (is_spilled()) return std::nullopt;
  }
  prefetch(block);
  return copy_out(view_of(block), block, count, part, out);
}

std::optional<bool> Slab::read_part_in_ram(std::uint32_t block, std::size_t offset,
                                           std::span<std::byte> out) {
  const auto lock = lock_range(block, 1);
  if (!lock) return std::nullopt;
  if (codec::verify(data(block), trailers(block), place_.advanced(block), 1) != 1) return false;
  std::memcpy(out.data(), data(block) + offset, out.size());
  return true;
}

bool Slab::copy_out(View view, std::uint32_t block, std::uint32_t count, Part part,
                    std::byte* out) const {
  const std::byte* blocks = view.data;
  if (part == Part::all || part == Part::all_verified) {
    blocks = static_cast<std::byte*>(
        std::memcpy(out + count * sizeof(Trailer), blocks, count * kBlockBytes));
  }
  std::memcpy(out, view.trailers, count * sizeof(Trailer));
  if (part == Part::trailers || part == Part::all) return true;
  bool is_whole = true;
  for (std::size_t at = 0; at < count; ++at) {
    at += codec::verify(blocks + at * kBlockBytes, out + at * sizeof(Trailer),
                        place_.advanced(block + at), count - at);
    if (at == count) break;
    std::memset(out + at * sizeof(Trailer), 0, sizeof(Trailer));
    is_whole = false;
  }
  return is_whole;
}

void Slab::write(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                 const std::byte* in) {
  while (!write_in_ram(epoch, block, count, in) && !write_spilled(epoch, block, count, in)) {
  }
}

bool Slab::write_in_ram(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                        const std::byte* in) {
  const auto lock = lock_range(block, count);
  if (!lock) return false;
  store(view_of(block), epoch, block, count, in);
  latch(block).note_rewritten(block, count);
  return true;
}

bool Slab::try_write(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                     const std::byte* in) {
  const Lock lock(latch(block).mutex);
  check_range(block, count);
  if (is_spilled() || !latch(block).is_clear(block, count)) return false;
  store(view_of(block), epoch, block, count, in);
  latch(block).note_rewritten(block, count);
  return true;
}

void Slab::check_write(View view, std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                       const std::byte* fresh_trailers) const {
  if (is_fenced(epoch, epoch_.load(std::memory_order_acquire))) {
    fail(ErrorCode::fenced, "another writer has taken over, or the region's slabs have changed");
  }
  for (std::uint32_t i = 0; i < count; ++i) {
    Trailer fresh;
    std::memcpy(&fresh, fresh_trailers + i * sizeof fresh, sizeof fresh);
    if (fresh.epoch != epoch) fail(ErrorCode::protocol, "a block's epoch is not its request's");
    // The stored version counts only if it is intact, or one flipped bit could bar every write.
    const Trailer* stored = view.trailers + i;
    if (stored->version() > fresh.version() &&
        codec::verify(view.data + i * kBlockBytes, stored, place_.advanced(block + i), 1) == 1) {
      fail(ErrorCode::fenced, "a later write has overtaken this one");
    }
  }
}

void Slab::store(View view, std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                 const std::byte* in) {
  if (count == 1) codec::prefetch(view.data, view.trailers);
  const std::byte* blocks_in = in + count * sizeof(Trailer);
  const codec::Place place = place_.advanced(block);
  const auto check_sums = [&] {
    if (codec::verify(blocks_in, in, place, count) != count) fail_damaged();
  };
  const bool streams = count * kBlockBytes >= kStreamingBytes;
  if (!streams) check_sums();
  try {
    check_write(view, epoch, block, count, in);
  } catch (const Error&) {
    if (streams) check_sums();  // A trailer that is damaged proves nothing.
    throw;
  }
  raise_to(written_epoch_, epoch);
  if (!streams) std::memcpy(view.data, blocks_in, count * kBlockBytes);
  const std::size_t stored =
      streams ? codec::copy_intact(view.data, blocks_in, in, place, count) : count;
  std::memcpy(view.trailers, in, stored * sizeof(Trailer));
  if (stored != count) fail_damaged();
}

std::unique_ptr<Slab::Landing> Slab::admit(std::uint32_t epoch, std::uint32_t block,
                                           std::span<const std::byte> trailers) {
  const std::shared_lock grant(grant_mutex_, std::try_to_lock);
  if (!grant || is_spilled()) return nullptr;
  check_registered();
  const std::uint32_t count = trailers.size() / sizeof(Trailer);
  Latch& own = latch(block);
  const Lock lock(own.mutex);
  check_range(block, count);
  if (is_spilled() || own.waiters != 0 || !own.is_clear(block, count)) return nullptr;
  check_write(view_of(block), epoch, block, count, trailers.data());
  raise_to(written_epoch_, epoch);
  own.landings.reserve(own.landings.size() + 1);
  auto landing = std::make_unique<Landing>(*this, block, trailers);
  own.landings.emplace_back(block, block + count);
  return landing;
}

void Slab::Landing::finish() {
  if (!settle(true)) fail_damaged();
}

bool Slab::Landing::settle(bool has_arrived) {
  const std::span<const std::byte> fresh = std::exchange(trailers_, {});
  const std::size_t count = fresh.size() / sizeof(Trailer);
  if (count == 0) return true;
  bool is_whole = true;
  for (std::size_t at = 0; at < count; ++at) {
    const std::byte* trailers = fresh.data() + at * sizeof(Trailer);
    const std::size_t intact = codec::verify(slab_.data(block_ + at), trailers,
                                             slab_.place_.advanced(block_ + at), count - at);
    std::memcpy(slab_.trailers(block_ + at), trailers, intact * sizeof(Trailer));
    is_whole &= (at += intact) == count;
  }
  Latch& latch = slab_.latch(block_);
  const Lock lock(latch.mutex);
  std::erase_if(latch.landings, [&](const auto& landing) { return landing.first == block_; });
  latch.note_rewritten(block_, count);
  if (has_arrived && !is_whole) {
    latch.spoiled.push_back(
        {block_, static_cast<std::uint32_t>(block_ + count), Clock::now() + kRewriteWait});
  }
  latch.landed.notify_all();
  return is_whole;
}

bool Slab::install(std::uint32_t epoch, std::uint32_t block, std::span<const Trailer> fresh,
                   const std::byte* blocks_in) {
  while (true) {
    if (const auto is_whole = install_in_ram(epoch, block, fresh, blocks_in)) return *is_whole;
    if (const auto is_whole = install_spilled(epoch, block, fresh, blocks_in)) return *is_whole;
  }
}

std::optional<bool> Slab::install_in_ram(std::uint32_t epoch, std::uint32_t block,
                                         std::span<const Trailer> fresh,
                                         const std::byte* blocks_in) {
  const auto lock = lock_range(block, fresh.size());
  if (!lock) return std::nullopt;
  return merge(view_of(block), epoch, block, fresh, blocks_in);
}

bool Slab::merge(View view, std::uint32_t epoch, std::uint32_t block,
                 std::span<const Trailer> fresh, const std::byte* blocks_in) {
  bool is_whole = true;
  for (std::uint32_t i = 0; i < fresh.size(); ++i) {
    const codec::Place place = place_.advanced(block + i);
    const std::byte* bytes = blocks_in + i * kBlockBytes;
    std::byte* target = view.data + i * kBlockBytes;
    Trailer& stored = view.trailers[i];
    if (!fresh[i].is_known()) {
      is_whole &= stored.is_known();
      continue;
    }
    if (codec::verify(bytes, &fresh[i], place, 1) != 1)
      fail(ErrorCode::corrupt, "a block for repair arrived damaged");
    // A later block that has rotted meanwhile must not give way to an older one either.
    const bool is_later = stored.is_known() && stored.version() > fresh[i].version() &&
                          ((stored.epoch >= epoch && stored.epoch <= written_epoch_) ||
                           codec::verify(target, &stored, place, 1) == 1);
    if (is_later) continue;
    if (!stored.is_known() && !recent_writes_.empty() &&
        recent_writes_[block / protocol::kGroupBlocks].may_be_later(block + i,
                                                                    fresh[i].version())) {
      is_whole = false;
      continue;
    }
    codec::copy_past_cache(target, bytes, codec::kBlockBytes);
    stored = fresh[i];
  }
  return is_whole;
}

void Slab::wait_for_requests() {
  for (Latch& each : latches_) {
    Lock lock(each.mutex);
    each.await_clear(lock, 0, capacity_);
  }
}

void Slab::fence(std::uint32_t epoch) {
  raise_to(epoch_, epoch);
  wait_for_requests();
  for (std::timed_mutex& each : disk_latches_) static_cast<void>(lock_unless_hung(each));
}

void Slab::shrink(std::uint32_t blocks) {
  Locks locks;
  for (std::size_t i = 0; i < locks.size(); ++i)
    locks.at(i) = lock_unless_hung(disk_latches_.at(i));
  if (blocks >= blocks_) return;
  if (spill_file_) blocks == 0 ? spill_file_.reset() : spill_file_->shrink(blocks);
  const std::lock_guard lock(grant_mutex_);
  blocks_ = blocks;
  wait_for_requests();
  // First, since a NIC would keep the pages and go on serving them.
  deregister_memory();
  const std::size_t trailers_at = capacity_ * kBlockBytes;
  if (blocks == 0) return static_cast<void>(punch(0, memory_.size()));
  punch(trailers_at + round_up(blocks * sizeof(Trailer), kBlockBytes), memory_.size());
  punch(blocks * kBlockBytes, trailers_at);
  if (!is_spilled()) register_memory(false);
}

bool Slab::punch(std::size_t from, std::size_t to) {
  // Where pages are larger than blocks, only whole ones can go.
  const std::size_t page = sysconf(_SC_PAGESIZE);
  from = round_up(from, page);
  if (to != memory_.size()) to -= to % page;
  if (from >= to) return true;
  // The program that hosts this node may have locked all its memory. Sanitizers ignore libc's call.
  syscall(SYS_munlock, memory_.data() + from, to - from);
  if (madvise(memory_.data() + from, to - from, MADV_REMOVE) == 0) return true;
  log::warning("cannot give back {} of a slab: {}", format_size(to - from), errno_text());
  // Windows must not go on showing it.
  std::memset(memory_.data() + from, 0, to - from);
  return false;
}

}  // namespace farspan::node
