#include "paging/backing.hpp"

#include <cstring>

namespace farspan::paging {
namespace {

/// Faults wait while a region grows.
constexpr std::uint64_t kGrowthBytes = 32_MiB;

}  // namespace

Backing::Backing(std::shared_ptr<client::Region> region, AddressSpace& space, std::uint64_t bytes,
                 bool is_anonymous)
    : region_(std::move(region)), space_(space), bytes_(bytes), is_anonymous_(is_anonymous) {
  region_->pool().start_fault_lanes();
}

Backing::Transfer Backing::read(const Extents& extents, std::byte* to, Priority priority,
                                std::uint64_t& bytes) {
  const std::size_t page_bytes = space_.page_bytes();
  std::vector<client::Item> items;
  std::byte* end = to;
  for (const Extent& extent : extents) {
    if (is_anonymous_) {
      for (const Extent& stored : space_.table().find(extent, PageTable::kStored)) {
        add_items(stored, end + (stored.first - extent.first) * page_bytes, items);
      }
    } else {
      add_items(extent, end, items);
    }
    end += extent.size() * page_bytes;
  }
  for (const client::Item& item : items) {
    std::memset(to, 0, item.data - to);
    to = item.data + item.size;
    bytes += item.size;
  }
  std::memset(to, 0, end - to);
  const bool is_demand = priority == Priority::demand;
  return region_->start(items, {.in_background = !is_demand,
                                .priority = priority,
                                .lane = &region_->pool().fault_lane(is_demand ? 0 : ++turn_)});
}

Backing::Transfer Backing::write(const Extents& extents,
                                 const std::shared_ptr<client::Mailbox>& mailbox,
                                 std::uint64_t& bytes) {
  std::vector<client::Item> items;
  for (const Extent& extent : extents) {
    add_items(extent, space_.memory(extent).data(), items);
    // A page stays until a write of it has succeeded.
    if (is_anonymous_) space_.table().change(extent, PageTable::kStored, 0);
  }
  for (const client::Item& item : items) bytes += item.size;
  return region_->start(items, {.writes = true,
                                .mailbox = mailbox,
                                .in_background = true,
                                .lane = &region_->pool().fault_lane(++turn_)});
}

void Backing::add_items(Extent extent, std::byte* data, std::vector<client::Item>& items) {
  const std::size_t page_bytes = space_.page_bytes();
  if (!is_anonymous_) {
    const std::uint64_t offset = extent.first * page_bytes;
    items.push_back({offset, data, std::min(extent.end * page_bytes, bytes_) - offset});
    return;
  }
  for (Page page = extent.first; page < extent.end;) {
    const Page within = page % kSpanPages;
    const Page count = std::min(extent.end - page, kSpanPages - within);
    items.push_back({place_of(page - within) + within * page_bytes, data, count * page_bytes});
    page += count;
    data += count * page_bytes;
  }
}

std::uint64_t Backing::place_of(Page span) {
  if (const auto known = places_.find(span); known != places_.end()) return known->second;
  if (spare_places_.empty()) {
    const std::uint64_t end = placed_bytes_ + kSpanPages * space_.page_bytes();
    if (end > region_->size()) region_->grow(round_up(end, kGrowthBytes), {});
    spare_places_.push_back(std::exchange(placed_bytes_, end));
  }
  const std::uint64_t place = places_[span] = spare_places_.back();
  spare_places_.pop_back();
  return place;
}

void Backing::forget(Extent extent) {
  space_.table().change(extent, 0, PageTable::kStored);
  auto each = places_.lower_bound(extent.first - extent.first % kSpanPages);
  while (each != places_.end() && each->first < extent.end) {
    if (space_.table().has_any({each->first, each->first + kSpanPages}, PageTable::kStored)) {
      ++each;
    } else {
      spare_places_.push_back(each->second);
      each = places_.erase(each);
    }
  }
}

}  // namespace farspan::paging
