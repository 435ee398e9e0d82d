#include "node/store/index.hpp"

#include <cstring>

#include "base/units.hpp"

namespace farspan::node {
namespace {

constexpr std::size_t kLeastBuckets = 16;
/// Of all that is in the three lines: what the hot one may have, and it and the used one together.
constexpr std::uint64_t kHotPercent = 60;
constexpr std::uint64_t kReadPercent = 80;

std::size_t cell_bytes_for(std::uint64_t size) {
  return sizeof(Entry) + sizeof(std::uint64_t) + (size <= kMaxSmallBytes ? size : 0);
}

/// Never 0.
std::uint32_t ghost_of(codec::KeyDigest digest) {
  return static_cast<std::uint32_t>(digest.rest >> 32U) | 1U;
}

}  // namespace

EntryIndex::EntryIndex() {
  // Steps of 16 bytes, and then of a 32nd to a 16th.
  for (std::size_t bytes = cell_bytes_for(0);;
       bytes += std::max<std::size_t>(16, std::bit_floor(bytes) / 16)) {
    classes_.emplace_back(bytes);
    if (bytes >= cell_bytes_for(kMaxSmallBytes)) break;
  }
  while (buckets_.size() < kLeastBuckets) new (buckets_.push()) Bucket;
}

std::uint8_t EntryIndex::class_for(std::uint64_t size) const {
  const std::size_t bytes = cell_bytes_for(size);
  return std::partition_point(classes_.begin(), classes_.end(),
                              [bytes](const Cells& cells) { return cells.cell_bytes() < bytes; }) -
         classes_.begin();
}

std::uint64_t EntryIndex::growth(std::uint64_t size) const {
  return classes_[class_for(size)].growth() + (size_ >= buckets_.size() ? buckets_.growth() : 0);
}

EntryIndex::Bucket& EntryIndex::bucket(codec::KeyDigest digest) const {
  const std::size_t half = std::bit_floor(buckets_.size());
  const std::size_t index = digest.rest & (2 * half - 1);
  return at(index < buckets_.size() ? index : index - half);
}

Entry* EntryIndex::find(std::uint32_t store, codec::KeyDigest digest) const {
  Entry* entry = bucket(digest).first;
  while (entry != nullptr && (entry->digest != digest || entry->store != store))
    entry = entry->next_in_bucket;
  return entry;
}

Entry*& EntryIndex::link_to(const Entry& entry) const {
  Entry** link = &bucket(entry.digest).first;
  while (*link != &entry) link = &(*link)->next_in_bucket;
  return *link;
}

void EntryIndex::split() {
  Bucket& old = at(buckets_.size() - std::bit_floor(buckets_.size()));
  new (buckets_.push()) Bucket{nullptr, old.ghosts};
  for (Entry* next = std::exchange(old.first, nullptr); next != nullptr;) {
    Entry* const entry = std::exchange(next, next->next_in_bucket);
    entry->next_in_bucket = std::exchange(bucket(entry->digest).first, entry);
  }
}

void EntryIndex::merge() {
  Entry* next = at(buckets_.size() - 1).first;
  buckets_.pop();
  while (next != nullptr) {
    Entry* const entry = std::exchange(next, next->next_in_bucket);
    entry->next_in_bucket = std::exchange(bucket(entry->digest).first, entry);
  }
}

Entry& EntryIndex::insert(std::uint32_t store, const protocol::ValueRequest& put, Body* body) {
  if (size_ >= buckets_.size()) split();
  const std::uint8_t size_class = class_for(put.size);
  Cells& cells = classes_[size_class];
  const std::size_t growth = cells.growth();
  Entry& entry = *new (cells.push()) Entry{};
  cell_bytes_ += growth;
  ++size_;
  entry.digest = put.digest;
  entry.stamp = put.stamp;
  entry.size = put.size;
  entry.store = store;
  entry.size_class = size_class;
  if (body != nullptr) new (entry.tail()) Body*(body);

  Bucket& home = bucket(put.digest);
  entry.next_in_bucket = std::exchange(home.first, &entry);
  auto standing = std::min(static_cast<Standing>(put.standing), Standing::hot);
  for (std::uint32_t& ghost : home.ghosts) {
    if (ghost != ghost_of(put.digest)) continue;
    ghost = 0;
    standing = Standing::hot;
  }
  join(entry, standing);
  return entry;
}

void EntryIndex::erase(Entry& entry) {
  leave(entry);
  link_to(entry) = entry.next_in_bucket;
  Cells& cells = classes_[entry.size_class];
  if (const auto* last = reinterpret_cast<Entry*>(cells[cells.size() - 1]); last != &entry) {
    link_to(*last) = &entry;
    (last->older != nullptr ? last->older->newer : line(last->standing).oldest) = &entry;
    (last->newer != nullptr ? last->newer->older : line(last->standing).newest) = &entry;
    std::memcpy(&entry, last, cells.cell_bytes());
  }
  cell_bytes_ -= cells.bytes();
  cells.pop();
  cell_bytes_ += cells.bytes();
  --size_;
  while (buckets_.size() > std::max(kLeastBuckets, 2 * size_)) merge();
}

void EntryIndex::remember(const Entry& entry) {
  auto& [latest, earlier] = bucket(entry.digest).ghosts;
  if (latest != 0) earlier = latest;
  latest = ghost_of(entry.digest);
}

std::uint64_t EntryIndex::weight(const Entry& entry) const {
  return classes_[entry.size_class].cell_bytes() + (Entry::has_body(entry.size) ? entry.size : 0);
}

void EntryIndex::touch(Entry& entry, bool was_read) {
  const bool rises = was_read && entry.standing < Standing::hot;
  move(entry, static_cast<Standing>(static_cast<int>(entry.standing) + (rises ? 1 : 0)));
}

void EntryIndex::move(Entry& entry, Standing standing) {
  leave(entry);
  join(entry, standing);
}

/// Shares matter only once something must go, and each call does a bounded part of the work.
Entry* EntryIndex::coldest() {
  constexpr int kMostSteps = 64;
  const std::uint64_t& hot = line(Standing::hot).weight;
  const std::uint64_t& used = line(Standing::used).weight;
  const std::uint64_t all = hot + used + line(Standing::fresh).weight;
  for (int i = 0; i < kMostSteps && hot * 100 > all * kHotPercent; ++i)
    move(*oldest(Standing::hot), Standing::used);
  for (int i = 0; i < kMostSteps && used != 0 && (hot + used) * 100 > all * kReadPercent; ++i)
    move(*oldest(Standing::used), Standing::fresh);
  return oldest(Standing::fresh);
}

void EntryIndex::join(Entry& entry, Standing standing) {
  Line& own = line(standing);
  entry.standing = standing;
  entry.newer = nullptr;
  entry.older = std::exchange(own.newest, &entry);
  (entry.older != nullptr ? entry.older->newer : own.oldest) = &entry;
  own.weight += weight(entry);
}

void EntryIndex::leave(const Entry& entry) {
  Line& own = line(entry.standing);
  (entry.older != nullptr ? entry.older->newer : own.oldest) = entry.newer;
  (entry.newer != nullptr ? entry.newer->older : own.newest) = entry.older;
  own.weight -= weight(entry);
}

}  // namespace farspan::node
