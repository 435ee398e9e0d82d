#include "paging/page_table.hpp"

namespace farspan::paging {
namespace {

constexpr Page span_of(Page page) { return page - page % kSpanPages; }

}  // namespace

PageTable::Span* PageTable::find_span(Page first) const {
  Shortcut& shortcut = shortcuts_[first / kSpanPages % shortcuts_.size()];
  if (shortcut.first == first) return shortcut.span;
  const auto known = spans_.find(first);
  if (known == spans_.end()) return nullptr;
  shortcut = {first, &known->second};
  return shortcut.span;
}

template <class Visit>
void PageTable::for_each_span(Extent extent, Visit visit) const {
  if (extent.size() == 0) return;
  if (const Page first = span_of(extent.first); extent.end <= first + kSpanPages) {
    if (Span* span = find_span(first)) visit(first, *span, extent);
    return;
  }
  for (auto each = spans_.lower_bound(span_of(extent.first));
       each != spans_.end() && each->first < extent.end;) {
    auto& [first, span] = *each++;
    if (!visit(Page{first}, span,
               Extent{std::max(extent.first, first), std::min(extent.end, first + kSpanPages)}))
      return;
  }
}

PageTable::Flags PageTable::operator[](Page page) const {
  const Span* span = find_span(span_of(page));
  return span == nullptr ? 0 : span->pages[page % kSpanPages];
}

void PageTable::change(Extent extent, Flags set, Flags clear) {
  for (Page first = span_of(extent.first); set != 0 && extent.size() != 0 && first < extent.end;
       first += kSpanPages) {
    if (find_span(first) == nullptr) spans_.try_emplace(first);
  }
  for_each_span(extent, [&](Page first, Span& span, Extent part) {
    int present = 0;
    int dirty = 0;
    int live = 0;
    for (Page page = part.first; page < part.end; ++page) {
      const Flags before = span.pages[page - first];
      const Flags after = span.pages[page - first] = (before & ~clear) | set;
      present += (after & kPresent) - (before & kPresent);
      dirty += (after & kDirty) - (before & kDirty);
      live += (after != 0 ? 1 : 0) - (before != 0 ? 1 : 0);
    }
    present_ += present / kPresent;
    dirty_ += dirty / kDirty;
    span.any = (part.size() == kSpanPages ? span.any & ~clear : span.any) | set;
    if ((span.live += live) == 0) {
      shortcuts_[first / kSpanPages % shortcuts_.size()] = {};
      spans_.erase(first);
    }
    return true;
  });
}

Extents PageTable::find(Extent extent, Flags with, Flags without) const {
  Extents found;
  for_each_span(extent, [&](Page first, const Span& span, Extent part) {
    for (Page page = part.first; (span.any & with) == with && page < part.end; ++page) {
      if ((span.pages[page - first] & (with | without)) == with) append(found, page);
    }
    return true;
  });
  return found;
}

Page PageTable::first_with(Extent extent, Flags any) const {
  Page found = extent.end;
  for_each_span(extent, [&](Page first, Span& span, Extent part) {
    if ((span.any & any) == 0) return true;
    for (Page page = part.first; page < part.end; ++page) {
      if ((span.pages[page - first] & any) == 0) continue;
      found = page;
      return false;
    }
    if (part.size() == kSpanPages) span.any &= ~any;
    return true;
  });
  return found;
}

}  // namespace farspan::paging
