#include "client/peer.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/pool.hpp"
#include "client/trace/traced_link.hpp"
#include "protocol/encoding.hpp"

namespace farspan::client {

std::uint64_t Tally::total() const {
  std::uint64_t total = shared_.load(std::memory_order_relaxed);
  for (const Share& share : own_) total += share.sum.load(std::memory_order_relaxed);
  return total;
}

/// It has no deadline: if the node is frozen, the window or grant appears when it thaws.
class Peer::MapRequest final : public transport::Exchange {
 public:
  using Outcome = std::promise<std::optional<Error>>;

  MapRequest(Peer& peer, std::shared_ptr<Slab> slab, Outcome outcome)
      : peer_(peer), slab_(std::move(slab)), outcome_(std::move(outcome)) {
    header = {.type = peer.board_ ? protocol::Type::rdma_grant : protocol::Type::map,
              .slab = slab_->id};
    repeatable = peer.board_.has_value();
  }

  std::list<MapRequest>::iterator self;

 private:
  void on_reply(transport::Reply& reply) override {
    slab_->note_spilled(reply.is_spilled);
    try {
      peer_.board_
          ? slab_->add(protocol::decode<protocol::RdmaGrant>(transport::text_of(reply.payload)))
          : add_window(std::make_shared<transport::Window>(reply));
    } catch (const std::exception&) {
      return on_failure(current_error());
    }
    slab_->is_being_mapped = false;
    finish(std::nullopt);
  }

  void add_window(const std::shared_ptr<transport::Window>& window) const {
    slab_->add(window);
    auto& known = peer_.windows_;
    if (known.size() == known.capacity()) {
      std::erase_if(known, [](const auto& other) { return other.expired(); });
    }
    known.push_back(window);
  }

  void on_failure(const Error& error) override {
    const ErrorCode code = error.code();
    if (!peer_.board_ || code == ErrorCode::unavailable || code == ErrorCode::lost) {
      slab_->is_being_mapped = false;
      return finish(error);
    }
    if (peer_.settings_.transport == Transport::rdma) {
      const Error refusal = make_error(code, "{}; or use the transport tcp or auto", error.what());
      slab_->refuse(refusal);
      return finish(refusal);
    }
    // The board tells of a node that has no RDMA at all.
    if (code != ErrorCode::unsupported) log::warning("reading a slab over tcp: {}", error.what());
    finish(std::nullopt);
  }

  void on_silence(const Error& /*error*/) override { patient_since.reset(); }

  void finish(const std::optional<Error>& error) {
    outcome_.set_value(error);
    peer_.map_requests_.erase(self);
  }

  Peer& peer_;
  std::shared_ptr<Slab> slab_;
  Outcome outcome_;
};

class Peer::Parcel final : public transport::Exchange {
 public:
  Parcel(Way& way, const protocol::Header& request, const std::array<transport::Bytes, 2>& parts)
      : way_(way), bytes_(parts[0].begin(), parts[0].end()) {
    bytes_.insert(bytes_.end(), parts[1].begin(), parts[1].end());
    header = request;
    payload[0] = bytes_;
    patient_since = Clock::now();
  }

  std::list<Parcel>::iterator self;

 private:
  void on_reply(transport::Reply& /*reply*/) override { way_.parcels.erase(self); }
  void on_failure(const Error& /*error*/) override { way_.parcels.erase(self); }
  void on_silence(const Error& error) override {
    way_.socket->withdraw(*this);
    on_failure(error);
  }

  Way& way_;
  std::vector<std::byte> bytes_;
};

Peer::Peer(transport::Endpoint endpoint, Transport transport, std::string reason,
           const ClientSettings& settings, const transport::Access& access,
           const transport::rdma::Fabric* fabric, trace::Tracer* tracer)
    : endpoint_(std::move(endpoint)),
      transport_(transport),
      reason_(std::move(reason)),
      settings_(settings),
      access_(access),
      tracer_(tracer),
      ways_(2 * *settings.threads) {
  if (fabric != nullptr) board_.emplace(*fabric, name(), ways_.size());
}

Peer::~Peer() = default;

Path Peer::path() const {
  Path path{name(), transport_, reason_, bytes_read.total(), bytes_written.total()};
  if (!board_) return path;
  path.rails = board_->rails();
  if (board_->has_outage() && settings_.transport == Transport::automatic) {
    path.transport = Transport::tcp;
    path.reason = board_->outage();
  }
  return path;
}

void Peer::check_silence(Clock::time_point since) const {
  const Clock::time_point now = Clock::now();
  for (const Way& way : ways_) {
    const Clock::time_point silent_since =
        std::min(way.socket_silent_since.load(std::memory_order_relaxed),
                 way.rails_silent_since.load(std::memory_order_relaxed));
    if (std::max(silent_since, since) <= now - *settings_.timeout) {
      fail(ErrorCode::timed_out, "node {} has not answered for {}", name(),
           format_duration(now - silent_since));
    }
  }
}

Peer::Way& Peer::way(Lane& lane) {
  Way& own = ways_[lane.index()];
  if (!own.socket) open(own, lane);
  return own;
}

void Peer::open(Way& way, Lane& lane) {
  transport::LinkOptions options{
      .timeout = *settings_.timeout,
      .slow_after = *settings_.hedge,
      .silent_after = std::min(*settings_.failover, *settings_.timeout / 2),
      .silent_since = &way.socket_silent_since,
      .access = access_,
      .station = lane.network().station(),
      .dock = lane.dock()};
  transport::rdma::RdmaLink::Options for_rails{options, name(), lane.index(),
                                               settings_.transport == Transport::automatic};
  for_rails.silent_since = &way.rails_silent_since;
  if (board_) {
    options.on_disconnect = [&way] { way.rails->on_socket_lost(); };
  } else if (lane.index() == 0) {
    options.on_disconnect = [this] { close_windows(); };
  }
  way.socket = make_socket_link(lane.loop(), endpoint_, std::move(options));
  if (!board_) return;
  way.rails = std::make_unique<transport::rdma::RdmaLink>(lane.hub(), *way.socket, *board_,
                                                          std::move(for_rails));
}

transport::Link& Peer::link(Lane& lane) {
  Way& own = way(lane);
  transport::Link& plain = own.rails ? *own.rails : *own.socket;
  if (tracer_ == nullptr) return plain;
  if (!own.traced) {
    own.traced =
        trace::make_traced_link(plain, *tracer_, tracer_->node(name(), to_string(transport_)));
  }
  return *own.traced;
}

std::shared_future<void> Peer::connect_rails(Pool& pool) {
  std::call_once(connects_, [&] {
    const auto all = std::make_shared<std::promise<void>>();
    const auto left = std::make_shared<std::atomic<std::size_t>>(pool.lane_count());
    connected_ = all->get_future();
    for (std::size_t i = 0; i < pool.lane_count(); ++i) {
      pool.lane(i).loop().post([this, &lane = pool.lane(i), all, left] {
        way(lane).rails->connect([all, left](const Error* /*error*/) {
          if (--*left == 0) all->set_value();
        });
      });
    }
  });
  return connected_;
}

std::future<std::optional<Error>> Peer::map(Lane& first_lane, Slab& slab) {
  const bool lacks_one = transport_ == Transport::shm
                             ? slab.open_window() == nullptr
                             : transport_ == Transport::rdma && slab.open_grant() == nullptr;
  if (!lacks_one || slab.is_spilled() || slab.is_being_mapped ||
      slab.is_being_mapped.exchange(true))
    return {};
  auto outcome = std::make_shared<MapRequest::Outcome>();
  auto future = outcome->get_future();
  first_lane.loop().post([this, &first_lane, slab = slab.shared_from_this(), outcome] {
    MapRequest& request = map_requests_.emplace_front(*this, slab, std::move(*outcome));
    request.self = map_requests_.begin();
    way(first_lane).socket->submit(request);
  });
  return future;
}

void Peer::send_copy(Lane& lane, const protocol::Header& header,
                     const std::array<transport::Bytes, 2>& payload) {
  Way& own = way(lane);
  Parcel& parcel = own.parcels.emplace_front(own, header, payload);
  parcel.self = own.parcels.begin();
  own.socket->submit(parcel);
}

void Peer::report_heat(Lane& lane, std::vector<protocol::Heat> slabs) {
  lane.loop().post([this, &lane, slabs = std::move(slabs)] {
    constexpr std::size_t kMost = max_payload_bytes(protocol::Type::heat);
    if (!way(lane).socket->is_prompt() || !way(lane).parcels.empty()) return;
    for (transport::Bytes rest = std::as_bytes(std::span(slabs)); !rest.empty();) {
      const std::size_t size = std::min(rest.size(), kMost);
      send_copy(lane, {.type = protocol::Type::heat}, {rest.first(size), {}});
      rest = rest.subspan(size);
    }
  });
}

/// A mapping would outlive its dead node, keeping the memory and hiding the loss.
void Peer::close_windows() {
  for (const auto& known : std::exchange(windows_, {})) {
    if (const auto window = known.lock()) window->close();
  }
}

}  // namespace farspan::client
