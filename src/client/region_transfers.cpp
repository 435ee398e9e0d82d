// How a region starts transfers.

#include <array>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

/// Up to this size, copying from shared memory is quicker than handing the work to a lane.
constexpr std::uint64_t kInlineBytes = 256_KiB;

void sort_for_writing(std::span<Item> items, const Region& region) {
  const auto by_offset = [](const Item& a, const Item& b) { return a.offset < b.offset; };
  if (!std::is_sorted(items.begin(), items.end(), by_offset)) {
    std::sort(items.begin(), items.end(), by_offset);
  }
  const auto clash = std::adjacent_find(
      items.begin(), items.end(), [](const Item& a, const Item& b) { return a.end() > b.offset; });
  if (clash != items.end()) {
    fail(ErrorCode::invalid_argument,
         "cannot scatter to {}: the items at offsets {} and {} overlap", region.describe(),
         clash[0].offset, clash[1].offset);
  }
}

void check_buffers(std::span<const Item> items, device::Backend& backend) {
  device::BufferChecker checker;
  for (const Item& item : items) checker.check(backend, {item.data, item.size});
}

/// The slab and window through which a segment of one piece can be read now, or nulls.
std::pair<const Slab*, const transport::Window*> near_source(const Segment& segment,
                                                             Redundancy redundancy) {
  const std::vector<Slab*>& slabs = segment.column->holders().current;
  const bool are_copies = redundancy.data() == 1;
  std::size_t piece = are_copies ? segment.first_copy(slabs.size()) : segment.piece;
  for (std::size_t tries = are_copies ? slabs.size() : 1; tries != 0; --tries) {
    if (const Slab* slab = slabs[piece]) {
      if (const transport::Window* window = slab->open_window()) return {slab, window};
    }
    piece = (piece + 1) % slabs.size();
  }
  return {};
}

/// Copies first, since a node could change its memory between decryption and authentication.
bool read_encrypted(const transport::Window& window, const codec::Cipher& cipher,
                    const Segment& segment, codec::Place place, std::byte* blocks) {
  std::array<codec::Trailer, codec::kRunBlocks> trailers;
  codec::Cipher::Pass pass(cipher);
  for (std::size_t done = 0; done < segment.blocks; done += trailers.size()) {
    const std::size_t count = std::min(segment.blocks - done, trailers.size());
    const codec::Piece run{.data = blocks + done * codec::kBlockBytes,
                           .trailers = trailers.data(),
                           .place = place.advanced(done)};
    if (!window.read(run, count, codec::Cache::keep)) return false;
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t offset = segment.offset + (done + i) * codec::kBlockBytes;
      if (!pass.decrypt_block(offset, run.block(i), trailers[i].seal)) return false;
    }
  }
  return true;
}

}  // namespace

void Region::refuse_access() const {
  if (is_closed_) fail(ErrorCode::invalid_argument, "the handle on {} is closed", describe());
  fail(ErrorCode::invalid_argument, "{} is open for reading only", describe());
}

void Region::refuse_range(std::uint64_t offset, std::uint64_t size) const {
  fail(ErrorCode::out_of_range, "{} bytes at offset {} are outside {}, which has {} bytes", size,
       offset, describe(), this->size());
}

std::shared_ptr<Operation> Region::start(std::span<Item> items, Terms&& terms) {
  std::uint64_t bytes = 0;
  for (const Item& item : items) bytes += item.size;
  const bool may_inline =
      !terms.writes && terms.backend == nullptr && !terms.in_background && bytes <= kInlineBytes;
  if (items.empty() || (may_inline && read_now(items))) {
    if (terms.mailbox) terms.mailbox->put(terms.tag);
    return nullptr;
  }
  if (terms.backend != nullptr) {
    check_buffers(items, *terms.backend);
    terms.gateway = &prepare_gpu(terms);
  }
  if (terms.writes) sort_for_writing(items, *this);
  auto operation = std::make_shared<Operation>(*this, items, bytes, std::move(terms));
  operation->start();
  return operation;
}

/// All that is slow the first time, and so must not be left to a lane.
Gateway& Region::prepare_gpu(const Terms& terms) const {
  Gateway& gateway = pool_->gateways().of(terms.device);
  if (atlas_->has_rails()) pool_->gateways().survey(gateway);
  if (*pool_->settings().pin_slabs && !terms.writes && !terms.feeds_kernel) {
    with_context(
        [&] { return fmt::format("pin-slabs is on, but cannot serve {}", terms.device.name()); },
        [&] {
          terms.backend->check_can_sum();
          atlas_->pin_windows(*terms.backend);
        });
  }
  return gateway;
}

/// Returns whether it could read everything through windows. If not, a lane starts over.
bool Region::read_now(std::span<const Item> items) const {
  const Layout& layout = atlas_->layout();
  Plan plan(layout, items, protocol::kGroupBlocks, Plan::Rows::never);
  Segment segment = plan.next();
  auto source = near_source(segment, layout.redundancy);
  while (true) {
    const auto [slab, window] = source;
    if (window == nullptr) return false;
    const bool is_last = plan.done();
    const Segment next = is_last ? Segment{} : plan.next();
    if (!is_last) {
      source = near_source(next, layout.redundancy);
      if (source.second != nullptr) source.second->prefetch(next.block);
    }
    const codec::Place place =
        codec::place_of(layout.redundancy, segment.column->place, segment.piece)
            .advanced(segment.block);
    const auto read = [&, &from = *window](std::byte* blocks) {
      return cipher_ ? read_encrypted(from, *cipher_, segment, place, blocks)
                     : from.read(blocks, place, segment.blocks);
    };
    if (std::byte* whole = segment.whole()) {
      if (!read(whole)) return false;
    } else {
      alignas(64) std::array<std::byte, Plan::kMaxPartialBlocks * codec::kBlockBytes> blocks;
      if (!read(blocks.data())) return false;
      segment.for_each_part([&](std::size_t offset, std::byte* caller, std::size_t size) {
        std::copy_n(blocks.data() + offset, size, caller);
      });
    }
    slab->peer->bytes_read.add(segment.bytes());
    if (is_last) return true;
    segment = next;
  }
}

}  // namespace farspan::client
