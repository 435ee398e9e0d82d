#include "tools/bench_io/bench_io.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "tools/bench_io/histogram.hpp"

namespace farspan::bench_io {
namespace {

constexpr std::uint64_t kAlignment = 4_KiB;
constexpr std::uint64_t kMaxSize = 64_GiB;
constexpr std::uint64_t kMaxDepth = 65536;

std::unique_ptr<device::Memory> allocate_buffers(const Options& options, std::uint64_t stride) {
  check(options);
  const std::uint64_t bytes = stride * options.depth;
  // The kernel would grant it, and kill the process once it is used.
  if (const auto available = memory_limits().available_bytes;
      options.device.is_host() && bytes > available) {
    fail(ErrorCode::no_space, "{} buffers of {} do not fit in the {} of memory that is available",
         options.depth, format_size(options.size), format_size(available));
  }
  return device::backend(options.device).allocate(bytes);
}

std::uint64_t choose_working_set(const Pool& pool, const Options& options) {
  if (options.working_set) return *options.working_set;
  std::uint64_t free = 0;
  for (const NodeInfo& node : pool.status().nodes) {
    const std::string& label = options.placement.label;
    const bool is_wanted = label.empty() || node.zone == label || node.address == label ||
                           std::count(node.labels.begin(), node.labels.end(), label) != 0;
    if (!node.up || node.draining || node.under_pressure || !is_wanted) continue;
    free += node.memory_bytes - std::min(node.memory_bytes, node.used_bytes);
  }
  const Redundancy redundancy = options.placement.redundancy;
  const std::uint64_t half = free / 2 / redundancy.pieces() * redundancy.data();
  return std::max(options.size, std::min(1_GiB, half / kAlignment * kAlignment));
}

}  // namespace

void check(const Options& options) {
  if (options.size == 0 || options.size > kMaxSize) {
    fail(ErrorCode::invalid_argument, "the size must be from 1 byte to {}", format_size(kMaxSize));
  }
  if (options.depth == 0 || options.depth > kMaxDepth) {
    fail(ErrorCode::invalid_argument, "the depth must be from 1 to {}", kMaxDepth);
  }
  if (options.working_set && *options.working_set < options.size) {
    fail(ErrorCode::invalid_argument, "a working set of {} cannot hold one transfer of {}",
         format_size(*options.working_set), format_size(options.size));
  }
}

Benchmark::Benchmark(Pool& pool, const Options& options)
    : options_(options),
      stride_(round_up(options.size, kAlignment)),
      buffers_(allocate_buffers(options, stride_)),
      region_(pool.create_scratch(choose_working_set(pool, options), options.placement)) {
  const std::vector<Path> paths = pool.paths();
  if (std::any_of(paths.begin(), paths.end(),
                  [](const Path& path) { return path.transport == Transport::rdma; })) {
    registration_ =
        pool.register_buffer({buffers_->data(), stride_ * options.depth}, options.device);
  }
}

Buffer Benchmark::buffer(std::size_t slot) const {
  return {buffers_->data() + slot * stride_, options_.size};
}

void Benchmark::prepare(const std::function<void(std::uint64_t)>& on_progress) {
  const std::uint64_t size = working_set();
  std::vector<std::uint64_t> words(divide_up(std::min(size, 16_MiB), sizeof(std::uint64_t)));
  std::generate(words.begin(), words.end(), std::mt19937_64());
  const Buffer piece = words;

  std::uint64_t moved = 0;
  for (const Mode pass : {Mode::write, Mode::read}) {
    for (std::uint64_t offset = 0; offset < size; offset += piece.size()) {
      const Buffer part(piece.data(), std::min<std::uint64_t>(piece.size(), size - offset));
      (pass == Mode::write ? region_.write(offset, part) : region_.read(offset, part)).wait();
      on_progress(moved += part.size());
    }
  }

  std::vector<ReadItem> items;
  items.reserve(options_.depth);
  for (std::size_t slot = 0; slot < options_.depth; ++slot) items.push_back({0, buffer(slot)});
  region_.gather(items, {.device = options_.device}).wait();
}

Result Benchmark::run(Duration duration) {
  struct Slot {
    Transfer transfer;
    Clock::time_point started;
  };
  std::vector<Slot> ring(options_.depth);
  std::mt19937_64 random(random_id());
  std::uniform_int_distribution<std::uint64_t> place(0, (working_set() - options_.size) / stride_);
  const TransferOptions where{.device = options_.device};
  const auto start = [&](std::size_t slot, Clock::time_point now) {
    const std::uint64_t offset = place(random) * stride_;
    ring[slot].started = now;
    ring[slot].transfer = options_.op == Mode::read ? region_.read(offset, buffer(slot), where)
                                                    : region_.write(offset, buffer(slot), where);
  };

  Histogram latencies;
  Result result;
  const Clock::time_point begin = Clock::now();
  for (std::size_t slot = 0; slot < ring.size(); ++slot) start(slot, Clock::now());
  // One reading of the clock ends one transfer and starts the next.
  for (std::size_t slot = 0, running = ring.size(); running != 0;) {
    ring[slot].transfer.wait();
    const Clock::time_point now = Clock::now();
    latencies.add((now - ring[slot].started).count());
    ++result.operations;
    result.elapsed = now - begin;
    if (result.elapsed < duration) {
      start(slot, now);
    } else {
      --running;
    }
    if (++slot == ring.size()) slot = 0;
  }
  result.p50 = Duration(latencies.quantile(0.50));
  result.p99 = Duration(latencies.quantile(0.99));
  return result;
}

}  // namespace farspan::bench_io
