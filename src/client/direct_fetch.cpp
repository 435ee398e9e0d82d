#include "client/direct_fetch.hpp"

#include "base/log.hpp"
#include "client/lane.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

struct Source {
  Slab* slab = nullptr;
  Obstacle obstacle = Obstacle::none;
};

Obstacle obstacle_of(const Slab* slab, bool has_keys, Lane& lane) {
  if (slab == nullptr) return Obstacle::degraded;
  if (slab->pinned_window() != nullptr) return Obstacle::none;
  if (slab->peer->transport() == Transport::dpdk) {
    if (!has_keys) return Obstacle::no_gpudev;
    return slab->peer->link(lane).is_prompt() ? Obstacle::none : Obstacle::degraded;
  }
  if (!slab->peer->has_rails()) return Obstacle::no_rails;
  if (!has_keys) return Obstacle::unregistered;
  const bool is_ready = slab->open_grant() != nullptr && slab->peer->link(lane).is_prompt();
  return is_ready ? Obstacle::none : Obstacle::degraded;
}

/// Of copies any will do.
Source find_source(const Holders& holders, const Segment& segment, Redundancy redundancy,
                   std::uint32_t piece, bool has_keys, Lane& lane) {
  const std::vector<Slab*>& slabs = holders.current;
  const bool are_copies = redundancy.data() == 1;
  const std::size_t first = are_copies ? segment.first_copy(slabs.size()) : piece;
  Source source;
  for (std::size_t i = 0; i < (are_copies ? slabs.size() : 1); ++i) {
    source.slab = slabs[(first + i) % slabs.size()];
    source.obstacle = obstacle_of(source.slab, has_keys, lane);
    if (source.obstacle == Obstacle::none) break;
  }
  return source;
}

}  // namespace

Obstacle DirectFetch::obstacle(const Segment& segment, Redundancy redundancy, bool has_keys,
                               Lane& lane) {
  const Holders& holders = segment.column->holders();
  for (std::uint32_t piece = segment.piece; piece < segment.piece + segment.width; ++piece) {
    const Source source = find_source(holders, segment, redundancy, piece, has_keys, lane);
    if (source.obstacle != Obstacle::none) return source.obstacle;
  }
  return Obstacle::none;
}

void DirectFetch::start() {
  take_holders();
  sources_.clear();
  pending_ = 0;
  const Segment& segment = step().segment();
  for (std::uint32_t piece = segment.piece; piece < segment.piece + segment.width; ++piece) {
    const auto [slab, obstacle] =
        find_source(holders(), segment, redundancy(), piece,
                    step().keys() != nullptr || step().takes_cargo(), step().lane());
    if (obstacle != Obstacle::none) return give_up();
    Leg& own = leg(slab->piece);
    own.is_in_place = true;
    const transport::Window* window = slab->pinned_window();
    sources_.emplace_back(&own, window);
    if (slab->peer->transport() == Transport::rdma || step().takes_cargo()) {
      submit(own, protocol::Type::read,
             redundancy().extra() == 0 ? Leg::Alert::never : Leg::Alert::when_slow, true);
      ++pending_;
      continue;
    }
    lay_out(slab->piece);
    if (window == nullptr || !window->read_trailers(own.view, segment.blocks)) return give_up();
  }
  if (pending_ == 0) step().sum();
}

void DirectFetch::on_news(Leg& leg) {
  if (leg.state == Leg::State::done) {
    if (--pending_ == 0) step().sum();
    return;
  }
  if (!leg.failed_with(ErrorCode::timed_out) || redundancy().extra() != 0) return give_up();
  // Another way would only wait as long again.
  const Error error = shortfall();
  stop();
  step().on_fetched(&error);
}

void DirectFetch::start_sums(device::Summer& summer, std::uint32_t* sums) const {
  const std::size_t blocks = step().segment().blocks;
  for (const auto& [own, window] : sources_) {
    const codec::Piece& view = own->view;
    for (std::size_t at = 0; window != nullptr && at < blocks; at += view.run(at, blocks)) {
      summer.copy(view.block(at), window->block(view.place.block + at),
                  view.run(at, blocks) * codec::kBlockBytes);
    }
    summer.sum(view.data, view.stride, blocks, sums);
    sums += blocks;
  }
}

bool DirectFetch::verify(const std::uint32_t* sums) const {
  const Segment& segment = step().segment();
  bool is_intact = true;
  for (const auto& [own, window] : sources_) {
    for (std::size_t at = 0; at < segment.blocks && is_intact; ++at) {
      const codec::Trailer& trailer = own->trailers[at];
      is_intact =
          trailer.is_known() &&
          codec::seal(trailer, *sums++, own->view.place.advanced(at)).checksum == trailer.checksum;
    }
    own->slab->peer->bytes_read.add(segment.piece_bytes());
  }
  return is_intact;
}

void DirectFetch::stop() {
  let_go();
  try {
    step().flush_remote_writes();
  } catch (const Error& error) {
    log::debug("flushing a failed device: {}", error.what());
  }
}

void DirectFetch::give_up() {
  stop();
  step().start_over();
}

}  // namespace farspan::client
