#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "farspan/buffer.hpp"
#include "farspan/device.hpp"
#include "farspan/units.hpp"

/// Memory, copies and ordering on one device. Every call works on any thread, leaves that thread's
/// CUDA context as it found it, throws Error, and never waits for the whole device unless it says
/// so.
namespace farspan::device {

namespace place_kernel {
struct Job;
}
namespace sweep_kernel {
struct Job;
}

/// Owns memory. Whatever uses it must have finished before it is destroyed.
class Memory {
 public:
  virtual ~Memory() = default;
  /// Aligned to at least 256 bytes.
  [[nodiscard]] virtual std::byte* data() const = 0;
};

/// Frames of one size, each of which can also be shown at a second address, within one range that
/// may be far larger than they are. One thread at a time.
class ShownMemory : public Memory {
 public:
  /// Only what is shown may be touched.
  [[nodiscard]] virtual std::byte* range() const = 0;
  /// `offset` is a multiple of the frames' size, where nothing is shown.
  virtual void show(std::size_t frame, std::uint64_t offset) = 0;
  /// Whatever uses the frame there must have finished. This may wait for the driver.
  virtual void hide(std::uint64_t offset) = 0;
};

/// A point in a queue. Thread-safe.
class Event {
 public:
  virtual ~Event() = default;
  /// Whether the work before it has finished. Never blocks.
  [[nodiscard]] virtual bool fired() = 0;
};

enum class Direction { to_device, to_host };

/// Copies between staging and device memory, in order, on a stream of its own that waits for
/// nothing else. One thread at a time. Destroying it waits for its copies.
class Copier {
 public:
  virtual ~Copier() = default;
  /// Starts a copy. If this throws, the copy was not started.
  virtual void copy(void* destination, const void* source, std::size_t size) = 0;
  /// Returns a mark for the copies started so far: 1, then 2, and so on.
  virtual std::uint64_t mark() = 0;
  /// The highest mark whose copies have all finished, or 0. Never blocks.
  /// If this or `mark` throws, no copy is running any more and their outcome is unknown.
  [[nodiscard]] virtual std::uint64_t reached() = 0;
};

/// A Copier to the device that can also compute checksums there, on a stream of the highest
/// priority.
class Summer : public Copier {
 public:
  static constexpr std::size_t kAlignment = 16, kBlockBytes = 4096, kRunBlocks = 16;

  /// Starts computing, after the copies so far, what codec::sum would give for `blocks` blocks at
  /// `data`, in device memory, whose runs of kRunBlocks start `stride` bytes apart. `data` and
  /// `stride` are multiples of kAlignment. `sums` lies in memory from allocate_staging, and is
  /// valid once a later mark is reached. If this throws, nothing was started.
  virtual void sum(const std::byte* data, std::size_t stride, std::size_t blocks,
                   std::uint32_t* sums) = 0;
};

/// Copies between any two of a device's memory, its peers' and pinned host memory, on a stream of
/// its own. One thread at a time.
class Mover {
 public:
  virtual ~Mover() = default;
  /// Starts a copy, which follows the earlier ones. If this throws, none is running.
  virtual void move(Device to, void* destination, Device from, const void* source,
                    std::size_t size) = 0;
  /// Waits for the copies so far. If this throws, none is running and their outcome is unknown.
  virtual void finish() = 0;
};

/// Device memory, as a NIC is to register it.
struct Exposure {
  Buffer pages;                ///< The buffer, widened to whole host pages.
  Descriptor dma_buf;          ///< Covers `pages`, from offset 0. Empty if it cannot be had,
  std::string why_no_dma_buf;  ///< and then why, in a few words with the fix.
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// The NUMA node that it is attached to, if the machine has several.
  [[nodiscard]] virtual std::optional<unsigned> numa_node() const { return std::nullopt; }

  /// Memory for frames. Throws no_space, with the numbers, if the device lacks it.
  [[nodiscard]] virtual std::unique_ptr<Memory> allocate(std::size_t size) = 0;
  /// Host memory of this size, to the page, that a Copier can use without blocking. It lies on
  /// the device's NUMA node.
  [[nodiscard]] virtual std::unique_ptr<Memory> allocate_staging(std::size_t size) = 0;
  /// Like staging, on that NUMA node if one is given, but given back to the system at the end,
  /// which waits for the whole device.
  [[nodiscard]] virtual std::unique_ptr<Memory> allocate_pinned(
      std::size_t size, std::optional<unsigned> numa_node) = 0;
  /// What the size of a frame that can be shown is a multiple of.
  [[nodiscard]] virtual std::size_t granularity() = 0;
  [[nodiscard]] virtual std::unique_ptr<ShownMemory> allocate_shown(std::size_t frames,
                                                                    std::size_t frame_bytes,
                                                                    std::uint64_t range_bytes) = 0;
  /// Memory of `peer` that this device reaches directly. Throws unsupported if it cannot.
  [[nodiscard]] virtual std::unique_ptr<Memory> allocate_on_peer(Device peer, std::size_t size) = 0;
  [[nodiscard]] virtual std::unique_ptr<Mover> make_mover() = 0;
  [[nodiscard]] virtual std::unique_ptr<Copier> make_copier(Direction direction) = 0;
  /// An event behind the work that is in `queue` now. Null on the host, which has no queues.
  [[nodiscard]] virtual std::unique_ptr<Event> record(Queue queue) = 0;
  /// Throws invalid_argument unless all of `buffer` is memory of this device. Returns a buffer
  /// around it that is known to be, so that a batch within one allocation needs only one check.
  virtual ConstBuffer check(ConstBuffer buffer) = 0;

  // These serve kernels that talk to the host while they run.

  /// Where kernels find memory from allocate_staging.
  [[nodiscard]] virtual std::byte* address_of_staging(std::byte* staging) { return staging; }
  /// Fills device memory with zeros, and waits.
  virtual void clear(Buffer memory) = 0;
  /// A queue that waits for no other. Null on the host.
  [[nodiscard]] virtual std::shared_ptr<void> make_queue() { return nullptr; }
  /// Loads the kernel for `sweep`, and throws, like check_can_sum.
  virtual void check_can_sweep() {}
  /// Puts that kernel in `queue`, with about so many threads. The host runs it at once.
  virtual void sweep(const sweep_kernel::Job& job, unsigned threads, Queue queue) = 0;

  // The rest serves transfers that bypass staging. The defaults are the host's, which has none.

  /// As in the machine graph: "0000:3b:00.0". Empty for the host.
  [[nodiscard]] virtual std::string bus_id() const { return {}; }
  /// Loads the checksum kernel, once for each device. Loading may wait for the whole device, so
  /// call this from a user's thread. Throws unsupported, with the cause and the fix.
  virtual void check_can_sum();
  /// Loads the kernel and throws like check_can_sum.
  [[nodiscard]] virtual std::unique_ptr<Summer> make_summer();
  /// Loads the kernel for `place`, and throws, like check_can_sum.
  virtual void check_can_place() { check_can_sum(); }
  virtual void place(const place_kernel::Job& /*job*/, Queue /*queue*/) { check_can_sum(); }
  /// Checks `buffer` and prepares it for a NIC. Throws unsupported, with the cause and the fix, if
  /// no NIC can reach this memory, with a dma-buf or without. It may wait for the program's
  /// synchronous copies.
  [[nodiscard]] virtual Exposure expose(Buffer buffer);
  /// Differs once `address` has been freed and allocated again. 0 if it is not device memory.
  /// It speaks for one mapping only, and virtual memory may be made of several.
  [[nodiscard]] virtual std::uint64_t allocation_id(const void* /*address*/) { return 0; }
  /// Makes what a NIC has written to exposed memory, and whose completion the CPU has seen, visible
  /// to the work that is started afterwards. Costs nothing on a device that orders such writes
  /// itself.
  virtual void flush_remote_writes() {}
  /// Pins a page-aligned, read-only shared mapping, so that a Copier of any device can copy from
  /// it. Throws unsupported where the device cannot. Destroy the result before the mapping; that
  /// unpins it, which waits for the whole device.
  [[nodiscard]] virtual std::unique_ptr<Memory> pin_read_only(ConstBuffer mapping);
};

/// The back end of `device`, which lasts as long as the process. Throws ErrorCode::device, with
/// the cause, if there is no driver or no such device.
Backend& backend(Device device);

/// Throws invalid_argument for the handle that means another stream on each thread.
void check_is_one_queue(Queue queue);

/// Backend::check for many buffers of one device. It asks once for those that lie in one
/// allocation.
class BufferChecker {
 public:
  void check(Backend& backend, ConstBuffer buffer) {
    // As numbers, since arithmetic on a bad pointer is undefined.
    const auto lead = reinterpret_cast<std::uintptr_t>(buffer.data()) -
                      reinterpret_cast<std::uintptr_t>(known_.data());
    if (lead > known_.size() || buffer.size() > known_.size() - lead)
      known_ = backend.check(buffer);
  }

 private:
  ConstBuffer known_;
};

}  // namespace farspan::device
