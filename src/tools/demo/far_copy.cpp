#include "tools/demo/far_copy.hpp"

#include <algorithm>
#include <vector>

#include "base/pages.hpp"

namespace farspan::demo {

void upload(const Matrix& matrix, Region& region,
            const std::function<void(std::uint64_t done)>& progress) {
  struct Slot {
    Pages buffer;
    Transfer write;
  };
  const Shape& shape = matrix.shape();
  const std::uint64_t step = shape.rows_in(4_MiB);
  std::vector<Slot> slots(shape.row_bytes() <= 4_MiB ? 4 : 2);
  for (Slot& slot : slots) slot.buffer = Pages::anonymous(step * shape.row_bytes());

  for (std::uint64_t first = 0; first < shape.rows; first += step) {
    Slot& slot = slots[first / step % slots.size()];
    slot.write.wait();
    const std::uint64_t count = std::min(step, shape.rows - first);
    matrix.read(first, count, slot.buffer.data());
    slot.write =
        region.write(first * shape.row_bytes(), {slot.buffer.data(), count * shape.row_bytes()});
    progress((first + count) * shape.row_bytes());
  }
  region.flush();
}

Turn search_stream(const Region& region, const Shape& shape, StreamOptions options, Search& search,
                   const std::function<void(std::uint64_t done)>& progress) {
  options.queue = search.queue();
  if (progress) progress(0);
  const auto start = Clock::now();
  Stream stream = region.stream(options);
  for (const Chunk& chunk : stream) {
    search.scan(chunk.data(), chunk.offset() / shape.row_bytes(), chunk.size() / shape.row_bytes());
    if (progress) progress(chunk.offset() + chunk.size());
  }
  Answers answers = search.finish();
  const Duration time = Clock::now() - start;
  return {.time = time, .waited = stream.stats().waited, .answers = std::move(answers)};
}

Duration drain_stream(const Region& region, const StreamOptions& options) {
  const auto start = Clock::now();
  Stream stream = region.stream(options);
  while (stream.next()) {
  }
  return Clock::now() - start;
}

}  // namespace farspan::demo
