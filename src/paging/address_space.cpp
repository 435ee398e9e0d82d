#include "paging/address_space.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/fail.hpp"
#include "codec/crc.hpp"

namespace farspan::paging {
namespace {

using Table = PageTable;

constexpr std::size_t kMostWoken = 4096;

// Not through libc, where `farspan run` and the sanitizers would take these for the program's own.
bool advise(Buffer range, int advice) {
  return syscall(SYS_madvise, range.data(), range.size(), advice) == 0;
}

bool map_over(Buffer range, int protection, int flags, int fd) {
  return syscall(SYS_mmap, range.data(), range.size(), protection, flags | MAP_FIXED, fd, 0) != -1;
}

}  // namespace

bool release(Buffer range) {
  if (advise(range, MADV_DONTNEED)) return true;
  syscall(SYS_munlock, range.data(), range.size());
  return advise(range, MADV_DONTNEED);
}

AddressSpace::AddressSpace(const Userfault& userfault, std::uint64_t bytes, Access access,
                           bool moves)
    : userfault_(userfault),
      page_bytes_(sysconf(_SC_PAGESIZE)),
      page_count_(divide_up(bytes, page_bytes_)),
      access_(access),
      moves_(moves),
      is_writable_(access != Access::read || moves),
      empty_file_("make a memfd", [] { return memfd_create("farspan-lost", MFD_CLOEXEC); }),
      pages_(
          Pages::reserved(std::max<std::uint64_t>(round_up(bytes, page_bytes_), kHugePageBytes))) {
  if (access != Access::read && !userfault.can_protect()) {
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
  const Extent copied{extent.first, extent.first + done / page_bytes_};
  table_.change(copied, is_dirty ? Table::kPresent | Table::kDirty : Table::kPresent, 0);
  for (Page page = copied.first; is_dirty && page < copied.end; ++page) {
    remember(page, from + (page - copied.first) * page_bytes_);
  }
  if (done != to.size()) fail_errno("put a page in place", cause);
}

bool AddressSpace::move_in(Extent extent, std::byte* from, bool is_dirty) {
  const Buffer to = memory(extent);
  // The kernel cannot move and protect in one step, and a thread may write between the two.
  const bool compares = access_ != Access::read && (!is_dirty || access_ == Access::write);
  std::array<std::uint64_t, kSpanPages> before;
  for (Page i = 0; compares && i < extent.size(); ++i) before[i] = digest(from + i * page_bytes_);
  const std::size_t done = userfault_.move(to.data(), {from, to.size()});
  const Extent moved{extent.first, extent.first + done / page_bytes_};
  const bool is_whole = moved.end == extent.end;
  table_.change(
      moved, Table::kPresent | (is_dirty ? Table::kDirty : 0) | (is_whole ? Table::kMoved : 0), 0);
  if (done != 0) {
    if (!is_dirty) userfault_.protect(memory(moved));
    // Readers need not wait for the comparison, and writers fault.
    userfault_.wake(memory(moved));
  }
  // Backwards: the end is still in the processor's cache, and the program needs the start next.
  for (Page page = moved.end; compares && page-- != moved.first;) {
    const std::uint64_t known = before[page - moved.first];
    if (is_dirty) {
      digests_[page] = known;
    } else if (digest(data() + page * page_bytes_) != known) {
      table_.change({page, page + 1}, Table::kDirty, 0);
    }
  }
  if (is_whole) return true;
  copy_in({moved.end, extent.end}, from + done, is_dirty);
  advise({from, to.size()}, MADV_DONTNEED);
  return false;
}

std::uint64_t AddressSpace::digest(const std::byte* page) const {
  return codec::digest({page, page_bytes_});
}

void AddressSpace::remember(Page page, const std::byte* bytes) {
  if (access_ == Access::write) digests_[page] = digest(bytes);
}

/// This thread must not touch a page that the program has dropped, since it would wait for itself.
bool AddressSpace::is_in_memory(Extent extent) const {
  std::vector<unsigned char> states(extent.size());
  return mincore(memory(extent).data(), memory(extent).size(), states.data()) == 0 &&
         std::all_of(states.begin(), states.end(),
                     [](unsigned char state) { return (state & 1U) != 0; });
}

void AddressSpace::open_for_writing(Extent extent) {
  if (access_ == Access::write && extent.size() != 1 && !is_in_memory(extent))
    extent.end = extent.first + 1;
  // A page that is opened alone is sure to be written to.
  if (extent.size() != 1) {
    for (const Extent& clean : table_.find(extent, Table::kPresent, Table::kDirty)) {
      for (Page page = clean.first; page < clean.end; ++page)
        remember(page, data() + page * page_bytes_);
    }
  }
  note_protection(extent, Table::kDirty, 0);
  userfault_.unprotect(memory(extent));
}

void AddressSpace::close_for_writing(Extent extent, Extents& changed) {
  userfault_.protect(memory(extent));
  note_protection(extent, 0, Table::kDirty);
  Extents own;
  const bool are_all_there = digests_.empty() || is_in_memory(extent);
  for (Page page = extent.first; page < extent.end; ++page) {
    const auto known = digests_.extract(page);
    const bool can_compare = known && (are_all_there || is_in_memory({page, page + 1}));
    if (!can_compare || known.mapped() != digest(data() + page * page_bytes_)) append(own, page);
  }
  for (const Extent& run : own) table_.change(run, Table::kWriting, 0);
  changed.insert(changed.end(), own.begin(), own.end());
}

void AddressSpace::note_protection(Extent extent, Table::Flags set, Table::Flags clear) {
  const bool splits = extent.first % kSpanPages != 0 || extent.end % kSpanPages != 0;
  table_.change(extent, set, splits ? clear | Table::kMoved : clear);
}

void AddressSpace::drop(const Extents& extents) {
  for (const Extent& extent : extents) {
    table_.change(extent, 0, Table::kPresent | Table::kDirty | Table::kMoved);
    for (Page page = extent.first; !digests_.empty() && page < extent.end; ++page)
      digests_.erase(page);
    woken_.erase(woken_.lower_bound(extent.first), woken_.lower_bound(extent.end));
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
    if (!release(memory(hull))) fail_errno("drop mapped pages");
  }
}

bool AddressSpace::move_out(const Extents& extents, std::byte* to) {
  std::size_t done = 0;
  const bool are_moved = std::all_of(extents.begin(), extents.end(), [&](const Extent& extent) {
    const Buffer from = memory(extent);
    return userfault_.move(to + std::exchange(done, done + from.size()), from) == from.size();
  });
  if (!are_moved) advise({to, done}, MADV_DONTNEED);
  drop(extents);
  return are_moved;
}

bool AddressSpace::has_vanished(Page page, Clock::time_point fault_seen_at) {
  if (is_in_memory({page, page + 1})) return false;
  // It may only be swapped out, with a late report of an old fault. A wake-up withdraws those, so
  // one that is seen after it is new.
  if (woken_.size() >= kMostWoken) woken_.erase(woken_.begin());
  wake(page);
  const Clock::time_point woken_at = woken_.try_emplace(page, Clock::now()).first->second;
  return fault_seen_at > woken_at;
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
