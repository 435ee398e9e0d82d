#pragma once

#include <array>
#include <optional>

#include "protocol/records.hpp"

/// A store in the catalog, and how its keys find their nodes.
namespace farspan::protocol {

inline constexpr unsigned kMaxStoreCopies = 3;
inline constexpr std::size_t kMaxFingerprintBytes = 2048;

struct StoreRecord {
  std::uint32_t version = kRecordVersion;
  /// Random, and part of every key's digest.
  std::uint64_t id = 0;
  std::string name{};
  std::string fingerprint{};
  std::uint32_t copies = 1;
  /// What its nodes must have as a label, zone or address, unless empty.
  std::string label{};
  /// In a request, the node overwrites it with the caller.
  std::string tenant = kDefaultTenant;
  /// As in RegionRecord. That of a request counts only if the store is made for it.
  std::string key_check{};

  void fields(auto& field) {
    field("version", version);
    field("tenant", tenant);
    field("id", id);
    field("name", name);
    field("fingerprint", fingerprint);
    field("copies", copies);
    field("label", label);
    field("key_check", key_check);
  }
};

struct StoreRequest {
  /// With an id, it only asks about that store. 0 copies are any.
  StoreRecord store{};
  bool has_label = false;
  bool creates = false;
  /// As in RegionRequest.
  std::uint64_t pool = 0;

  void fields(auto& field) {
    field("store", store);
    field("has_label", has_label);
    field("creates", creates);
    field("pool", pool);
  }
};

struct StoreNode {
  NodeRef node{};
  /// Its share of the keys is in proportion to this.
  std::uint64_t weight = 0;
  /// Nodes that may fail together have the same.
  std::string domain{};
  /// It is being drained, and has values that it has yet to hand over.
  bool is_leaving = false;

  void fields(auto& field) {
    field("node", node);
    field("weight", weight);
    field("domain", domain);
    field("is_leaving", is_leaving);
  }
};

struct StoreReply {
  StoreRecord store{};
  /// Those that are up.
  std::vector<StoreNode> nodes{};

  void fields(auto& field) {
    field("store", store);
    field("nodes", nodes);
  }
};

/// Weighted rendezvous hashing, by the nodes' addresses: when one comes or goes, only its own share
/// of the keys has another node. Every release must choose alike. Thread-safe.
class Owners {
 public:
  /// Places in the list of nodes, the best first.
  struct Choice {
    std::array<std::uint32_t, kMaxStoreCopies> places{};
    std::size_t count = 0;

    [[nodiscard]] const std::uint32_t* begin() const { return places.data(); }
    [[nodiscard]] const std::uint32_t* end() const { return places.data() + count; }
    [[nodiscard]] bool has(std::uint32_t place) const {
      return std::count(begin(), end(), place) != 0;
    }
  };

  explicit Owners(const StoreReply& reply);

  /// Where a key belongs. Its copies are in different domains, as far as there are any.
  [[nodiscard]] Choice now(std::uint64_t route) const { return choose(route, false); }
  /// Where it belonged before the drains.
  [[nodiscard]] Choice before(std::uint64_t route) const { return choose(route, true); }

 private:
  struct Site {
    std::uint64_t hash = 0, domain = 0;
    double weight = 0;
    bool is_leaving = false;
  };

  [[nodiscard]] Choice choose(std::uint64_t route, bool with_leaving) const;

  std::vector<Site> sites_;
  std::size_t copies_;
};

/// `store "name"`.
std::string describe_store(std::string_view name);

/// Throws invalid_argument unless a store can be asked for like this.
void check_request(const StoreRequest& request);

}  // namespace farspan::protocol
