#include "protocol/records.hpp"

#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "codec/stripes.hpp"
#include "farspan/region.hpp"
#include "protocol/wire.hpp"

namespace farspan::protocol {
namespace {

[[noreturn]] void fail_inconsistent(const RegionRecord& record) {
  fail(ErrorCode::protocol, "the catalog's record of {} is inconsistent",
       describe_region(record.name));
}

bool is_sound(const codec::Striping& striping, Redundancy redundancy) {
  constexpr std::uint32_t kMostColumns = 1024;
  return striping.blocks != 0 && striping.blocks % codec::row_blocks(redundancy) == 0 &&
         striping.columns != 0 && striping.columns <= kMostColumns &&
         striping.unit == kGroupBlocks * redundancy.data() &&
         striping.column_blocks(0) / redundancy.data() <= kMaxSlabBlocks;
}

template <class Predicate>
const SlabRecord* find_slab(const Column& column, Predicate predicate) {
  const auto found = std::find_if(column.slabs.begin(), column.slabs.end(), predicate);
  return found == column.slabs.end() ? nullptr : &*found;
}

}  // namespace

const SlabRecord* Column::find(std::uint64_t slab) const {
  return find_slab(*this, [&](const SlabRecord& other) { return other.id == slab; });
}

const SlabRecord* Column::current(std::uint32_t piece) const {
  return find_slab(*this, [&](auto& slab) { return slab.piece == piece && slab.is_current(); });
}

const SlabRecord* Column::coming(std::uint32_t piece) const {
  return find_slab(*this, [&](auto& slab) { return slab.piece == piece && !slab.is_current(); });
}

std::uint64_t RegionRecord::blocks() const {
  std::uint64_t total = 0;
  for (const ExtentRecord& extent : extents) total += extent.striping.blocks;
  return total;
}

std::vector<Column> RegionRecord::columns_of(const std::vector<ExtentRecord>& list) const {
  std::vector<Column> found;
  for (std::size_t at = 0; at < list.size(); ++at) {
    const auto& [striping, first_piece, slabs] = list[at];
    if (!is_sound(striping, redundancy)) fail_inconsistent(*this);
    const std::size_t first = found.size();
    for (std::uint32_t c = 0; c < striping.columns && striping.column_blocks(c) != 0; ++c) {
      found.push_back({at, c, first_piece + c * codec::column_places(redundancy),
                       static_cast<std::uint32_t>(striping.column_blocks(c) / redundancy.data())});
    }
    for (const SlabRecord& slab : slabs) {
      if (slab.column >= found.size() - first || slab.piece >= redundancy.pieces() ||
          slab.state > SlabRecord::State::filling) {
        fail_inconsistent(*this);
      }
      Column& column = found[first + slab.column];
      if ((slab.is_current() ? column.current(slab.piece) : column.coming(slab.piece)) != nullptr) {
        fail_inconsistent(*this);
      }
      column.slabs.push_back(slab);
    }
  }
  return found;
}

std::map<std::uint64_t, RegionRecord::Holding> RegionRecord::holdings() const {
  std::map<std::uint64_t, Holding> slabs;
  for (const auto* list : {&extents, &pending}) {
    for (const Column& column : columns_of(*list)) {
      for (const SlabRecord& slab : column.slabs) {
        slabs[slab.id] = {slab.node, column.blocks, slab.state, slab.priority};
      }
    }
  }
  return slabs;
}

void RegionRecord::raise_epoch() {
  if (epoch == UINT32_MAX) fail(ErrorCode::unsupported, "it has had too many writers; copy it");
  ++epoch;
}

void RegionRecord::drop(std::uint64_t slab) {
  for (ExtentRecord& extent : extents) {
    std::erase_if(extent.slabs, [&](const SlabRecord& other) {
      if (other.id == slab && other.state != SlabRecord::State::planned) raise_epoch();
      return other.id == slab;
    });
  }
}

void RegionRecord::unsettle() {
  if (!is_protected()) return;
  raise_epoch();
  unsettled = epoch;
}

void RegionRecord::shun(std::uint64_t node) {
  constexpr std::size_t kMost = 8;
  std::erase(shunned, node);
  shunned.push_back(node);
  if (shunned.size() > kMost) shunned.erase(shunned.begin());
}

std::vector<NodeRef> nodes_of(const std::vector<ExtentRecord>& extents) {
  std::vector<NodeRef> nodes;
  std::set<std::uint64_t> seen;
  for (const ExtentRecord& extent : extents) {
    for (const SlabRecord& slab : extent.slabs) {
      if (slab.is_current() && seen.insert(slab.node.id).second) nodes.push_back(slab.node);
    }
  }
  return nodes;
}

std::string describe_region(std::string_view name) {
  return name.empty() ? "a scratch region" : "region " + quote(name);
}

void check_name(std::string_view name) {
  if (name.empty()) fail(ErrorCode::invalid_argument, "a region's name cannot be empty");
  if (name.size() > kMaxNameBytes) {
    fail(ErrorCode::invalid_argument, "the name {} has {} bytes, and the limit is {}", quote(name),
         name.size(), kMaxNameBytes);
  }
  if (!is_utf8(name)) fail(ErrorCode::invalid_argument, "the name {} is not UTF-8", quote(name));
}

void check_key_check(std::string_view key_check) {
  if ((!key_check.empty() && key_check.size() != kKeyCheckDigits) ||
      key_check.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    fail(ErrorCode::invalid_argument, "a key check has {} hexadecimal digits", kKeyCheckDigits);
  }
}

void check_layout(const RegionRecord& record) {
  static_cast<void>(record.columns());
  if (record.blocks() < divide_up(record.size, codec::kBlockBytes)) fail_inconsistent(record);
}

}  // namespace farspan::protocol
