#include "control/placement.hpp"

#include <fmt/core.h>

#include <numeric>
#include <utility>

#include "base/text.hpp"
#include "codec/stripes.hpp"

namespace farspan::control {
namespace {

using protocol::ExtentRecord;

constexpr std::uint32_t kUnit = protocol::kGroupBlocks;
/// More data slabs side by side would add no bandwidth that a client could use, only nodes whose
/// loss matters.
constexpr std::uint64_t kMaxWidth = 16;
/// A coding group has this many nodes beyond a stripe's: room to balance, and spares for repair.
constexpr std::size_t kGroupSlack = 2;

/// The same in every process and release, so that all of them form the same groups.
std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  hash = (hash ^ hash >> 32U) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32U;
}

/// A slab moves only whole, so it is kept small enough for other nodes to have room for it, and
/// smaller still where it has to take turns in RAM with others.
std::uint64_t tallest_slab(const Member& member) {
  const protocol::NodeRecord& node = member.record;
  const std::uint64_t share =
      node.ram_bytes() / (node.spill_bytes != 0 ? 8 : 4) / codec::kBlockBytes;
  return std::clamp<std::uint64_t>(share - share % kUnit, kUnit, protocol::kMaxSlabBlocks);
}

std::size_t most_in_domain(const protocol::RegionRecord& region) {
  return region.spans_domains ? region.redundancy.extra() : region.redundancy.pieces();
}

}  // namespace

bool has_label(const protocol::NodeRecord& node, const std::string& label) {
  return label.empty() || node.zone == label || node.node.address == label ||
         std::find(node.labels.begin(), node.labels.end(), label) != node.labels.end();
}

std::uint64_t Placer::Site::free_blocks() const {
  return free_bytes / codec::kBlockBytes * codec::kBlockBytes / codec::kStoredBlockBytes;
}

Placer::Placer(const Roster& roster, std::uint64_t seed) : roster_(roster), random_(seed) {
  std::map<std::pair<bool, std::string>, std::size_t> known;
  std::vector<std::uint64_t> free;
  for (const Member& member : roster.members()) {
    const protocol::NodeRecord& node = member.record;
    const bool has_zone = !node.zone.empty();
    const auto [domain, is_new] =
        known.try_emplace({has_zone, has_zone ? node.zone : node.machine}, known.size());
    if (is_new) domains_.push_back(has_zone ? "zone " + node.zone : "host " + node.host);
    const std::uint64_t room = node.memory_bytes - std::min(node.memory_bytes, node.used_bytes);
    Site& site = sites_.emplace_back(Site{&member, domain->second});
    if (!member.takes_slabs()) continue;
    site.free_bytes = room;
    site.disk_bytes = room - std::min(room, node.free_ram_bytes());
    free.push_back(site.free_ram());
  }
  std::sort(free.begin(), free.end());
  if (!free.empty()) usual_free_ = free[(free.size() - 1) / 2];
}

bool Placer::has_domains() const {
  return domains_.size() > 1 || (!sites_.empty() && !sites_.front().member->record.zone.empty());
}

Placer::Site* Placer::find(std::uint64_t node) {
  const Member* member = roster_.find(node);
  return member == nullptr ? nullptr : &sites_[member - roster_.members().data()];
}

void Placer::charge(std::uint64_t node, std::uint64_t bytes) {
  if (Site* site = find(node)) site->free_bytes -= std::min(site->free_bytes, bytes);
}

/// A node that has just come is empty, and would draw every new slab and the traffic with it. So at
/// first it counts as no emptier than most. Room on disks only breaks ties.
std::uint64_t Placer::appeal(const Site& site) const {
  const std::uint64_t ram = site.free_ram();
  const std::uint64_t usual = std::min(ram, usual_free_);
  return usual + (ram - usual) / 100 * std::min(site.member->record.ramp_percent, 100U) +
         (site.free_bytes - ram) / 1_MiB;
}

/// Nodes that are down or full keep their places, so that only joining and leaving change groups.
Placer::Groups& Placer::groups_for(const Record& region) {
  const auto [entry, is_new] = groups_.try_emplace({region.label, region.redundancy.pieces()});
  Groups& found = entry->second;
  if (!is_new) return found;
  std::vector<std::vector<std::pair<std::uint64_t, Site*>>> by_domain(domains_.size());
  for (Site& site : sites_) {
    if (!has_label(site.member->record, region.label)) continue;
    by_domain[site.domain].emplace_back(stable_hash(site.member->record.node.address), &site);
  }
  // Each domain's nodes are spread evenly along one line, which is then cut into groups.
  std::vector<std::tuple<double, std::uint64_t, Site*>> line;
  for (auto& nodes : by_domain) {
    std::sort(nodes.begin(), nodes.end());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const double position = (static_cast<double>(i) + 0.5) / static_cast<double>(nodes.size());
      line.emplace_back(position, nodes.front().first, nodes[i].second);
    }
  }
  std::sort(line.begin(), line.end());
  found.groups.resize(
      std::max<std::size_t>(line.size() / (region.redundancy.pieces() + kGroupSlack), 1));
  for (std::size_t i = 0; i < line.size(); ++i) {
    Site* site = std::get<Site*>(line[i]);
    const std::size_t group = i * found.groups.size() / line.size();
    found.all.push_back(site);
    found.groups[group].push_back(site);
    found.of_node[site->member->record.node.id] = group;
  }
  return found;
}

/// Takes the better of two random choices out of `roomy`.
Placer::Sites Placer::pick_single(Sites& roomy) {
  if (roomy.empty()) return {};
  std::swap(roomy.back(), roomy[random_() % roomy.size()]);
  if (roomy.size() > 1) {
    Site*& other = roomy[random_() % (roomy.size() - 1)];
    if (appeal(*other) > appeal(*roomy.back())) std::swap(roomy.back(), other);
  }
  Sites picked{roomy.back()};
  roomy.pop_back();
  return picked;
}

/// The emptiest nodes for one column, in as many domains as possible, or none.
Placer::Sites Placer::pick_among(const Record& region, const Sites& sites, std::uint64_t least) {
  Sites roomy;
  std::copy_if(sites.begin(), sites.end(), std::back_inserter(roomy),
               [&](const Site* site) { return !site->is_taken && site->free_blocks() >= least; });
  std::shuffle(roomy.begin(), roomy.end(), random_);
  std::stable_sort(roomy.begin(), roomy.end(),
                   [&](const Site* a, const Site* b) { return appeal(*a) > appeal(*b); });
  Sites picked;
  std::map<std::size_t, std::size_t> in_domain;
  for (std::size_t limit = 1; limit <= most_in_domain(region); ++limit) {
    for (Site*& site : roomy) {
      if (site == nullptr || in_domain[site->domain] == limit) continue;
      ++in_domain[site->domain];
      picked.push_back(std::exchange(site, nullptr));
      if (picked.size() == region.redundancy.pieces()) return picked;
    }
  }
  return {};
}

Placer::Sites Placer::pick_in_groups(const Record& region, std::uint64_t least) {
  const Groups& known = groups_for(region);
  const auto worth = [&](const Sites& sites) {
    return std::accumulate(
        sites.begin(), sites.end(), std::uint64_t{0},
        [&](std::uint64_t sum, const Site* site) { return sum + appeal(*site); });
  };
  std::vector<std::size_t> untried(known.groups.size());
  std::iota(untried.begin(), untried.end(), 0);
  Sites best;
  for (int choices = 0; choices < 2 && !untried.empty(); untried.pop_back()) {
    std::swap(untried.back(), untried[random_() % untried.size()]);
    Sites picked = pick_among(region, known.groups[untried.back()], least);
    if (picked.empty()) continue;
    ++choices;
    if (best.empty() || worth(picked) > worth(best)) best = std::move(picked);
  }
  return best;
}

std::vector<Placer::Sites> Placer::pick_columns(const Record& region, std::uint64_t least,
                                                std::size_t most) {
  const Sites& all = groups_for(region).all;
  Sites roomy;
  if (region.redundancy.pieces() == 1) {
    std::copy_if(all.begin(), all.end(), std::back_inserter(roomy),
                 [&](const Site* site) { return site->free_blocks() >= least; });
  }
  std::vector<Sites> columns;
  while (columns.size() < most) {
    Sites picked =
        region.redundancy.pieces() == 1 ? pick_single(roomy) : pick_in_groups(region, least);
    // Crossing groups is better than refusing.
    if (picked.empty() && columns.empty()) picked = pick_among(region, all, least);
    if (picked.empty()) break;
    // Reads go to the data pieces alone, which must not always be on the same nodes.
    std::shuffle(picked.begin(), picked.end(), random_);
    for (Site* site : picked) site->is_taken = true;
    columns.push_back(std::move(picked));
  }
  for (const Sites& column : columns) {
    for (Site* site : column) site->is_taken = false;
  }
  return columns;
}

std::optional<std::vector<ExtentRecord>> Placer::place(const Record& region, std::uint64_t blocks,
                                                       std::uint32_t first_piece) {
  std::vector<std::uint64_t> hidden;
  hidden.reserve(sites_.size());
  for (Site& site : sites_) {
    hidden.push_back(site.free_bytes - site.free_ram());
    site.free_bytes = site.free_ram();
    site.disk_bytes = 0;
  }
  auto extents = stripe(region, blocks, first_piece);
  bool has_disks = false;
  for (std::size_t i = 0; i < sites_.size(); ++i) {
    sites_[i].disk_bytes = hidden[i];
    sites_[i].free_bytes += hidden[i];
    has_disks |= hidden[i] != 0;
  }
  if (!extents && has_disks) extents = stripe(region, blocks, first_piece);
  return extents;
}

std::optional<std::vector<ExtentRecord>> Placer::stripe(const Record& region, std::uint64_t blocks,
                                                        std::uint32_t first_piece) {
  const Redundancy redundancy = region.redundancy;
  const std::uint32_t data = redundancy.data();
  const std::uint32_t run = codec::row_blocks(redundancy) / data;
  std::uint64_t room = 0;
  for (const Site* site : groups_for(region).all) room += site->free_blocks();
  if (room / redundancy.pieces() < blocks / data) return std::nullopt;

  const std::vector<Site> before = sites_;
  std::vector<ExtentRecord> extents;
  while (blocks > 0) {
    const std::uint64_t stripes = blocks / data;
    auto columns = pick_columns(region, std::min<std::uint64_t>(stripes, kUnit),
                                std::min(kMaxWidth / data, divide_up(stripes, kUnit)));
    // Nodes with less than one unit free are used last, for one column at a time.
    if (columns.empty()) columns = pick_columns(region, run, 1);
    if (columns.empty()) {
      std::copy(before.begin(), before.end(), sites_.begin());
      return std::nullopt;
    }
    std::uint64_t height = protocol::kMaxSlabBlocks;
    for (const Sites& column : columns) {
      for (const Site* site : column) {
        height = std::min({height, site->free_blocks(), tallest_slab(*site->member)});
      }
    }
    height -= height % (columns.size() > 1 ? kUnit : run);
    const auto width = static_cast<std::uint32_t>(columns.size());
    ExtentRecord& extent = extents.emplace_back();
    extent.striping = {std::min(blocks, height * data * width), kUnit * data, width};
    extent.first_piece = first_piece;
    for (std::uint32_t column = 0; column < width; ++column) {
      for (std::uint32_t piece = 0; piece < redundancy.pieces(); ++piece) {
        Site& site = *columns[column][piece];
        extent.slabs.push_back({random_(), site.member->record.node, column, piece});
        site.free_bytes -= slab_cost(extent.striping.column_blocks(column) / data);
      }
    }
    first_piece += width * codec::column_places(redundancy);
    blocks -= extent.striping.blocks;
  }
  return extents;
}

std::string Placer::explain_shape(const Record& region) const {
  std::map<std::string, std::size_t> nodes_in;
  std::size_t labelled = 0;
  std::size_t usable = 0;
  for (const Site& site : sites_) {
    if (!has_label(site.member->record, region.label)) continue;
    ++labelled;
    if (!site.member->takes_slabs()) continue;
    ++usable;
    ++nodes_in[domains_[site.domain]];
  }
  const Redundancy redundancy = region.redundancy;
  const std::string with = region.label.empty() ? "" : " with the label " + quote(region.label);
  if (labelled == 0 && !with.empty()) {
    return fmt::format("none of the pool's {} nodes has the label or zone {}", sites_.size(),
                       quote(region.label));
  }
  if (!region.is_protected() && redundancy.data() == 1) return {};
  if (usable < redundancy.pieces()) {
    return fmt::format(
        "{} needs {} nodes, and the pool has {}{}{}; add nodes or choose a narrower redundancy",
        redundancy.name(), redundancy.pieces(), labelled, with,
        usable == labelled ? "" : fmt::format(", of which {} take slabs now", usable));
  }
  std::size_t fit = 0;
  std::string list;
  for (const auto& [domain, count] : nodes_in) {
    fit += std::min(count, most_in_domain(region));
    list += fmt::format("{}{} in {}", list.empty() ? "" : ", ", count, domain);
  }
  if (fit >= redundancy.pieces()) return {};
  return fmt::format(
      "to survive the loss of one domain, {} may have {} of its {} pieces in each, and the pool's "
      "nodes{} ({}) can take only {}; add a domain, choose another redundancy, or pass "
      "ignore-domains",
      redundancy.name(), redundancy.extra(), redundancy.pieces(), with, list, fit);
}

std::optional<protocol::NodeRef> Placer::replace(const Record& region,
                                                 const protocol::Column& column,
                                                 std::uint32_t piece, std::uint64_t only) {
  const Groups& known = groups_for(region);
  std::map<std::size_t, codec::PieceSet> in_domain;
  std::map<std::size_t, int> in_group;
  for (const protocol::SlabRecord& slab : column.slabs) {
    const Site* site = find(slab.node.id);
    if (site == nullptr || slab.piece == piece) continue;
    // One that is down may come back, unless its successor is on the way.
    if (site->member->up || column.coming(slab.piece) == nullptr)
      in_domain[site->domain] |= 1U << slab.piece;
    if (const auto group = known.of_node.find(slab.node.id); group != known.of_node.end()) {
      ++in_group[group->second];
    }
  }
  Site* best = nullptr;
  std::tuple<bool, int, int, std::uint64_t, std::uint64_t> best_merit;
  for (Site* site : known.all) {
    const std::uint64_t id = site->member->record.node.id;
    const int neighbours = std::popcount(in_domain[site->domain]);
    if ((only != 0 && id != only) || site->free_blocks() < column.blocks ||
        neighbours >= static_cast<int>(most_in_domain(region)) ||
        std::any_of(column.slabs.begin(), column.slabs.end(),
                    [&](const auto& slab) { return slab.node.id == id; })) {
      continue;
    }
    const bool is_welcome = std::count(region.shunned.begin(), region.shunned.end(), id) == 0;
    const std::tuple merit(is_welcome, in_group[known.of_node.at(id)], -neighbours, appeal(*site),
                           random_());
    if (best != nullptr && merit < best_merit) continue;
    best = site;
    best_merit = merit;
  }
  if (best == nullptr) return std::nullopt;
  best->free_bytes -= slab_cost(column.blocks);
  return best->member->record.node;
}

}  // namespace farspan::control
