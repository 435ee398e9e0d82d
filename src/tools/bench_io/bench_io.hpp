#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "device/backend.hpp"
#include "farspan/pool.hpp"

/// Measures reads or writes at random places of a scratch region.
namespace farspan::bench_io {

struct Options {
  Mode op = Mode::read;
  /// The bytes of one transfer. Offsets are multiples of it, rounded up to 4 KiB.
  std::uint64_t size = 1_MiB;
  /// How many transfers are under way at once.
  std::uint64_t depth = 1;
  /// The size of the region. By default 1 GiB, or half of the pool's free memory if that is less.
  std::optional<std::uint64_t> working_set{};
  /// Where the buffers are.
  Device device{};
  CreateOptions placement{};
};

/// Throws invalid_argument if the options make no sense.
void check(const Options& options);

struct Result {
  std::uint64_t operations = 0;
  /// From the start of the first transfer to the end of the last.
  Duration elapsed{};
  /// From starting a transfer to seeing it finished. They are awaited in the order of their start.
  Duration p50{};
  Duration p99{};
};

class Benchmark {
 public:
  /// Reserves the region and the buffers.
  Benchmark(Pool& pool, const Options& options);

  [[nodiscard]] std::uint64_t working_set() const { return region_.size(); }

  /// Fills the region and the buffers with bytes that are not zero, and reads it all once, so that
  /// `run` meets no page fault and no unwritten block. Reports up to twice the working set.
  void prepare(const std::function<void(std::uint64_t bytes_moved)>& on_progress);

  /// Starts transfers for `duration`, and at least `depth` of them.
  Result run(Duration duration);

 private:
  [[nodiscard]] Buffer buffer(std::size_t slot) const;

  Options options_;
  /// The distance between offsets, and between buffers.
  std::uint64_t stride_;
  std::unique_ptr<device::Memory> buffers_;
  Region region_;
  Registration registration_;
};

}  // namespace farspan::bench_io
