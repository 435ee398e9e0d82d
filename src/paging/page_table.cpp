#include "paging/page_table.hpp"

namespace farspan::paging {
namespace {

constexpr Page span_of(Page page) { return page - page % kSpanPages; }

}  // namespace

PageTable::Flags PageTable::operator[](Page page) const {
  const auto span = spans_.find(span_of(page));
  return span == spans_.end() ? 0 : span->second.pages[page % kSpanPages];
}

void PageTable::change(Extent extent, Flags set, Flags clear) {
  if (extent.size() == 0) return;
  for (Page first = span_of(extent.first); set != 0 && first < extent.end; first += kSpanPages) {
    spans_.try_emplace(first);
  }
  auto each = spans_.lower_bound(span_of(extent.first));
  while (each != spans_.end() && each->first < extent.end) {
    auto& [first, span] = *each;
    const Page end = std::min(extent.end, first + kSpanPages);
    int present = 0;
    int dirty = 0;
    for (Page page = std::max(extent.first, first); page < end; ++page) {
      const Flags before = span.pages[page - first];
      const Flags after = span.pages[page - first] = (before & ~clear) | set;
      present += (after & kPresent) - (before & kPresent);
      dirty += (after & kDirty) - (before & kDirty);
    }
    present_ += present / kPresent;
    dirty_ += dirty / kDirty;
    Flags any = span.any | set;
    if ((any & clear) != 0) {
      any = 0;
      for (const Flags flags : span.pages) any |= flags;
    }
    span.any = any;
    each = any == 0 ? spans_.erase(each) : std::next(each);
  }
}

Extents PageTable::find(Extent extent, Flags with, Flags without) const {
  Extents found;
  for (auto each = spans_.lower_bound(span_of(extent.first));
       each != spans_.end() && each->first < extent.end; ++each) {
    const auto& [first, span] = *each;
    if ((span.any & with) != with) continue;
    const Page end = std::min(extent.end, first + kSpanPages);
    for (Page page = std::max(extent.first, first); page < end; ++page) {
      if ((span.pages[page - first] & (with | without)) == with) append(found, page);
    }
  }
  return found;
}

Page PageTable::first_with(Extent extent, Flags any) const {
  for (auto each = spans_.lower_bound(span_of(extent.first));
       each != spans_.end() && each->first < extent.end; ++each) {
    const auto& [first, span] = *each;
    if ((span.any & any) == 0) continue;
    const Page end = std::min(extent.end, first + kSpanPages);
    for (Page page = std::max(extent.first, first); page < end; ++page) {
      if ((span.pages[page - first] & any) != 0) return page;
    }
  }
  return extent.end;
}

}  // namespace farspan::paging
