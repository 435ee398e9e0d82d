#include "paging/address_space.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/fail.hpp"
#include "codec/crc.hpp"

namespace farspan::paging {
namespace {

using Table = PageTable;

// Not through libc, where `farspan run` and the sanitizers would take these for the program's own.
bool advise(Buffer range, int advice) {
  return syscall(SYS_madvise, range.data(), range.size(), advice) == 0;
}

bool map_over(Buffer range, int protection, int flags, int fd) {
  return syscall(SYS_mmap, range.data(), range.size(), protection, flags | MAP_FIXED, fd, 0) != -1;
}

}  // namespace

AddressSpace::AddressSpace(const Userfault& userfault, std::uint64_t bytes, bool writes, bool moves)
    : userfault_(userfault),
      page_bytes_(sysconf(_SC_PAGESIZE)),
      page_count_(divide_up(bytes, page_bytes_)),
      writes_(writes),
      moves_(moves),
      is_writable_(writes || moves),
      empty_file_("make a memfd", [] { return memfd_create("farspan-lost", MFD_CLOEXEC); }),
      pages_(
          Pages::reserved(std::max<std::uint64_t>(round_up(bytes, page_bytes_), kHugePageBytes))) {
  if (writes && !userfault.can_protect()) {
    fail(
        ErrorCode::unsupported,
        "this kernel's userfaultfd cannot protect pages, which a mapping for writing needs; it can "
        "from Linux 5.7 on x86-64, and from 6.10 on arm64");
  }
  if (page_count_ != 0) prepare(memory(all()));
}

/// The range cannot be touched yet, so nobody sees zeros before it is watched.
void AddressSpace::prepare(Buffer range) const {
  syscall(SYS_munlock, range.data(), range.size());
  advise(range, MADV_DONTFORK);
  advise(range, MADV_DONTDUMP);
  // Without huge pages a fault leaves a page table behind, which splits one that is moved in.
  advise(range, moves_ ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  userfault_.watch(range, true);
  if (mprotect(range.data(), range.size(), is_writable_ ? PROT_READ | PROT_WRITE : PROT_READ) !=
      0) {
    fail_errno(fmt::format("open {} of addresses", format_size(range.size())));
  }
}

void AddressSpace::copy_in(Extent extent, const std::byte* from, bool is_dirty) {
  const Buffer to = memory(extent);
  const std::size_t done = userfault_.copy(to.data(), {from, to.size()}, is_writable_ && !is_dirty);
  const int cause = errno;
  table_.change({extent.first, extent.first + done / page_bytes_},
                is_dirty ? Table::kPresent | Table::kDirty : Table::kPresent, 0);
  if (done != to.size()) fail_errno("put a page in place", cause);
}

bool AddressSpace::move_in(Extent span, std::byte* from, bool is_dirty) {
  const Buffer to = memory(span);
  // The kernel cannot move and protect in one step, and a thread may write between the two.
  const bool checks = writes_ && !is_dirty;
  const std::uint64_t digest = checks ? codec::digest({from, to.size()}) : 0;
  const std::size_t done = userfault_.move(to.data(), {from, to.size()});
  const Extent moved{span.first, span.first + done / page_bytes_};
  const bool is_whole = moved.end == span.end;
  table_.change(
      moved, Table::kPresent | (writes_ ? Table::kDirty : 0) | (is_whole ? Table::kMoved : 0), 0);
  if (!is_dirty && done != 0) {
    userfault_.protect(memory(moved));
    if (checks && is_whole && codec::digest(to) == digest) table_.change(moved, 0, Table::kDirty);
  }
  if (done != 0) userfault_.wake(memory(moved));
  if (is_whole) return true;
  copy_in({moved.end, span.end}, from + done, is_dirty);
  advise({from, to.size()}, MADV_DONTNEED);
  return false;
}

void AddressSpace::open_for_writing(Extent extent) {
  note_protection(extent, Table::kDirty, 0);
  userfault_.unprotect(memory(extent));
}

void AddressSpace::close_for_writing(Extent extent) {
  userfault_.protect(memory(extent));
  note_protection(extent, Table::kWriting, Table::kDirty);
}

void AddressSpace::note_protection(Extent extent, Table::Flags set, Table::Flags clear) {
  const bool splits = extent.first % kSpanPages != 0 || extent.end % kSpanPages != 0;
  table_.change(extent, set, splits ? clear | Table::kMoved : clear);
}

void AddressSpace::drop(const Extents& extents) {
  for (const Extent& extent : extents) {
    table_.change(extent, 0, Table::kPresent | Table::kDirty | Table::kMoved);
  }
  // Each call interrupts the other processors, and only one that covers a span frees its table.
  const auto is_bare = [&](Page first, Page end) {
    return !table_.has_any({first, end}, Table::kPresent);
  };
  for (std::size_t i = 0; i < extents.size();) {
    Extent hull = extents[i];
    while (++i < extents.size() && extents[i].first - hull.end <= kSpanPages &&
           is_bare(hull.end, extents[i].first)) {
      hull.end = extents[i].end;
    }
    const Extent spans{hull.first - hull.first % kSpanPages,
                       std::min(round_up(hull.end, kSpanPages), page_count_)};
    if (is_bare(spans.first, hull.first)) hull.first = spans.first;
    if (is_bare(hull.end, spans.end)) hull.end = spans.end;
    const Buffer range = memory(hull);
    if (advise(range, MADV_DONTNEED)) continue;
    syscall(SYS_munlock, range.data(), range.size());
    if (!advise(range, MADV_DONTNEED)) fail_errno("drop mapped pages");
  }
}

bool AddressSpace::move_out(Extent span, std::byte* to) {
  const Buffer from = memory(span);
  if (userfault_.move(to, from) == from.size()) {
    table_.change(span, 0, Table::kPresent | Table::kMoved);
    return true;
  }
  advise({to, from.size()}, MADV_DONTNEED);
  drop({span});
  return false;
}

bool AddressSpace::has_vanished(Page page) const {
  unsigned char is_there = 1;
  mincore(data() + page * page_bytes_, page_bytes_, &is_there);
  if ((is_there & 1U) != 0) return false;
  // It may only be swapped out.
  const Descriptor map(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  const auto number = reinterpret_cast<std::uintptr_t>(data()) / page_bytes_ + page;
  std::uint64_t entry = 0;
  constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62U;
  return pread(map.get(), &entry, sizeof entry, static_cast<off_t>(number * sizeof entry)) < 0 ||
         (entry & kPresentOrSwapped) == 0;
}

void AddressSpace::bar(Page page) {
  table_.change({page, page + 1}, Table::kBarred, 0);
  // Beyond the end of a file, which is what SIGBUS means to programs.
  if (!map_over(memory({page, page + 1}), PROT_READ | PROT_WRITE, MAP_SHARED, empty_file_.get())) {
    kill(getpid(), SIGBUS);
  }
  wake(page);
}

void AddressSpace::lift_bars(Extent extent) {
  for (const Extent& barred : table_.find(extent, Table::kBarred)) {
    if (!map_over(memory(barred), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1))
      continue;
    prepare(memory(barred));
    table_.change(barred, 0, Table::kBarred);
  }
}

void AddressSpace::forbid_writing(Page page) {
  const Buffer range = memory({page, page + 1});
  note_protection({page, page + 1}, 0, 0);
  if (mprotect(range.data(), range.size(), PROT_READ) != 0) kill(getpid(), SIGSEGV);
  wake(page);
}

}  // namespace farspan::paging
