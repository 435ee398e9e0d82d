#pragma once

#include "farspan/error.hpp"
#include "farspan/group.hpp"
#include "protocol/rdma.hpp"

/// What the ranks of a group say to each other, apart from their data. Each message is four bytes
/// of length and then JSON, under TLS.
namespace farspan::protocol {

/// It covers the schedules and the cost model too, so ranks with different ones never form a group.
inline constexpr std::uint32_t kGroupVersion = 1;

/// How a rank introduces itself.
struct RankCard {
  std::uint32_t version = kGroupVersion;
  std::uint32_t rank = 0;
  std::uint32_t size = 0;
  /// "process 312 on gpu-7".
  std::string process{};
  /// Equal for ranks that can share memory.
  std::uint64_t machine = 0;
  /// From the outside in.
  std::vector<std::string> place{};
  /// Where it listens: HOST:PORT, and the number of its Unix socket.
  std::string address{};
  std::uint64_t door = 0;
  Transport transport = Transport::automatic;
  bool tls_data = false;
  bool has_gpu = false;
  /// The speeds of its NICs. For RDMA 0 means that it has none, and for TCP that it is not known.
  std::uint32_t tcp_mbit_per_s = 0;
  std::uint32_t rdma_mbit_per_s = 0;

  void fields(auto& field) {
    field("version", version);
    field("rank", rank);
    field("size", size);
    field("process", process);
    field("machine", machine);
    field("place", place);
    field("address", address);
    field("door", door);
    field("transport", transport);
    field("tls_data", tls_data);
    field("has_gpu", has_gpu);
    field("tcp_mbit_per_s", tcp_mbit_per_s);
    field("rdma_mbit_per_s", rdma_mbit_per_s);
  }
};

/// All that ranks must agree on for one call. What a collective has no use for is 0.
struct Signature {
  Collective collective{};
  Scalar type{};
  Reduction reduction{};
  Algorithm algorithm{};
  bool is_on_gpu = false;
  /// An all-to-all whose counts each pair of ranks compares by itself.
  bool has_counts = false;
  /// For a send or receive, the other rank.
  std::uint32_t root = 0;
  std::uint32_t tag = 0;
  /// In elements: of the larger buffer, but for gather and scatter of one rank's part.
  std::uint64_t count = 0;
  /// From 1. Collectives are counted together, and the sends and receives of each pair apart.
  std::uint64_t number = 0;

  friend bool operator==(const Signature&, const Signature&) = default;

  void fields(auto& field) {
    field("collective", collective);
    field("type", type);
    field("reduction", reduction);
    field("algorithm", algorithm);
    field("is_on_gpu", is_on_gpu);
    field("has_counts", has_counts);
    field("root", root);
    field("tag", tag);
    field("count", count);
    field("number", number);
  }
};

/// Why a rank cannot go on with a call, as far as it can tell by itself.
struct Trouble {
  ErrorCode code = ErrorCode::unavailable;
  std::uint32_t peer = 0;
  std::string text{};

  void fields(auto& field) {
    field("code", code);
    field("peer", peer);
    field("text", text);
  }
};

struct RankState {
  /// The latest call of each sequence: of the collectives, and of each pair in each direction.
  std::vector<Signature> latest{};
  /// The first unfinished one of each.
  std::vector<Signature> pending{};
  /// The one that its only calling thread waits for, if that is so.
  std::vector<Signature> blocked{};
  std::vector<Trouble> troubles{};

  void fields(auto& field) {
    field("latest", latest);
    field("pending", pending);
    field("blocked", blocked);
    field("troubles", troubles);
  }
};

/// One step in setting up a line between two ranks.
struct LineTerms {
  /// The rank that has dialed, and which of the pair's lines it is.
  std::uint32_t rank = 0;
  std::uint32_t lane = 0;
  /// Once it is set, the line does without RDMA, and this says why.
  std::string no_rdma{};
  std::vector<RdmaNic> nics{};
  /// The dialer's NIC and address that the other has chosen.
  std::uint32_t nic = 0;
  std::string gid{};
  RdmaEnd end{};
  /// Some bytes for the other to read, which shows that packets get through.
  std::uint64_t probe_address = 0;
  std::uint32_t probe_key = 0;

  void fields(auto& field) {
    field("rank", rank);
    field("lane", lane);
    field("no_rdma", no_rdma);
    field("nics", nics);
    field("nic", nic);
    field("gid", gid);
    field("end", end);
    field("probe_address", probe_address);
    field("probe_key", probe_key);
  }
};

struct GroupMessage {
  enum class Kind {
    // From a rank to the referee.
    join = 1,  ///< With its card.
    ask,       ///< Who holds up `calls[0]`, or the forming of the group?
    state,     ///< Answers a poll.
    leave,
    // From the referee.
    roster,  ///< All cards.
    later,   ///< The name is still that of an earlier group.
    poll,    ///< With the ranks that have gone.
    report,  ///< Answers `ask`, in words.
    // Either way.
    verdict,  ///< The group is broken.
    // Between two ranks, in turn.
    line,
  };

  Kind kind{};
  ErrorCode code{};
  std::string text{};
  std::vector<RankCard> cards{};
  std::vector<Signature> calls{};
  std::vector<std::uint32_t> ranks{};
  RankState state{};
  std::vector<LineTerms> terms{};

  void fields(auto& field) {
    field("kind", kind);
    field("code", code);
    field("text", text);
    field("cards", cards);
    field("calls", calls);
    field("ranks", ranks);
    field("state", state);
    field("terms", terms);
  }
};

}  // namespace farspan::protocol
