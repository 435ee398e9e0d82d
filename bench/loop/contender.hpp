#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace farspan::bench {

enum class Op { read, write };

/// The shape of a workload: a ring of `depth` operations, each moving `items` blocks.
struct Cell {
  Op op = Op::read;
  /// Bytes in a block; a multiple of 4 KiB.
  std::size_t size = 0;
  unsigned depth = 1;
  /// More than 1 makes each read a gather.
  unsigned items = 1;
  /// A divisor of `depth`. A contender may send, or confirm, this many neighbouring slots at once.
  unsigned group = 1;

  [[nodiscard]] std::size_t slot_bytes() const { return size * items; }
  [[nodiscard]] bool ends_group(unsigned slot) const { return (slot + 1) % group == 0; }
  [[nodiscard]] unsigned last_of_group(unsigned slot) const {
    return slot - slot % group + group - 1;
  }
};

/// One way to reach a working set. Every method throws Error on failure.
///
/// Slots are started in order and in whole laps of the ring, and are awaited in the same order.
/// Operations in flight never share a block.
class Contender {
 public:
  Contender() = default;
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  virtual ~Contender() = default;

  /// The software and its version, as it reports itself at run time.
  [[nodiscard]] virtual std::string version() = 0;

  /// Gets ready for blocks of `size` bytes. Returns whether that discarded the stored data.
  virtual bool lay_out(std::size_t /*size*/) { return false; }

  /// All buffers lie in this memory from now on.
  virtual void adopt(std::span<std::byte> /*buffers*/) {}

  /// Announces the shape of the operations that follow. None is in flight.
  virtual void begin(const Cell& cell) = 0;

  /// Starts moving the blocks at `offsets` to or from consecutive parts of `buffer`.
  virtual void start(unsigned slot, std::span<const std::uint64_t> offsets, std::byte* buffer) = 0;

  /// Returns once a read's bytes are in its buffer, or a write's are in the server's memory.
  virtual void wait(unsigned slot) = 0;
};

}  // namespace farspan::bench
