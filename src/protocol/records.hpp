#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "codec/striping.hpp"
#include "farspan/redundancy.hpp"
#include "protocol/credentials.hpp"

/// What the catalog holds. `fields` lists the stored names, for encoding.hpp.
namespace farspan::protocol {

/// A record with a higher version is refused, so that an old node never rewrites one without the
/// fields that it does not know.
inline constexpr std::uint32_t kRecordVersion = 1;

/// A key check is hexadecimal: a salt, and as much of a value that only the key gives for it.
inline constexpr std::size_t kKeyCheckDigits = 64;

/// One run of a `farspan serve` process. A restart gets a new id.
struct NodeRef {
  std::uint64_t id = 0;
  std::string address{};

  friend bool operator==(const NodeRef&, const NodeRef&) = default;

  void fields(auto& field) {
    field("id", id);
    field("address", address);
  }
};

struct NodeRecord {
  std::uint32_t version = kRecordVersion;
  NodeRef node{};
  bool hosts_catalog = false;
  /// Its machine's name, and what tells that machine from all others.
  std::string host{};
  std::string machine{};
  std::string zone{};
  std::vector<std::string> labels{};
  std::uint64_t memory_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t slabs = 0;
  std::uint64_t corrupt_reads = 0;
  /// How much of its share of new load it is ready for.
  std::uint32_t ramp_percent = 100;
  bool under_pressure = false;
  /// How much of `memory_bytes` is its spill disk, and how much of `used_bytes` lies there.
  std::uint64_t spill_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  /// Unless empty, why that disk takes no more slabs. `spill_bytes` is then what it holds.
  std::string spill_problem{};
  /// What stores have, beside `used_bytes`. Small changes are told late.
  std::uint64_t store_bytes = 0;
  std::uint64_t store_keys = 0;
  /// Secret::fingerprint, or 0 if it has none.
  std::uint64_t secret = 0;

  [[nodiscard]] std::uint64_t ram_bytes() const {
    return memory_bytes - std::min(memory_bytes, spill_bytes);
  }
  [[nodiscard]] std::uint64_t free_ram_bytes() const {
    return ram_bytes() - std::min(ram_bytes(), used_bytes - std::min(used_bytes, spilled_bytes));
  }

  friend bool operator==(const NodeRecord&, const NodeRecord&) = default;

  void fields(auto& field) {
    field("version", version);
    field("node", node);
    field("hosts_catalog", hosts_catalog);
    field("host", host);
    field("machine", machine);
    field("zone", zone);
    field("labels", labels);
    field("memory_bytes", memory_bytes);
    field("used_bytes", used_bytes);
    field("slabs", slabs);
    field("corrupt_reads", corrupt_reads);
    field("ramp_percent", ramp_percent);
    field("under_pressure", under_pressure);
    field("spill_bytes", spill_bytes);
    field("spilled_bytes", spilled_bytes);
    field("spill_problem", spill_problem);
    field("store_bytes", store_bytes);
    field("store_keys", store_keys);
    field("secret", secret);
  }
};

struct SlabRecord {
  /// The numbers are stored.
  enum class State {
    current = 0,  ///< It has every write that has completed.
    planned = 1,  ///< Its node is to reserve it. Clients ignore it.
    filling = 2,  ///< Written to but not read, while its node copies the rest.
  };

  std::uint64_t id = 0;
  NodeRef node{};
  std::uint32_t column = 0;
  std::uint32_t piece = 0;
  State state = State::current;
  /// Until it is current. A node fills the slabs with the lowest number first.
  std::uint32_t priority = 0;

  [[nodiscard]] bool is_current() const { return state == State::current; }

  friend bool operator==(const SlabRecord&, const SlabRecord&) = default;

  void fields(auto& field) {
    field("id", id);
    field("node", node);
    field("column", column);
    field("piece", piece);
    field("state", state);
    field("priority", priority);
  }
};

/// A stretch of a region, striped over columns. Each column is kept as the pieces that the region's
/// redundancy asks for.
struct ExtentRecord {
  codec::Striping striping{};
  /// Place::piece of its first column. The others follow, codec::column_places apart.
  std::uint32_t first_piece = 0;
  /// In any order. A piece has at most one that is current, and one that is not.
  std::vector<SlabRecord> slabs{};

  friend bool operator==(const ExtentRecord&, const ExtentRecord&) = default;

  void fields(auto& field) {
    field("blocks", striping.blocks);
    field("unit", striping.unit);
    field("columns", striping.columns);
    field("first_piece", first_piece);
    field("slabs", slabs);
  }
};

/// A group of blocks of a column, with a block that matches no checksum and cannot be rebuilt.
struct DamageRecord {
  /// Column::place.
  std::uint32_t place = 0;
  std::uint32_t group = 0;

  friend bool operator==(const DamageRecord&, const DamageRecord&) = default;

  void fields(auto& field) {
    field("place", place);
    field("group", group);
  }
};

/// One column of a region, as its record describes it.
struct Column {
  std::size_t extent = 0;
  std::uint32_t index = 0;
  /// Place::piece of its first piece, which no other column of the region ever has.
  std::uint32_t place = 0;
  /// Of each of its slabs.
  std::uint32_t blocks = 0;
  std::vector<SlabRecord> slabs{};

  /// Null if there is none.
  [[nodiscard]] const SlabRecord* find(std::uint64_t slab) const;
  [[nodiscard]] const SlabRecord* current(std::uint32_t piece) const;
  [[nodiscard]] const SlabRecord* coming(std::uint32_t piece) const;
};

/// The tenants that may read a region, beside its owner.
struct Sharing {
  static constexpr std::size_t kMostReaders = 256;

  std::vector<std::string> readers{};
  /// Rises with each change.
  std::uint64_t count = 0;

  [[nodiscard]] bool has(std::string_view tenant) const {
    return std::find(readers.begin(), readers.end(), tenant) != readers.end();
  }

  friend bool operator==(const Sharing&, const Sharing&) = default;

  void fields(auto& field) {
    field("readers", readers);
    field("count", count);
  }
};

struct RegionRecord {
  std::uint32_t version = kRecordVersion;
  /// Random, and part of every checksum.
  std::uint64_t id = 0;
  /// Empty for a scratch region, whose owner is its writer.
  std::string name{};
  std::uint64_t size = 0;
  Redundancy redundancy{};
  /// What its nodes must have as a label, zone or address, unless empty.
  std::string label{};
  /// Whether each column must survive the loss of a whole domain.
  bool spans_domains = false;
  /// Rises with each new writer, whenever a slab starts or stops taking writes, and to cut off the
  /// writes under way.
  std::uint32_t epoch = 0;
  /// The session that took the lease last, and its token for it. 0 once it has been given back.
  std::uint64_t writer = 0;
  std::uint64_t lease = 0;
  /// Whether it has had a writer besides its creator.
  bool reopened = false;
  /// That of the latest request to grow or publish it.
  std::uint64_t step = 0;
  /// Unless 0, writes from before this epoch may have reached only some pieces.
  std::uint32_t unsettled = 0;
  /// The writer fell silent and was cut off, and has not asked for the new epoch.
  bool writer_is_idle = false;
  /// Nodes that lately failed its writer or refused a slab. Repair tries others first.
  std::vector<std::uint64_t> shunned{};
  /// The first few that were found.
  std::vector<DamageRecord> damage{};
  /// End to end they cover at least `size`.
  std::vector<ExtentRecord> extents{};
  /// Extents that are still being reserved. Nodes keep their slabs; clients ignore them.
  std::vector<ExtentRecord> pending{};
  std::string tenant = kDefaultTenant;
  Sharing sharing{};
  /// Empty unless it is encrypted. Only clients can tell which key it fits.
  std::string key_check{};

  [[nodiscard]] std::uint64_t blocks() const;
  [[nodiscard]] bool is_protected() const { return redundancy.extra() != 0; }

  /// These throw if the record is inconsistent.
  [[nodiscard]] std::vector<Column> columns() const { return columns_of(extents); }
  [[nodiscard]] std::vector<Column> columns_of(const std::vector<ExtentRecord>& list) const;

  struct Holding {
    NodeRef node{};
    std::uint64_t blocks = 0;
    SlabRecord::State state{};
    std::uint32_t priority = 0;

    friend bool operator==(const Holding&, const Holding&) = default;
  };
  /// By slab, pending ones included.
  [[nodiscard]] std::map<std::uint64_t, Holding> holdings() const;

  void raise_epoch();
  /// Takes a slab out. If it took writes, that raises the epoch.
  void drop(std::uint64_t slab);
  /// Notes that writes so far may be torn, if they can be, and raises the epoch above them.
  void unsettle();
  void shun(std::uint64_t node);

  friend bool operator==(const RegionRecord&, const RegionRecord&) = default;

  void fields(auto& field) {
    field("version", version);
    field("id", id);
    field("name", name);
    field("size", size);
    field("redundancy", redundancy);
    field("label", label);
    field("spans_domains", spans_domains);
    field("epoch", epoch);
    field("writer", writer);
    field("lease", lease);
    field("reopened", reopened);
    field("step", step);
    field("unsettled", unsettled);
    field("writer_is_idle", writer_is_idle);
    field("shunned", shunned);
    field("damage", damage);
    field("extents", extents);
    field("pending", pending);
    field("tenant", tenant);
    field("sharing", sharing);
    field("key_check", key_check);
  }
};

/// The nodes that hold the current slabs of these extents, each once.
std::vector<NodeRef> nodes_of(const std::vector<ExtentRecord>& extents);

/// `region "name"`, or `a scratch region`.
std::string describe_region(std::string_view name);

/// Throws invalid_argument unless `name` can name a region.
void check_name(std::string_view name);

/// Throws invalid_argument unless it is empty, or has the form of a key check.
void check_key_check(std::string_view key_check);

/// Throws unless a client can safely follow the record's layout.
void check_layout(const RegionRecord& record);

}  // namespace farspan::protocol
