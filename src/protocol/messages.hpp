#pragma once

#include "farspan/status.hpp"
#include "protocol/records.hpp"
#include "protocol/wire.hpp"

/// The payloads of the frames that are not blocks. wire.hpp says which type takes which.
namespace farspan::protocol {

/// One end of a stream in DPDK's frames.
struct PipeEnd {
  /// What frames to this end must name. 0 if there is no such end.
  std::uint64_t id = 0;
  std::string address{};
  std::uint32_t mtu = 0;

  void fields(auto& field) {
    field("id", id);
    field("address", address);
    field("mtu", mtu);
  }
};

struct Hello {
  /// The versions that the sender speaks. The reply gives the one chosen in both.
  std::uint32_t oldest_version = kOldestWireVersion;
  std::uint32_t version = kWireVersion;
  /// Optional abilities. The reply lists those that both sides have.
  std::vector<std::string> features{};
  /// The node that the caller means to reach, or 0 for any. The reply says who answered.
  std::uint64_t node = 0;
  /// The connection carries repair, so its replies should give way to other traffic.
  bool yields = false;
  /// After a hello under TLS, the connection goes on in the clear unless either side sets this. It
  /// then carries only data.
  bool keeps_tls = false;
  /// The caller has connected to a Unix socket. A relay there must not get a connection over TCP.
  bool is_local = false;
  /// If both sides have one, the connection goes on in frames after this.
  PipeEnd pipe{};

  void fields(auto& field) {
    field("oldest_version", oldest_version);
    field("version", version);
    field("features", features);
    field("node", node);
    field("yields", yields);
    field("keeps_tls", keeps_tls);
    field("is_local", is_local);
    field("pipe", pipe);
  }
};

/// The memfd of a slab holds `blocks` blocks, then their trailers.
struct SlabGrant {
  std::uint32_t blocks = 0;

  void fields(auto& field) { field("blocks", blocks); }
};

struct RegionRequest {
  /// The client's random id.
  std::uint64_t session = 0;
  /// Rises whenever the client loses or leaves a connection, so that the end of an old connection
  /// does not pass for the end of the client.
  std::uint64_t generation = 0;
  /// The region by id, or else by name. `create` and `publish` take the name to give.
  std::uint64_t region = 0;
  std::string name{};
  /// The token of the lease that the caller holds or wants. The client picks it at random, so
  /// that it can give the lease back even if it never learns whether it got it.
  std::uint64_t lease = 0;
  /// Counts the `grow` and `publish` requests of a lease, so that one that timed out cannot take
  /// effect after a later one.
  std::uint64_t step = 0;
  std::uint64_t size = 0;
  /// For `release`: the request for this lease failed. Undo it, or keep it from happening.
  bool undo = false;
  /// For `create`, as in CreateOptions.
  Redundancy redundancy{};
  std::string label{};
  bool ignore_domains = false;
  /// For `revise`: slabs that the writer cannot write to, to be dropped where enough others answer.
  std::vector<std::uint64_t> doubted{};
  /// For `revise` and `release`: a write may have reached only some of its pieces.
  bool torn = false;
  /// The pool that the client means, or 0 for any. A node of another refuses.
  std::uint64_t pool = 0;
  /// For `open`, the owner unless that is the caller. For `share`, the reader, whom `undo` removes.
  std::string other{};
  /// The caller. It does not cross the wire: the node fills it in.
  std::string tenant = kDefaultTenant;
  /// For `create`, as in RegionRecord.
  std::string key_check{};

  void fields(auto& field) {
    field("session", session);
    field("generation", generation);
    field("region", region);
    field("name", name);
    field("lease", lease);
    field("step", step);
    field("size", size);
    field("undo", undo);
    field("redundancy", redundancy);
    field("label", label);
    field("ignore_domains", ignore_domains);
    field("doubted", doubted);
    field("torn", torn);
    field("other", other);
    field("key_check", key_check);
    field("pool", pool);
  }
};

struct RegionReply {
  RegionRecord region{};
  /// The node that answered, and how often it wants `attach` while the client holds leases.
  std::uint64_t node = 0;
  std::uint64_t heartbeat_ms = 0;
  // For `attach`, as the node saw them a moment ago.
  bool reaches_catalog = true;
  /// Some other nodes to ask.
  std::vector<NodeRef> others{};
  /// Changes whenever any region's slabs do.
  std::uint64_t layouts = 0;
  /// Changes whenever any store's nodes do, or a store is removed.
  std::uint64_t members = 0;
  std::uint64_t pool = 0;

  void fields(auto& field) {
    field("region", region);
    field("node", node);
    field("heartbeat_ms", heartbeat_ms);
    field("reaches_catalog", reaches_catalog);
    field("others", others);
    field("layouts", layouts);
    field("members", members);
    field("pool", pool);
  }
};

struct DrainRequest {
  std::string address{};
  /// 0 to begin. After that, the id from the first reply, which only asks how far it has come.
  std::uint64_t node = 0;
  /// Whether to make sure again that what is left has somewhere to go.
  bool checks = false;
  /// As in RegionRequest.
  std::uint64_t pool = 0;

  void fields(auto& field) {
    field("address", address);
    field("node", node);
    field("checks", checks);
    field("pool", pool);
  }
};

struct DrainReply {
  std::uint64_t node = 0;
  std::uint64_t bytes_left = 0;

  void fields(auto& field) {
    field("node", node);
    field("bytes_left", bytes_left);
  }
};

struct SlabList {
  std::vector<std::uint64_t> slabs{};

  void fields(auto& field) { field("slabs", slabs); }
};

struct SlabOrder {
  std::uint64_t region = 0;
  std::uint32_t epoch = 0;
  // For `reserve`.
  std::uint64_t slab = 0;
  std::uint32_t piece = 0;
  std::uint32_t blocks = 0;
  std::string tenant = kDefaultTenant;

  void fields(auto& field) {
    field("tenant", tenant);
    field("region", region);
    field("epoch", epoch);
    field("slab", slab);
    field("piece", piece);
    field("blocks", blocks);
  }
};

struct Entry {
  std::string key{};
  std::string value{};
  /// Changes with every put, and is never 0.
  std::uint64_t revision = 0;

  void fields(auto& field) {
    field("key", key);
    field("value", value);
    field("revision", revision);
  }
};

/// Applies all its changes if all its conditions hold, and otherwise none.
struct Transaction {
  struct Condition {
    std::string key{};
    /// 0 means that the key is absent.
    std::uint64_t revision = 0;

    void fields(auto& field) {
      field("key", key);
      field("revision", revision);
    }
  };
  struct Put {
    std::string key{};
    std::string value{};
    /// Unless 0, the key vanishes after this long if it is not put again.
    std::uint64_t lifetime_ms = 0;

    void fields(auto& field) {
      field("key", key);
      field("value", value);
      field("lifetime_ms", lifetime_ms);
    }
  };

  std::vector<Condition> conditions{};
  std::vector<Put> puts{};
  std::vector<std::string> erases{};

  void fields(auto& field) {
    field("conditions", conditions);
    field("puts", puts);
    field("erases", erases);
  }
};

struct CatalogRequest {
  /// The key, or the prefix to list.
  std::string key{};
  Transaction transaction{};

  void fields(auto& field) {
    field("key", key);
    field("transaction", transaction);
  }
};

struct CatalogReply {
  std::vector<Entry> entries{};
  bool committed = false;

  void fields(auto& field) {
    field("entries", entries);
    field("committed", committed);
  }
};

struct CatalogLocation {
  NodeRef host{};

  void fields(auto& field) { field("host", host); }
};

}  // namespace farspan::protocol
