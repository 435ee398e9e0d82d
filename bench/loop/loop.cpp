#include "loop/loop.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

/// Reading the clock costs a tenth of a 4 KiB memcpy, so it is read only once in this many bytes.
constexpr std::uint64_t kBytesPerClockReading = 512_KiB;

/// Random aligned blocks. Each lane has its own, interleaved with the others' over the whole
/// working set, so that no two operations in flight meet and the last write to a block is known.
class BlockPicker {
 public:
  BlockPicker(const Cell& cell, std::uint64_t working_set, std::uint64_t seed)
      : size_(cell.size),
        row_bytes_(cell.slot_bytes() * cell.depth),
        rows_(working_set / row_bytes_),
        state_(seed) {}

  std::uint64_t next(std::size_t lane) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;  // Knuth's MMIX generator.
    return ((state_ >> 32U) * rows_ >> 32U) * row_bytes_ + lane * size_;
  }

 private:
  std::uint64_t size_;
  std::uint64_t row_bytes_;
  std::uint64_t rows_;
  std::uint64_t state_;
};

void validate(const Cell& cell, std::uint64_t working_set) {
  if (cell.size == 0 || cell.size % 4_KiB != 0 || cell.depth == 0 || cell.items == 0 ||
      cell.group == 0 || cell.depth % cell.group != 0) {
    fail(ErrorCode::invalid_argument,
         "a cell needs a multiple of 4 KiB, at least one item, and a group that divides its depth");
  }
  if (cell.op == Op::write && cell.items != 1) {
    fail(ErrorCode::invalid_argument, "only reads take several items");
  }
  if (working_set % cell.size != 0 || working_set / cell.size / cell.depth < cell.items) {
    fail(ErrorCode::invalid_argument, "a working set of {} does not suit {} blocks of {}",
         format_size(working_set), cell.depth * cell.items, format_size(cell.size));
  }
}

}  // namespace

Loop::Loop(Contender& contender, std::uint64_t working_set)
    : contender_(contender), working_set_(working_set), written_position_(working_set) {}

std::span<std::byte> Loop::buffers(const Cell& cell) const {
  return {buffers_.data(), cell.slot_bytes() * cell.depth};
}

void Loop::lap(const Cell& cell) {
  contender_.begin(cell);
  for (unsigned slot = 0; slot < cell.depth; ++slot) {
    contender_.start(slot, {&offsets_[slot], 1}, buffers_.data() + slot * cell.size);
  }
  for (unsigned slot = 0; slot < cell.depth; ++slot) contender_.wait(slot);
}

void Loop::prepare(const Cell& cell) {
  validate(cell, working_set_);
  const std::size_t needed = std::max<std::size_t>(buffers(cell).size(), 1_MiB);
  if (buffers_.size() < needed) {
    buffers_ = huge_private(needed);
    contender_.adopt({buffers_.data(), buffers_.size()});
  }
  if (contender_.lay_out(cell.size)) stored_ = false;
  if (stored_ && (pristine_ || cell.op == Op::write)) return;

  const std::uint64_t per_lap = std::max<std::uint64_t>(1, 1_MiB / cell.size);
  for (std::uint64_t offset = 0; offset < working_set_;) {
    const unsigned count = std::min(per_lap, (working_set_ - offset) / cell.size);
    fill_pattern({buffers_.data(), count * cell.size}, offset);
    offsets_.clear();
    for (unsigned i = 0; i < count; ++i, offset += cell.size) offsets_.push_back(offset);
    lap({.op = Op::write, .size = cell.size, .depth = count, .group = count});
  }
  stored_ = pristine_ = true;
}

void Loop::load_buffers(const Cell& cell) {
  const auto bytes = buffers(cell);
  if (cell.op == Op::read) {
    std::memset(bytes.data(), 0, bytes.size());
  } else {
    pristine_ = false;
    written_position_ += buffers_.size();
    fill_pattern(bytes, written_position_);
  }
}

Measurement Loop::measure_throughput(const Cell& cell, Duration length, std::uint64_t seed) {
  BlockPicker picker(cell, working_set_, seed);
  const auto start = [&](unsigned slot) {
    const std::size_t first = std::size_t{slot} * cell.items;
    for (std::size_t i = first; i < first + cell.items; ++i) offsets_[i] = picker.next(i);
    contender_.start(slot, {&offsets_[first], cell.items}, buffers_.data() + first * cell.size);
  };
  const std::uint64_t laps_per_reading = divide_up(kBytesPerClockReading, buffers(cell).size());

  const auto began = Clock::now();
  for (unsigned slot = 0; slot < cell.depth; ++slot) start(slot);
  std::uint64_t laps = 1;
  for (; Clock::now() - began < length; laps += laps_per_reading) {
    for (std::uint64_t i = 0; i < laps_per_reading; ++i) {
      for (unsigned slot = 0; slot < cell.depth; ++slot) {
        contender_.wait(slot);
        start(slot);
      }
    }
  }
  for (unsigned slot = 0; slot < cell.depth; ++slot) contender_.wait(slot);
  return {.blocks = laps * cell.depth * cell.items, .elapsed = Clock::now() - began};
}

Measurement Loop::measure_latency(const Cell& cell, Duration length, std::uint64_t seed) {
  BlockPicker picker(cell, working_set_, seed);
  latencies_.clear();
  const auto began = Clock::now();
  auto now = began;
  do {
    const auto before = now;
    offsets_[0] = picker.next(0);
    contender_.start(0, offsets_, buffers_.data());
    contender_.wait(0);
    now = Clock::now();
    latencies_.push_back(now - before);
  } while (now - began < length);
  const auto middle = latencies_.begin() + std::ssize(latencies_) / 2;
  std::nth_element(latencies_.begin(), middle, latencies_.end());
  return {.blocks = latencies_.size(), .elapsed = now - began, .median_latency = *middle};
}

void Loop::check(const Cell& cell) {
  const bool wrote = cell.op == Op::write;
  if (wrote) {
    Cell back = cell;
    back.op = Op::read;
    load_buffers(back);
    lap(back);
  }
  for (std::size_t i = 0; i < offsets_.size(); ++i) {
    const std::uint64_t position = wrote ? written_position_ + i * cell.size : offsets_[i];
    if (!has_pattern(buffers(cell).subspan(i * cell.size, cell.size), position)) {
      fail(ErrorCode::corrupt, "the {} of {} at offset {} moved the wrong bytes",
           wrote ? "write" : "read", format_size(cell.size), offsets_[i]);
    }
  }
}

Measurement Loop::run(const Turn& turn) {
  const Cell& cell = turn.cell;
  if (turn.latency && (cell.depth != 1 || cell.items != 1)) {
    fail(ErrorCode::invalid_argument, "latency is measured one block at a time");
  }
  prepare(cell);
  offsets_.resize(std::size_t{cell.depth} * cell.items);
  const auto measure = turn.latency ? &Loop::measure_latency : &Loop::measure_throughput;
  load_buffers(cell);
  contender_.begin(cell);
  (this->*measure)(cell, turn.warm_up, ~turn.seed);
  const Measurement measurement = (this->*measure)(cell, turn.length, turn.seed);
  check(cell);
  return measurement;
}

}  // namespace farspan::bench
