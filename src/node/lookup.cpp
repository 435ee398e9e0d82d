#include "node/lookup.hpp"

#include "base/fail.hpp"

namespace farspan::node {
namespace {

using codec::kBlockBytes;

void read_row(Slab& slab, std::size_t offset, std::span<std::byte> row) {
  const std::size_t size = slab.blocks() * kBlockBytes;
  if (size == 0) fail_gone();
  if (offset + row.size() > size) {
    fail(ErrorCode::out_of_range, "a row of {} bytes at offset {} is outside its slab of {}",
         row.size(), offset, size);
  }
  while (!row.empty()) {
    const std::uint32_t block = offset / kBlockBytes;
    const std::size_t within = offset % kBlockBytes;
    const std::span part = row.first(std::min(row.size(), kBlockBytes - within));
    const std::optional<bool> is_intact = slab.read_part_in_ram(block, within, part);
    if (!is_intact) fail(ErrorCode::busy, "its slab is on its spill disk");
    if (!*is_intact) fail(ErrorCode::corrupt, "block {} does not match its checksum", block);
    offset += part.size();
    row = row.subspan(part.size());
  }
}

}  // namespace

std::vector<float> pool_rows(const protocol::LookupRequest& request,
                             std::span<const std::shared_ptr<Slab>> slabs) {
  std::vector<float> sums(request.bags() * request.width);
  std::vector<std::byte> bytes(request.row_bytes());
  float* bag = sums.data();
  for (std::size_t i = 0; i < request.rows.size(); ++i) {
    const protocol::LookupRow& row = request.rows[i];
    if (i + 1 < request.rows.size()) {
      const protocol::LookupRow& next = request.rows[i + 1];
      slabs[next.slab]->prefetch(next.offset / kBlockBytes);
    }
    read_row(*slabs[row.slab], row.offset, bytes);
    codec::add_row({bag, request.width}, bytes.data(), request.type, row.weight);
    if (row.ends_bag != 0) bag += request.width;
  }
  return sums;
}

}  // namespace farspan::node
