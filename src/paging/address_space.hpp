#pragma once

#include <unordered_map>

#include "base/pages.hpp"
#include "paging/page_table.hpp"
#include "paging/userfault.hpp"

namespace farspan::paging {

/// Gives the kernel back the memory of whole pages, locked ones too. Sets errno if it cannot.
[[nodiscard]] bool release(Buffer range);

/// A mapping's addresses. Each change to them is made in the kernel and in the table together.
/// One thread at a time.
class AddressSpace {
 public:
  /// Pages are opened for writing ahead of the writer. In a region, where others may write to the
  /// same pages, those that then stay unchanged must not be stored.
  enum class Access { read, write, anonymous };

  /// `userfault` outlives it.
  AddressSpace(const Userfault& userfault, std::uint64_t bytes, Access access, bool moves);

  [[nodiscard]] std::byte* data() const { return pages_.data(); }
  [[nodiscard]] std::size_t page_bytes() const { return page_bytes_; }
  [[nodiscard]] Extent all() const { return {0, page_count_}; }
  [[nodiscard]] Page page_of(const std::byte* address) const {
    return (address - data()) / page_bytes_;
  }
  [[nodiscard]] Buffer memory(Extent extent) const {
    return {data() + extent.first * page_bytes_, extent.size() * page_bytes_};
  }
  [[nodiscard]] PageTable& table() { return table_; }
  [[nodiscard]] const PageTable& table() const { return table_; }
  /// What its own books take.
  [[nodiscard]] std::uint64_t overhead() const { return table_.bytes() + 48 * digests_.size(); }

  /// These put absent pages in place, and wake whoever waits for them.
  void copy_in(Extent extent, const std::byte* from, bool is_dirty);
  /// At most a span's pages. It leaves `from` unmapped, and returns false if it had to copy.
  bool move_in(Extent extent, std::byte* from, bool is_dirty);

  /// Marks present pages as dirty, and lets the writers on.
  void open_for_writing(Extent extent);
  /// Protects dirty pages. It marks those that have changed as being written, and appends them.
  void close_for_writing(Extent extent, Extents& changed);

  /// Drops the pages of these extents, which are not being written.
  void drop(const Extents& extents);
  /// Likewise kMoved pages, whose memory goes to `to`, where there is none.
  bool move_out(const Extents& extents, std::byte* to);
  /// Whether a page that the table has as present has been taken from the kernel by someone else.
  [[nodiscard]] bool has_vanished(Page page, Clock::time_point fault_seen_at);

  /// From now on an absent page gives SIGBUS, until that is lifted.
  void bar(Page page);
  void lift_bars(Extent extent);
  /// Lets a write to this page end in SIGSEGV.
  void forbid_writing(Page page);
  void wake(Page page) const { userfault_.wake(memory({page, page + 1})); }

 private:
  [[nodiscard]] std::uint64_t digest(const std::byte* page) const;
  [[nodiscard]] bool is_in_memory(Extent extent) const;
  void remember(Page page, const std::byte* bytes);
  void prepare(Buffer range) const;
  void note_protection(Extent extent, PageTable::Flags set, PageTable::Flags clear);

  const Userfault& userfault_;
  const std::size_t page_bytes_;
  const Page page_count_;
  const Access access_;
  const bool moves_;
  /// Pages can only be moved into writable memory, so it is protection that keeps them unchanged.
  const bool is_writable_;
  Descriptor empty_file_;
  Pages pages_;
  ForkGuard guard_{pages_};
  PageTable table_;
  /// Of dirty pages that may not have been written to: as they were.
  std::unordered_map<Page, std::uint64_t> digests_;
  std::map<Page, Clock::time_point> woken_;
};

}  // namespace farspan::paging
