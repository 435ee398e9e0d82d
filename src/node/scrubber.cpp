#include "node/scrubber.hpp"

#include "base/log.hpp"

namespace farspan::node {
namespace {

using protocol::kGroupBlocks;

constexpr Duration kScrubPause = 1s;
constexpr Duration kWarningPause = 1min;

}  // namespace

void Scrubber::start() {
  if (rate_ == 0) return;
  routine_.start([this] {
    go_through();
    return kScrubPause;
  });
}

void Scrubber::go_through() {
  control::Throttle throttle(rate_);
  std::vector<codec::Trailer> trailers(kGroupBlocks);
  for (const std::uint64_t id : slabs_.ids()) {
    for (std::uint32_t block = 0;; block += kGroupBlocks) {
      std::uint32_t count = 0;
      if (const auto slab = slabs_.find(id); slab && slab->is_filled() && block < slab->blocks()) {
        count = std::min(kGroupBlocks, slab->blocks() - block);
        try {
          auto* out = reinterpret_cast<std::byte*>(trailers.data());
          if (!slab->read(block, count, Slab::Part::trailers_verified, out))
            report(id, *slab, block);
        } catch (const Error&) {
          break;  // It has been freed or cut down meanwhile.
        }
      }
      if (!routine_.sleep_until(throttle.spend(count * codec::kBlockBytes))) return;
      if (count == 0) break;
    }
  }
}

void Scrubber::report(std::uint64_t id, const Slab& slab, std::uint32_t block) {
  slabs_.count_corrupt_read();
  mender_.heal(slab.region(), id, block / kGroupBlocks);
  const Clock::time_point now = Clock::now();
  if (const Clock::time_point last = warned_at_;
      last != Clock::time_point{} && now - last < kWarningPause)
    return;
  warned_at_ = now;
  log::warning(
      "region {:016x}: a block from block {} on does not match its checksum; this machine's {} "
      "may be faulty",
      slab.region(), block, slab.is_spilled() ? "spill disk" : "memory");
}

}  // namespace farspan::node
