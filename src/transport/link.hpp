#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "farspan/error.hpp"
#include "protocol/credentials.hpp"
#include "protocol/wire.hpp"
#include "transport/address.hpp"
#include "transport/byte_queue.hpp"
#include "transport/loop.hpp"
#include "transport/runs.hpp"

namespace farspan::transport {

class Dock;

namespace dpdk {
class Station;
}

namespace rdma {
struct Flight;
struct Grant;
class Registered;
}  // namespace rdma

struct Reply {
  /// Empty if the payload went to the exchange's `landing`. Valid during the callback.
  Bytes payload;
  /// What came with the reply to `map`.
  Descriptor descriptor;
  /// As protocol::kSpilled and kBrief say. A brief one never goes to the landing.
  bool is_spilled = false;
  bool is_brief = false;
};

/// One request and its reply. From `submit` until `on_reply`, `on_failure` or `withdraw`, it and
/// the memory that it names belong to the link.
class Exchange {
 public:
  /// The link fills in `payload_bytes` and `tag`.
  protocol::Header header;
  /// What to send. The second part may be large.
  std::array<Bytes, 2> payload{};
  /// Where the reply's payload goes, if its size is known.
  std::array<std::span<std::byte>, 2> landing{};
  /// Unless 0, the second part of each is not in one piece: its runs of codec::kRunBytes start this
  /// far apart. The span's size counts only the runs.
  std::size_t stride = 0;
  /// Unless 0, a socket's link does not fill the second part of `landing`, but passes its bytes to
  /// `on_pieces` while they are cached. All but the last piece have this size.
  std::size_t piece_bytes = 0;
  /// When `on_late` is called, once.
  enum class Alert { never, when_slow, when_silent } alert = Alert::never;
  /// If set, `on_silence` is called once the node has been silent for the link's timeout, counted
  /// from no earlier than this. If not, its owner keeps a deadline.
  std::optional<Clock::time_point> patient_since;
  /// Whether it may be sent a second time after its connection breaks.
  bool repeatable = false;

  /// The second part of `landing` is memory of the GPU that the link's station places cargo on. If
  /// its connection cannot do that, the exchange fails.
  bool lands_as_cargo = false;

  // For RDMA.
  /// Lets a read do without the node.
  const rdma::Grant* grant = nullptr;
  /// Set if the second part of `payload` or `landing` lies in registered memory. It is cleared if
  /// the bytes take another way after all.
  const rdma::Registered* memory = nullptr;
  /// The NICs to use while any of them works, one bit each.
  std::uint32_t near_nics = ~0U;
  bool is_prefetch = false;
  /// Unless 0, it moves this many bytes and no trailers, and `header.blocks` is only its weight.
  std::uint32_t exact_bytes = 0;

  /// Called just before it is sent: the last moment to fill in `payload` and `landing`.
  virtual void prepare() {}
  /// Called instead, for a write or put whose second part leaves from `room`. It copies it there.
  virtual void prepare_in(std::byte* room, codec::Cache cache) {
    prepare();
    for (Runs<const std::byte> rest(payload[1], stride); !rest.empty();) {
      const Bytes run = rest.front();
      cache == codec::Cache::bypass ? codec::copy_past_cache(room, run.data(), run.size())
                                    : static_cast<void>(std::copy(run.begin(), run.end(), room));
      room += run.size();
      rest.skip(run.size());
    }
  }
  /// Called as a large reply lands, with the bytes of `landing` that are filled so far.
  virtual void on_progress(std::size_t /*bytes*/) {}
  /// `offset` counts from the start of the second part of `landing`.
  virtual void on_pieces(std::size_t /*offset*/, Bytes /*bytes*/) {}
  virtual void on_reply(Reply& reply) = 0;
  /// It is still submitted, and may yet be answered.
  virtual void on_late() {}
  virtual void on_failure(const Error& error) = 0;
  /// Its patience has run out. It is still submitted, and must withdraw or clear `patient_since`.
  virtual void on_silence(const Error& error) = 0;

  /// For the link's own use.
  struct {
    bool sent = false;
    std::int64_t position = 0;
    rdma::Flight* flight = nullptr;
  } at;

 protected:
  ~Exchange() = default;
};

/// A way to one node, over any transport. It connects and reconnects when there is something to
/// send. Every call is made on its loop, and none calls back before it returns.
class Link {
 public:
  virtual ~Link() = default;
  virtual void submit(Exchange& exchange) = 0;
  /// Takes back a submitted exchange without waiting for the node, which may still carry it out.
  virtual void withdraw(Exchange& exchange) = 0;
  /// False while the node cannot be reached, or owes replies that were late. Asking makes the link
  /// try again now and then.
  [[nodiscard]] virtual bool is_prompt() = 0;
  /// Whether it has no connection and no requests, so that a new one could take its place.
  [[nodiscard]] virtual bool is_unused() const { return false; }
};

/// How a link proves who it is.
struct Access {
  /// Called for each connection. Without it there is no TLS, which only a node with no secret
  /// takes.
  std::function<protocol::Credential()> credential{};
  /// Over TCP it stays under TLS after its hello, as it must for control requests.
  bool keeps_tls = false;
};

struct LinkOptions {
  /// How long the node may be silent.
  Duration timeout{};
  /// The node is slow once a reply takes much longer than its replies usually do, and at least
  /// this.
  Duration slow_after{};
  /// The silence that Alert::when_silent waits for.
  Duration silent_after{};
  /// Pings a quiet node, for requests that take long when all is well.
  bool pings = false;
  /// Keeps the connection through a network partition, for when closing it means something.
  bool outlasts_partitions = false;
  /// Asks the network to serve other traffic first.
  bool yields = false;
  /// If set, the link keeps here since when the node has been silent, or
  /// the end of time while nobody waits for blocks.
  std::atomic<Clock::time_point>* silent_since = nullptr;
  /// Called on the loop when a connection that worked has ended.
  std::function<void()> on_disconnect{};
  Access access{};
  /// Unless null, each connection goes on in this station's frames after its hello.
  dpdk::Station* station = nullptr;
  /// The loop's, or null.
  Dock* dock = nullptr;
};

/// A link over TCP, a Unix socket or DPDK.
std::unique_ptr<Link> make_socket_link(Loop& loop, Endpoint endpoint, LinkOptions options);

}  // namespace farspan::transport
