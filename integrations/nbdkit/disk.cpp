#include "disk.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::nbdkit {
namespace {

/// The least that can be written without reading anything.
std::uint64_t row_bytes(Redundancy redundancy) {
  return redundancy.data() == 1 ? 4_KiB : redundancy.data() * 64_KiB;
}

/// Opening for writing disturbs a region, so this looks at the catalog's word for it.
void check_agreement(const RegionInfo& found, const Parameters& wanted) {
  const auto refuse = [&](std::string_view key, const auto& has, const auto& asked) {
    fail(ErrorCode::already_exists,
         "region {} exists with {}={}, not {}; leave {} out to export it as it is, or remove it "
         "with `farspan rm`",
         quote(found.name), key, has, asked, key);
  };
  if (wanted.size && wanted.size != found.size) refuse("size", found.size, *wanted.size);
  if (wanted.redundancy && wanted.redundancy != found.redundancy) {
    refuse("redundancy", found.redundancy.name(), wanted.redundancy->name());
  }
  if (wanted.label && wanted.label != found.label) {
    refuse("label", quote(found.label), quote(*wanted.label));
  }
}

Region obtain(Pool& pool, const Parameters& wanted) {
  const CreateOptions placement{.redundancy = wanted.redundancy.value_or(Redundancy()),
                                .label = wanted.label.value_or(""),
                                .ignore_domains = wanted.ignore_domains};
  if (!wanted.region) return pool.create_scratch(*wanted.size, placement);

  const std::vector<RegionInfo> regions = pool.list();
  const auto found = std::ranges::find(regions, *wanted.region, &RegionInfo::name);
  if (found != regions.end()) {
    check_agreement(*found, wanted);
  } else if (wanted.size && !wanted.readonly) {
    return pool.create(*wanted.region, *wanted.size, placement);
  }
  try {
    return pool.open(*wanted.region, {.mode = wanted.readonly ? Mode::read : Mode::write});
  } catch (const Error& error) {
    if (wanted.readonly) throw;
    if (error.code() == ErrorCode::not_found) {
      fail(error.code(), "{}; size=SIZE creates it", error.what());
    }
    if (error.code() == ErrorCode::busy) {
      fail(error.code(), "{}; readonly=true needs no lease", error.what());
    }
    throw;
  }
}

}  // namespace

Disk::Disk(const Parameters& parameters)
    : pool_(connect(*parameters.settings.pool, parameters.settings)),
      region_(obtain(pool_, parameters)),
      zeros_(round_up(2_MiB, row_bytes(region_.redundancy()))) {}

std::uint32_t Disk::preferred_bytes() const {
  return static_cast<std::uint32_t>(std::bit_ceil(row_bytes(region_.redundancy())));
}

void Disk::read(std::uint64_t offset, Buffer destination) const {
  region_.read(offset, destination).wait();
}

void Disk::write(std::uint64_t offset, ConstBuffer source) { region_.write(offset, source).wait(); }

void Disk::zero(Range range) {
  const std::uint64_t end = range.offset + range.size;
  for (std::uint64_t offset = range.offset; offset < end;) {
    const std::uint64_t size = std::min(end - offset, zeros_.size() - offset % zeros_.size());
    write(offset, {zeros_.data(), size});
    offset += size;
  }
}

void Disk::close() {
  try {
    region_.flush();
  } catch (const Error&) {
    // The write that failed has said so itself, and `close` would repeat it in place of its own.
  }
  region_.close();
}

}  // namespace farspan::nbdkit
