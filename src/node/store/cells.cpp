#include "node/store/cells.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/units.hpp"

namespace farspan::node {
namespace {

/// These first sheets have small pages, and count only as far as they are used.
constexpr std::size_t kFineSheets = 8;
/// It keeps room for this many more, so that a size that wavers costs no system calls.
constexpr std::size_t kSpareCells = 4;

}  // namespace

std::size_t Cells::bytes_for(std::size_t cells) const {
  static const std::size_t kPageBytes = sysconf(_SC_PAGESIZE);
  const std::size_t whole = cells / per_sheet_;
  const std::size_t rest = cells % per_sheet_ * cell_bytes_;
  return whole * kHugePageBytes + round_up(rest, whole < kFineSheets ? kPageBytes : kHugePageBytes);
}

std::byte* Cells::push() {
  if (size_ == sheets_.size() * per_sheet_) {
    const Pages& sheet = sheets_.emplace_back(Pages::anonymous(kHugePageBytes));
    if (sheets_.size() <= kFineSheets) madvise(sheet.data(), sheet.size(), MADV_NOHUGEPAGE);
  }
  bytes_ += growth();
  return (*this)[size_++];
}

void Cells::pop() {
  const std::size_t kept = --size_ == 0 ? 0 : bytes_for(size_ + kSpareCells);
  if (kept >= bytes_) return;
  bytes_ = kept;
  sheets_.resize(divide_up(kept, kHugePageBytes));
  if (const std::size_t used = kept % kHugePageBytes; used != 0)
    madvise(sheets_.back().data() + used, kHugePageBytes - used, MADV_DONTNEED);
}

}  // namespace farspan::node
