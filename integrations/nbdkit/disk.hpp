#pragma once

#include <cstdint>
#include <vector>

#include "farspan/pool.hpp"
#include "parameters.hpp"

namespace farspan::nbdkit {

/// The region behind the export, which all of nbdkit's connections share. Thread-safe.
///
/// It caches nothing: a write returns once every piece of the region's redundancy has it.
class Disk {
 public:
  /// Connects, and opens or creates the region. Unless it is read-only, it holds the lease.
  explicit Disk(const Parameters& parameters);

  [[nodiscard]] const Pool& pool() const { return pool_; }
  [[nodiscard]] std::uint64_t size() const { return region_.size(); }
  /// The power of two from which on writes have little or nothing to read first.
  [[nodiscard]] std::uint32_t preferred_bytes() const;

  void read(std::uint64_t offset, Buffer destination) const;
  void write(std::uint64_t offset, ConstBuffer source);
  void zero(Range range);

  /// Makes reads see all that another process has written so far.
  void refresh() { region_.refresh(); }

  /// Gives the lease back, and frees a scratch region. No other call may be under way.
  void close();

 private:
  Pool pool_;
  Region region_;
  /// Whole rows.
  const std::vector<std::byte> zeros_;
};

}  // namespace farspan::nbdkit
