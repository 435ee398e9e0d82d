#pragma once

#include "control/ledger.hpp"

namespace farspan::control {

/// Carries out clients' requests about regions. It keeps nothing: any node can run one, and if it
/// dies at any point the catalog is still consistent. Thread-safe.
///
/// A slab is in the catalog before it is reserved, and a node frees only what the catalog lacks.
/// A region starts as its creator's scratch, so whatever is left half made is swept up.
class Coordinator {
 public:
  using Record = protocol::RegionRecord;
  using Request = protocol::RegionRequest;

  explicit Coordinator(const Ledger& ledger) : ledger_(ledger), catalog_(ledger.catalog()) {}

  Record create(const Request& request);
  Record open(const Request& request);
  Record grow(const Request& request);
  Record publish(const Request& request);
  Record revise(const Request& request);
  void release(const Request& request);
  void remove(const Request& request);
  void share(const Request& request);

  /// Frees the scratch regions whose sessions have ended.
  void sweep();

 private:
  std::uint64_t find(const Request& request);
  /// Throws unless the caller owns it: as if there were no such region, unless it may read it.
  static void check_owner(const Record& record, const Request& request);
  /// What the caller may know of it. Throws as if there were none, unless it may read it.
  static Record view_for(Record record, const Request& request);
  static void claim_scratch(Record& record, const Request& request);
  void check_name_is_free(const Request& request, Transaction* change);
  /// The most blocks that its tenant's quota leaves the region to grow by.
  std::uint64_t blocks_within_quota(const Record& record);
  void have_stores_give_way(const std::string& tenant);
  void grant_lease(const Request& request, Record& record, Transaction& change);
  Record shut_out_old_writers(const Record& record);
  Record extend(const Request& request, bool with_spare);
  /// Places and reserves `blocks` more, or `wanted` if there is room, as the pending extents.
  void reserve(const Request& request, std::uint64_t blocks, std::uint64_t wanted);

  const Ledger& ledger_;
  Catalog& catalog_;
};

}  // namespace farspan::control
