// Reads that copy out of a cache, or go around it.

#include "base/fail.hpp"
#include "paging/cache.hpp"

namespace farspan::paging {

void Cache::gather(std::span<const ReadItem> items, Queue queue, Deadline deadline) {
  check({}, false, queue);
  device::BufferChecker checker;
  for (const auto& [offset, buffer] : items) {
    check({offset, buffer.size()}, false, nullptr);
    checker.check(backend_, buffer);
  }
  if (const auto before = backend_.record(queue)) {
    paging::await(*before, deadline.time().value_or(Clock::now() + queue_timeout_));
  }

  std::vector<client::Item> direct;
  std::vector<ReadItem> parts;
  Claims claims{.queue = queue};
  Lock lock(mutex_);
  check_open(false);
  for (const auto& [offset, buffer] : items) {
    const bool is_small = 4 * round_up(buffer.size(), codec::kBlockBytes) <= page_bytes_;
    const Extent extent = Extent::around({offset, buffer.size()}, page_bytes_);
    for (Page page = extent.first; page < extent.end; ++page) {
      const std::uint64_t from = std::max(offset, page * page_bytes_);
      const std::uint64_t to = std::min(offset + buffer.size(), (page + 1) * page_bytes_);
      const ReadItem part{from, {buffer.data() + (from - offset), to - from}};
      if (claims.pages.size() > frame_count_ / 4) copy_out(lock, claims, parts, deadline);
      if (goes_around(lock, page, is_small, claims, parts, deadline)) {
        direct.push_back({from, part.buffer.data(), to - from});
        stats_.bytes_direct += to - from;
        continue;
      }
      claim(page, claims, page == extent.first || claims.pages.empty());
      parts.push_back(part);
    }
  }
  copy_out(lock, claims, parts, deadline);
  lock.unlock();

  // A page that is not here has no change that the pool lacks.
  const auto transfer = region_->start(direct, {.device = device_,
                                                .backend = device_.is_host() ? nullptr : &backend_,
                                                .deadline = deadline});
  if (!transfer) return;
  transfer->wait_until();
  transfer->check();
}

/// If not, the page can be claimed now.
bool Cache::goes_around(Lock& lock, Page page, bool is_small, Claims& claims,
                        std::vector<ReadItem>& parts, Deadline deadline) {
  for (;; check_open(false)) {
    const auto known = entries_.find(page);
    const bool has_room = claimed_ < frame_count_;
    if (known == entries_.end()) {
      const bool is_near = favoured_.contains(page) || (tiers_ && tiers_->has(page));
      if (!has_room) return true;
      return is_small && !is_near && !heat_.note_read(page, !free_.empty());
    }
    if (known->second.is_outdated() && known->second.claims != 0) return true;
    if (has_room || known->second.claims != 0) return false;
    // Its frame is about to go to another caller.
    if (claims.pages.empty()) {
      if (deadline.time() && Clock::now() >= *deadline.time())
        fail(ErrorCode::timed_out, "the deadline passed while others held the frames of {}",
             region_->describe());
      released_.wait_for(lock, 100us);
    }
    copy_out(lock, claims, parts, deadline);
  }
}

/// Each part is of the claimed page at its index. However it ends, both are empty afterwards.
void Cache::copy_out(Lock& lock, Claims& claims, std::vector<ReadItem>& parts, Deadline deadline) {
  if (parts.empty()) return;
  const auto finish = [&] {
    if (!lock) lock.lock();
    for (const Page page : std::exchange(claims, {.queue = claims.queue}).pages) release(page);
    parts.clear();
  };
  try {
    fill(lock, claims, false, deadline);
    std::vector<const std::byte*> sources;
    sources.reserve(parts.size());
    for (const ReadItem& part : parts) {
      sources.push_back(frame(entries_.at(part.offset / page_bytes_).slot) +
                        part.offset % page_bytes_);
    }
    lock.unlock();
    // The host's has no state.
    std::unique_lock moving(mover_mutex_, std::defer_lock);
    if (!device_.is_host()) moving.lock();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      mover_->move(device_, parts[i].buffer.data(), device_, sources[i], parts[i].buffer.size());
    }
    mover_->finish();
  } catch (const std::exception&) {
    finish();
    throw;
  }
  finish();
  check_open(false);
}

}  // namespace farspan::paging
