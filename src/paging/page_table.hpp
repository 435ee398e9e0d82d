#pragma once

#include <array>
#include <map>

#include "paging/extent.hpp"

namespace farspan::paging {

/// The pages under one entry of the kernel's second-lowest table, which is one huge page.
inline constexpr Page kSpanPages = 512;

/// What a mapping knows of each page. It takes memory only for spans with a flag. One thread at a
/// time.
class PageTable {
 public:
  using Flags = std::uint8_t;
  static constexpr Flags kPresent = 1;
  /// A present page without this is protected. One with it may be too.
  static constexpr Flags kDirty = 2;
  /// Being written back, and so protected and not to be dropped.
  static constexpr Flags kWriting = 4;
  /// In a batch that has not been put in place.
  static constexpr Flags kComing = 8;
  /// Of anonymous memory: the pool has it. Otherwise it is zeros.
  static constexpr Flags kStored = 16;
  /// It could not be had, and gives SIGBUS.
  static constexpr Flags kBarred = 32;
  /// It was moved in, and no huge page that it is part of has been split.
  static constexpr Flags kMoved = 64;

  [[nodiscard]] Flags operator[](Page page) const;
  void change(Extent extent, Flags set, Flags clear);

  /// The pages of `extent` that have all of `with`, which is not empty, and none of `without`.
  [[nodiscard]] Extents find(Extent extent, Flags with, Flags without = 0) const;
  /// The first page of `extent` that has any of these, or else its end.
  [[nodiscard]] Page first_with(Extent extent, Flags any) const;
  [[nodiscard]] bool has_any(Extent extent, Flags any) const {
    return first_with(extent, any) != extent.end;
  }

  [[nodiscard]] std::uint64_t present() const { return present_; }
  [[nodiscard]] std::uint64_t dirty() const { return dirty_; }
  [[nodiscard]] std::uint64_t bytes() const { return spans_.size() * (sizeof(Span) + 64); }

 private:
  struct Span {
    /// All that any of its pages has, and perhaps more.
    Flags any = 0;
    /// The pages with a flag.
    std::uint16_t live = 0;
    std::array<Flags, kSpanPages> pages{};
  };
  /// Spares a fault the walks down the tree.
  struct Shortcut {
    Page first = 1;
    Span* span = nullptr;
  };

  [[nodiscard]] Span* find_span(Page first) const;
  /// Calls `visit(first, span, part)` for each span that `extent` has a part of, until that
  /// returns false. It may erase that span.
  template <class Visit>
  void for_each_span(Extent extent, Visit visit) const;

  mutable std::map<Page, Span> spans_;  // By their first page.
  mutable std::array<Shortcut, 1024> shortcuts_{};
  std::uint64_t present_ = 0;
  std::uint64_t dirty_ = 0;
};

}  // namespace farspan::paging
