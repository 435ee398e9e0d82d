#include "node/store/arena.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "codec/crc_kernel.hpp"

namespace farspan::node {
namespace {

Stretches::const_iterator first_beyond(const Stretches& stretches, std::uint32_t offset) {
  return std::partition_point(stretches.begin(), stretches.end(), [offset](const Stretch& each) {
    return each.offset + each.bytes <= offset;
  });
}

}  // namespace

std::size_t Arena::claim() {
  const std::size_t shelf =
      std::find_if(shelves_.begin(), shelves_.end(),
                   [](const Shelf& each) { return each.state == Shelf::State::absent; }) -
      shelves_.begin();
  if (shelf == shelves_.size()) shelves_.emplace_back();
  shelves_[shelf].state = Shelf::State::claimed;
  return shelf;
}

void Arena::open(std::size_t shelf) {
  shelves_[shelf].state = Shelf::State::open;
  add_hole(shelf * shelf_bytes_, shelf_bytes_);
}

void Arena::close(std::size_t shelf) {
  shelves_[shelf].state = Shelf::State::claimed;
  for (auto hole = holes_.lower_bound(shelf * shelf_bytes_);
       hole != holes_.end() && hole->first / shelf_bytes_ == shelf;) {
    remove_hole(hole++);
  }
}

std::vector<std::size_t> Arena::emptiest() const {
  std::vector<std::size_t> found;
  for (std::size_t shelf = 0; shelf < shelves_.size(); ++shelf) {
    if (shelves_[shelf].state == Shelf::State::open) found.push_back(shelf);
  }
  std::sort(found.begin(), found.end(),
            [this](std::size_t a, std::size_t b) { return shelves_[a].taken < shelves_[b].taken; });
  return found;
}

std::set<Body*> Arena::tenants(std::size_t shelf) const {
  std::set<Body*> found;
  for (auto each = tenants_.lower_bound(shelf * shelf_bytes_);
       each != tenants_.end() && each->first / shelf_bytes_ == shelf; ++each) {
    found.insert(each->second);
  }
  return found;
}

void Arena::take(Body& body, Stretches& stretches, std::uint32_t offset, std::uint32_t bytes) {
  for (std::uint32_t left = round_up(bytes, codec::kBlockBytes); left != 0;) {
    // The tightest hole that has room for all, or else the largest.
    auto best = holes_by_size_.lower_bound({left, 0});
    if (best == holes_by_size_.end()) --best;
    const auto [size, address] = *best;
    const Stretch stretch{address, offset,
                          static_cast<std::uint32_t>(std::min<std::uint64_t>(size, left))};
    remove_hole(holes_.find(address));
    if (size > left) add_hole(address + left, size - left);
    stretches.insert(first_beyond(stretches, offset), stretch);
    tenants_.emplace(address, &body);
    shelves_[address / shelf_bytes_].taken += stretch.bytes;
    offset += stretch.bytes;
    left -= stretch.bytes;
  }
}

void Arena::give_back(const Stretch& stretch) {
  std::uint64_t first = stretch.address;
  std::uint64_t end = first + stretch.bytes;
  Shelf& shelf = shelves_[first / shelf_bytes_];
  shelf.taken -= stretch.bytes;
  tenants_.erase(first);
  if (shelf.state != Shelf::State::open) return;
  if (const auto after = holes_.find(end); after != holes_.end() && end % shelf_bytes_ != 0)
    end += remove_hole(after);
  if (auto before = holes_.lower_bound(first);
      before != holes_.begin() && first % shelf_bytes_ != 0) {
    --before;
    if (before->first + before->second == first) first -= remove_hole(before);
  }
  add_hole(first, end - first);
}

void Arena::add_hole(std::uint64_t address, std::uint64_t bytes) {
  holes_.emplace(address, bytes);
  holes_by_size_.emplace(bytes, address);
  free_bytes_ += bytes;
}

std::uint64_t Arena::remove_hole(std::map<std::uint64_t, std::uint64_t>::iterator hole) {
  const std::uint64_t bytes = hole->second;
  holes_by_size_.erase({bytes, hole->first});
  holes_.erase(hole);
  free_bytes_ -= bytes;
  return bytes;
}

Stretches cut(const Stretches& stretches, std::uint32_t offset, std::uint32_t bytes,
              std::uint64_t shelf_bytes) {
  Stretches parts;
  const std::uint32_t end = offset + bytes;
  for (auto each = first_beyond(stretches, offset); offset < end; ++each) {
    const Stretch part{each->address + (offset - each->offset), offset,
                       std::min(end, each->offset + each->bytes) - offset};
    offset += part.bytes;
    if (!parts.empty() && parts.back().address + parts.back().bytes == part.address &&
        part.address % shelf_bytes != 0) {
      parts.back().bytes += part.bytes;
    } else {
      parts.push_back(part);
    }
  }
  return parts;
}

}  // namespace farspan::node
