#pragma once

#include <array>

#include "node/store/cells.hpp"
#include "protocol/values.hpp"

namespace farspan::node {

struct Body;

/// A value of up to this size lies in its entry's cell, and a larger one in a Body.
inline constexpr std::size_t kMaxSmallBytes = 8_KiB;

/// The line that an entry waits in. The first three are by how often it has been read.
enum class Standing : std::uint8_t { fresh, used, hot, pinned, spilled, moving };
inline constexpr std::size_t kStandings = 6;

/// After it in its cell comes a small value's sum and bytes, or the address of a Body.
struct Entry {
  codec::KeyDigest digest;
  std::uint64_t stamp;
  std::uint64_t size : 40;
  /// Its store's number on this node.
  std::uint64_t store : 24;
  Entry* older;
  Entry* newer;
  Entry* next_in_bucket;
  /// In the table's ticks.
  std::uint32_t pinned_until;
  Standing standing;
  std::uint8_t size_class;

  [[nodiscard]] static bool has_body(std::uint64_t size) {
    return size > kMaxSmallBytes && size <= protocol::kMaxEntryBytes;
  }
  [[nodiscard]] protocol::ValueFacts facts() const { return {stamp, size}; }
  [[nodiscard]] std::byte* tail() { return reinterpret_cast<std::byte*>(this + 1); }
  /// Null if it has none.
  [[nodiscard]] Body* body() {
    return has_body(size) ? *reinterpret_cast<Body**>(this + 1) : nullptr;
  }
};
static_assert(sizeof(Entry) == 64);

/// The entries of all of a node's stores: by digest, and in the order of their eviction. One thread
/// at a time.
///
/// Cells of one size are kept without gaps, so no memory is lost to fragmentation, and `erase` may
/// move any other entry. The table grows and shrinks by linear hashing, so it never pauses.
///
/// The order is a segmented LRU. A read raises an entry by one line, and a line that outgrows its
/// share passes its oldest down. So what is put and never read, or read once, evicts nothing that
/// is read often. A key that is put again soon after its eviction starts at the top.
class EntryIndex {
 public:
  EntryIndex();

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::uint64_t bytes() const { return cell_bytes_ + buckets_.bytes(); }
  /// What an entry with a value of this size would add to that.
  [[nodiscard]] std::uint64_t growth(std::uint64_t size) const;

  [[nodiscard]] Entry* find(std::uint32_t store, codec::KeyDigest digest) const;
  /// Start loading what `find` will need: first the one, and a while later the other.
  void prefetch_bucket(codec::KeyDigest digest) const { __builtin_prefetch(&bucket(digest)); }
  void prefetch_entry(codec::KeyDigest digest) const { __builtin_prefetch(bucket(digest).first); }

  /// There is none with that digest yet. The caller fills in its tail, unless `body` is given.
  Entry& insert(std::uint32_t store, const protocol::ValueRequest& put, Body* body);
  void erase(Entry& entry);
  /// Notes that it is about to be erased for want of room.
  void remember(const Entry& entry);

  /// Makes it the newest of its line, or if it `was_read`, of the next.
  void touch(Entry& entry, bool was_read);
  void move(Entry& entry, Standing standing);
  /// The next to go of the first three lines, or null.
  [[nodiscard]] Entry* coldest();
  /// Null if the line is empty.
  [[nodiscard]] Entry* oldest(Standing standing) const { return line(standing).oldest; }

  /// Calls `visit(entry)` for those in up to `count` buckets, and returns the cursor to go on from,
  /// which is 0 at the start and at the end. It meets all entries that are there throughout.
  template <class Visit>
  std::size_t walk(std::size_t cursor, std::size_t count, Visit visit) const {
    const std::size_t mask = std::bit_floor(buckets_.size()) - 1;
    do {
      for (std::size_t index = cursor & mask; index < buckets_.size(); index += mask + 1) {
        for (Entry* each = at(index).first; each != nullptr; each = each->next_in_bucket)
          visit(*each);
      }
      // Counting with the highest bit first keeps the place when buckets split or merge.
      std::size_t bit = (mask + 1) / 2;
      for (cursor &= mask; (cursor & bit) != 0; bit /= 2) cursor ^= bit;
      cursor |= bit;
    } while (cursor != 0 && --count != 0);
    return cursor;
  }

 private:
  struct Bucket {
    Entry* first = nullptr;
    /// Tags of the last two keys that were evicted from it.
    std::array<std::uint32_t, 2> ghosts{};
  };
  struct Line {
    Entry* oldest = nullptr;
    Entry* newest = nullptr;
    std::uint64_t weight = 0;
  };

  [[nodiscard]] Bucket& at(std::size_t index) const {
    return *reinterpret_cast<Bucket*>(buckets_[index]);
  }
  [[nodiscard]] Bucket& bucket(codec::KeyDigest digest) const;
  [[nodiscard]] Entry*& link_to(const Entry& entry) const;
  void split();
  void merge();
  [[nodiscard]] std::uint8_t class_for(std::uint64_t size) const;
  [[nodiscard]] std::uint64_t weight(const Entry& entry) const;
  [[nodiscard]] Line& line(Standing standing) { return lines_[static_cast<std::size_t>(standing)]; }
  [[nodiscard]] const Line& line(Standing standing) const {
    return lines_[static_cast<std::size_t>(standing)];
  }
  void join(Entry& entry, Standing standing);
  void leave(const Entry& entry);

  std::vector<Cells> classes_;  // By the size of their cells.
  std::uint64_t cell_bytes_ = 0;
  Cells buckets_{sizeof(Bucket)};
  std::size_t size_ = 0;
  std::array<Line, kStandings> lines_;
};

}  // namespace farspan::node
