#include "tools/run/heap.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "base/units.hpp"

namespace farspan::run {

Heap::Heap(Buffer memory, Discard discard)
    : memory_(memory),
      discard_(std::move(discard)),
      page_bytes_(sysconf(_SC_PAGESIZE)),
      space_(memory.size()) {}

void* Heap::allocate(std::size_t size, std::size_t alignment) {
  if (size > memory_.size() || alignment > memory_.size()) return nullptr;
  size = round_up(std::max<std::size_t>(size, 1), page_bytes_);
  alignment = std::max(alignment, size >= kHugePageBytes ? kHugePageBytes : page_bytes_);
  const std::size_t slack = alignment - page_bytes_;
  const std::lock_guard lock(mutex_);
  const auto offset = space_.take(size + slack);
  if (!offset) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(memory_.data() + *offset);
  const std::size_t lead = round_up(address, alignment) - address;
  if (lead != 0) space_.give_back(*offset, lead);
  if (lead != slack) space_.give_back(*offset + lead + size, slack - lead);
  ++allocations_;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_ += size);
  return sizes_.emplace(memory_.data() + *offset + lead, size).first->first;
}

std::map<void*, std::size_t>::const_iterator Heap::find(void* data) const {
  const auto known = sizes_.find(data);
  if (known == sizes_.end())
    fail(ErrorCode::invalid_argument, "{} is not allocated, or has been freed", data);
  return known;
}

void Heap::free(void* data) {
  std::unique_lock lock(mutex_);
  const std::size_t size = sizes_.extract(find(data)).mapped();
  lock.unlock();
  release({static_cast<std::uint64_t>(static_cast<std::byte*>(data) - memory_.data()), size});
}

void Heap::release(Range range) {
  discard_(range);
  const std::lock_guard lock(mutex_);
  space_.give_back(range.offset, range.size);
  used_bytes_ -= range.size;
}

std::size_t Heap::size_of(void* data) const {
  const std::lock_guard lock(mutex_);
  return find(data)->second;
}

bool Heap::resize_in_place(void* data, std::size_t size) {
  if (size > memory_.size()) return false;
  size = round_up(std::max<std::size_t>(size, 1), page_bytes_);
  const std::size_t offset = static_cast<std::byte*>(data) - memory_.data();
  std::unique_lock lock(mutex_);
  const std::size_t before = find(data)->second;
  if (size > before) {
    if (!space_.take_at(offset + before, size - before)) return false;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_ += size - before);
  }
  sizes_[data] = size;
  lock.unlock();
  if (size < before) release({offset + size, before - size});
  return true;
}

std::uint64_t Heap::allocations() const {
  const std::lock_guard lock(mutex_);
  return allocations_;
}

std::uint64_t Heap::peak_bytes() const {
  const std::lock_guard lock(mutex_);
  return peak_bytes_;
}

}  // namespace farspan::run
