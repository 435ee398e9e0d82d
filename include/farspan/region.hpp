#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "farspan/array.hpp"
#include "farspan/lookup.hpp"
#include "farspan/mapping.hpp"
#include "farspan/redundancy.hpp"
#include "farspan/stream.hpp"
#include "farspan/transfer.hpp"

namespace farspan {

/// A name is any UTF-8 text from 1 byte up to this many.
inline constexpr std::size_t kMaxNameBytes = 1024;

/// A handle on a byte array in the pool. Several threads may share it.
///
/// A call with wrong arguments throws at once and starts nothing; what goes wrong later is thrown
/// by Transfer::wait. The handle closes when it and all that was made from it are destroyed.
class FARSPAN_API Region {
 public:
  Region(Region&&) noexcept = default;
  Region& operator=(Region&&) noexcept = default;
  ~Region() = default;

  /// Empty for a scratch region.
  [[nodiscard]] std::string name() const;
  /// Tells it from every other region, also one that had or will have its name.
  [[nodiscard]] std::uint64_t id() const;
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Redundancy redundancy() const;
  [[nodiscard]] Mode mode() const;

  /// Starts filling `destination` with the bytes at `offset`, each one verified. Unwritten bytes
  /// are zeros. A read that overlaps an unfinished write sees each 4 KiB block old or new.
  [[nodiscard]] Transfer read(std::uint64_t offset, Buffer destination,
                              const TransferOptions& options = {}) const;

  /// Starts copying `source` to `offset`. Keep `source` alive and unchanged until the transfer has
  /// finished. Overlapping writes take effect in the order of their calls. If a write fails, its
  /// range holds old or new bytes until it is rewritten.
  [[nodiscard]] Transfer write(std::uint64_t offset, ConstBuffer source,
                               const TransferOptions& options = {});

  /// Many reads as one transfer. The list itself need not outlive the call.
  [[nodiscard]] Transfer gather(std::span<const ReadItem> items,
                                const TransferOptions& options = {}) const;

  /// Many writes as one transfer. The items must not overlap each other in the region.
  [[nodiscard]] Transfer scatter(std::span<const WriteItem> items,
                                 const TransferOptions& options = {});

  /// Starts adding up each bag's rows, on the nodes that hold them. `results` is on the host, and
  /// gets `table.width` numbers for each bag. Keep it and the lists of `bags` alive and unchanged
  /// until the lookup has finished or is destroyed.
  [[nodiscard]] Lookup lookup(const Table& table, const Bags& bags, std::span<float> results,
                              const LookupOptions& options = {}) const;

  [[nodiscard]] Stream stream(const StreamOptions& options = {}) const;
  [[nodiscard]] Cache cache(const CacheOptions& options = {}) const;
  /// The first one on a GPU loads a kernel, which may wait for the whole device.
  [[nodiscard]] DeviceArray array(const ArrayOptions& options = {}) const;
  [[nodiscard]] Feed feed(const StreamOptions& options = {}) const;
  /// Throws ErrorCode::unsupported, with the fix, where userfaultfd is forbidden.
  [[nodiscard]] Mapping map(const MapOptions& options = {}) const;
  /// In the handle's mode.
  [[nodiscard]] Mapping map(std::uint64_t budget) const;

  /// Waits for this handle's earlier writes. Throws the first error of any write that has failed
  /// or been cancelled since the last flush. A stream's chunk and a cache's pin count as writes
  /// once they are let go, and so does all that has been written to a mapping, or to a device array
  /// by the work that is in its queue.
  void flush(Deadline deadline = {});

  /// Looks the region up again. Afterwards reads see all that was flushed before the call.
  /// Caches, mappings and device arrays drop what they have not changed; a pinned page goes once it
  /// is let go. Throws ErrorCode::not_found if the region has been removed.
  void refresh(Deadline deadline = {});

  /// Extends a scratch region to `size` bytes. The new bytes are zeros.
  void grow(std::uint64_t size, Deadline deadline = {});

  /// Flushes, then gives a scratch region its name, atomically, and fixes its size. From then on it
  /// stays until it is removed. It throws, and the region remains scratch, if the name is taken, a
  /// failed write has not been repeated, or a chunk or pin for writing is still kept.
  void publish(std::string_view name, Deadline deadline = {});

  /// Flushes and gives up the lease; a scratch region is freed. Later calls fail. It refuses while
  /// a chunk or pin for writing is kept; after any other error the handle is closed. Mappings stay
  /// usable, and the lease goes with the last of them.
  void close(Deadline deadline = {});

 private:
  friend class Pool;
  explicit Region(std::shared_ptr<client::Region> state);
  template <class Item>
  Transfer start(std::span<const Item> items, const TransferOptions& options) const;

  std::shared_ptr<client::Region> state_;
};

}  // namespace farspan
