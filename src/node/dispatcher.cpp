#include "node/dispatcher.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "node/lookup.hpp"
#include "node/rights.hpp"
#include "protocol/encoding.hpp"

namespace farspan::node {
namespace {

using protocol::Type;

/// From this size a reply is sent from the slab's own pages.
constexpr std::size_t kZeroCopyBytes = 64_KiB;
/// What even the smallest request counts for while it waits for a thread, which bounds their
/// number.
constexpr std::size_t kLeastWeight = 16_KiB;

/// Otherwise it is repair's, which says nothing about how much a slab is wanted.
bool is_from_client(const protocol::Header& request) {
  return request.type != Type::survey && request.type != Type::install;
}

protocol::Header as_spilled(protocol::Header header) {
  header.flags |= protocol::kSpilled;
  return header;
}

Slab::Part part_for(const protocol::Header& read) {
  if (read.type == Type::survey) return Slab::Part::trailers_verified;
  return read.type == Type::read ? Slab::Part::all : Slab::Part::all_verified;
}

std::size_t reply_bytes(const protocol::Header& read) {
  return read.blocks *
         (read.type == Type::survey ? sizeof(codec::Trailer) : codec::kStoredBlockBytes);
}

std::vector<codec::Trailer> trailers_in(const protocol::Header& request, transport::Bytes payload) {
  std::vector<codec::Trailer> trailers(request.blocks);
  std::copy_n(payload.data(), request.blocks * sizeof(codec::Trailer),
              reinterpret_cast<std::byte*>(trailers.data()));
  return trailers;
}

const std::byte* blocks_in(const protocol::Header& request, transport::Bytes payload) {
  return payload.data() + request.blocks * sizeof(codec::Trailer);
}

}  // namespace

Dispatcher::Dispatcher(const Parts& parts, bool has_secret)
    : name_(parts.name),
      slabs_(parts.slabs),
      scrubber_(parts.scrubber),
      control_(parts.control),
      rdma_(parts.rdma),
      stores_(parts.stores),
      tenancy_(parts.tenancy),
      traffic_(parts.traffic),
      has_secret_(has_secret),
      pass_(has_secret ? nullptr : tenancy_.admit({protocol::Role::node})),
      attachment_(control_.make_attachment()) {}

void Dispatcher::on_request(transport::Connection& connection, const protocol::Header& request,
                            transport::Bytes payload) {
  if (!is_node()) check_rights(request.type, pass_->identity().role, connection.is_protected());
  switch (request.type) {
    case Type::read:
    case Type::reread:
    case Type::survey:
    case Type::write:
    case Type::install:
    case Type::map:
      return with_context([&] { return "node " + name_; },
                          [&] { serve_blocks(connection, request, payload); });
    case Type::rdma_offer:
    case Type::rdma_connect:
    case Type::rdma_grant:
      return with_context([&] { return "node " + name_; },
                          [&] { serve_rdma(connection, request, payload); });
    case Type::value_put:
    case Type::value_get:
    case Type::value_ask:
      return with_context([&] { return "node " + name_; },
                          [&] { serve_values(connection, request, payload); });
    case Type::lookup:
      return with_context([&] { return "node " + name_; },
                          [&] { serve_lookup(connection, request, payload); });
    case Type::credit: return give_credit(connection, request);
    case Type::heat: note_heat(payload); return connection.reply(request);
    default:
      return control_.on_request(connection, request, payload, pass_->identity(), attachment_);
  }
}

/// What is known to come from another node is repair's, and goes under a name that no tenant has.
Tally& Dispatcher::find_tally(const transport::Connection& connection) {
  tally_ = &traffic_.tally(has_secret_ && is_node() ? "" : pass_->tenant().name, connection.loop());
  return *tally_;
}

void Dispatcher::check_access(const Slab* slab, bool writes) const {
  if (slab == nullptr) fail_gone();
  if (is_node()) return;
  const std::string& tenant = pass_->tenant().name;
  if (writes ? slab->owner() != tenant : !slab->is_readable_by(tenant)) fail_gone();
}

void Dispatcher::serve_values(transport::Connection& connection, const protocol::Header& request,
                              transport::Bytes payload) {
  if (is_node() && request.slab != 0) {
    service_for(tenancy_.with_id(request.slab)).on_request(connection, request, payload);
    return;
  }
  if (!is_node()) connection.pace(pass_->tenant());
  if (!own_stores_) own_stores_.emplace(service_for(pass_->tenant()));
  if (request.type == Type::value_ask) {
    own_stores_->on_request(connection, request, payload);
    return;
  }
  Tally& own = tally(connection);
  const Clock::time_point started = own.start();
  const std::size_t sent = own_stores_->on_request(connection, request, payload);
  own.finish(started);
  if (request.type == Type::value_get) return own.count(Tally::Kind::get, sent);
  own.count(Tally::Kind::put, protocol::parse_request(payload).bytes);
}

void Dispatcher::serve_lookup(transport::Connection& connection, const protocol::Header& request,
                              transport::Bytes payload) {
  const auto lookup = protocol::LookupRequest::unpack(payload);
  std::vector<std::shared_ptr<Slab>> slabs;
  for (const std::uint64_t id : lookup.slabs) {
    check_access(slabs.emplace_back(slabs_.find(id)).get(), false);
    slabs.back()->note_use();
  }
  if (!is_node()) connection.pace(pass_->tenant());
  // Its few bytes on the link say nothing of what it costs the thread.
  connection.note_work(lookup.rows.size() * std::max(lookup.row_bytes(), codec::kBlockBytes));
  Tally& own = tally(connection);
  const Clock::time_point started = own.start();
  const std::vector<float> sums = pool_rows(lookup, slabs);
  const protocol::LookupSeal seal = protocol::LookupSeal::of(payload, sums);
  const std::size_t sum_bytes = sums.size() * sizeof(float);
  std::byte* const room = connection.reply_room(sizeof seal + sum_bytes);
  std::memcpy(room, &seal, sizeof seal);
  std::memcpy(room + sizeof seal, sums.data(), sum_bytes);
  connection.reply_from_room(request, sizeof seal + sum_bytes);
  own.finish(started);
  own.count(Tally::Kind::read, sum_bytes);
}

void Dispatcher::give_credit(transport::Connection& connection, const protocol::Header& request) {
  using Way = transport::Uplink::Way;
  const bool writes = request.block == 1;
  std::optional<CreditDesk>& desk = desks_.at(writes ? 1 : 0);
  if (!desk) desk.emplace(connection, writes ? Way::in : Way::out, pass_->tenant());
  desk->on_request(connection, request);
}

void Dispatcher::serve_blocks(transport::Connection& connection, const protocol::Header& request,
                              transport::Bytes payload) {
  const bool carries_blocks = request.type == Type::write || request.type == Type::install;
  const std::size_t expected = carries_blocks ? request.blocks * codec::kStoredBlockBytes : 0;
  if (request.blocks > protocol::kGroupBlocks || payload.size() != expected) {
    fail(ErrorCode::protocol, "a request for {} blocks cannot carry {} bytes", request.blocks,
         payload.size());
  }
  if (!slab_ || request.slab != slab_id_) {
    slab_ = slabs_.find(request.slab);
    slab_id_ = request.slab;
  }
  check_access(slab_.get(), carries_blocks);
  if (!is_node() && request.type != Type::map) connection.pace(pass_->tenant());
  if (is_from_client(request)) slab_->note_use();
  if (request.type == Type::map) {
    if (!connection.is_unix())
      fail(ErrorCode::unsupported, "slabs are mapped over its Unix socket only");
    const std::string grant = encode(protocol::SlabGrant{slab_->capacity()});
    connection.reply_with_descriptor(slab_->is_spilled() ? as_spilled(request) : request,
                                     transport::bytes_of(grant), {slab_, slab_->fd()});
    return;
  }
  Tally& own = tally(connection);
  const Clock::time_point started = is_from_client(request) ? own.start() : Clock::time_point{};
  if (serve_from_ram(connection, request, payload)) {
    own.finish(started);
  } else {
    serve_from_disk(connection, request, payload, own, started);
  }
  if (is_from_client(request))
    own.count(carries_blocks ? Tally::Kind::write : Tally::Kind::read,
              request.blocks * codec::kBlockBytes);
}

bool Dispatcher::serve_from_ram(transport::Connection& connection, const protocol::Header& request,
                                transport::Bytes payload) {
  if (request.type == Type::write) {
    if (!slab_->write_in_ram(request.epoch, request.block, request.blocks, payload.data()))
      return false;
  } else if (request.type == Type::install) {
    if (!slab_
             ->install_in_ram(request.epoch, request.block, trailers_in(request, payload),
                              blocks_in(request, payload))
             .has_value())
      return false;
  } else {
    return read(connection, request);
  }
  connection.reply(request);
  return true;
}

bool Dispatcher::read(transport::Connection& connection, const protocol::Header& request) {
  const std::size_t trailer_bytes = request.blocks * sizeof(codec::Trailer);
  const std::size_t block_bytes = reply_bytes(request) - trailer_bytes;
  // If the slab is spilled before its pages are sent, the client finds a mismatch and asks again.
  const bool is_zero_copy = request.type == Type::read && block_bytes >= kZeroCopyBytes;
  const auto is_intact = slab_->read_in_ram(
      request.block, request.blocks, is_zero_copy ? Slab::Part::trailers : part_for(request),
      connection.reply_room(trailer_bytes + (is_zero_copy ? 0 : block_bytes)));
  if (!is_intact.has_value()) return false;
  if (is_zero_copy) {
    const transport::FileRange range{request.block * codec::kBlockBytes, block_bytes};
    connection.reply_from_room(request, trailer_bytes, {slab_, slab_->fd()}, {&range, 1});
    return true;
  }
  // Whoever surveys is mending it already.
  if (!*is_intact && request.type != Type::survey)
    scrubber_.report(slab_id_, *slab_, request.block);
  connection.reply_from_room(request, trailer_bytes + block_bytes);
  return true;
}

void Dispatcher::serve_from_disk(transport::Connection& connection, const protocol::Header& request,
                                 transport::Bytes payload, Tally& tally,
                                 Clock::time_point started) {
  if (is_from_client(request)) slab_->note_demand(request.block, request.blocks);
  SpillDisk& disk = *slabs_.disk();
  const std::size_t weight = std::max(request.blocks * codec::kStoredBlockBytes, kLeastWeight);
  const auto answer = connection.defer(
      as_spilled(request), disk.is_crowded() ? transport::Connection::kMaxOwedBytes : weight);
  // These may outlive the connection, and this object with it.
  auto task = [&scrubber = scrubber_, slab = slab_, request, send = answer.reply, &tally, started,
               payload = std::vector(payload.begin(), payload.end())]() -> SpillDisk::Finish {
    std::string reply;
    if (request.type == Type::write) {
      slab->write(request.epoch, request.block, request.blocks, payload.data());
    } else if (request.type == Type::install) {
      slab->install(request.epoch, request.block, trailers_in(request, payload),
                    blocks_in(request, payload));
    } else {
      reply.resize(reply_bytes(request));
      const bool is_intact = slab->read(request.block, request.blocks, part_for(request),
                                        reinterpret_cast<std::byte*>(reply.data()));
      if (!is_intact && request.type != Type::survey)
        scrubber.report(request.slab, *slab, request.block);
    }
    tally.finish(started);
    return [send, reply = std::move(reply)]() mutable { send(std::move(reply)); };
  };
  disk.submit(weight, std::move(task), [&name = name_, refuse = answer.refuse](const Error& error) {
    refuse(make_error(error.code(), "node {}: {}", name, error.what()));
  });
}

void Dispatcher::serve_rdma(transport::Connection& connection, const protocol::Header& request,
                            transport::Bytes payload) {
  rdma_.check_offered();
  if (request.type == Type::rdma_offer) {
    return connection.reply(request, transport::bytes_of(encode(rdma_.offer())));
  }
  const Tenant& tenant = pass_->tenant();
  const auto defer = [&] {
    auto answer = connection.defer(request, kLeastWeight);
    answer.refuse = [refuse = answer.refuse, &name = name_](const Error& error) {
      refuse(make_error(error.code(), "node {}: {}", name, error.what()));
    };
    return answer;
  };
  if (request.type == Type::rdma_grant) {
    const auto slab = slabs_.find(request.slab);
    check_access(slab.get(), false);
    if (slab->owner() != tenant.name) return rdma_.grant_to_guest(slab, tenant.name, defer());
    return connection.reply(request, transport::bytes_of(encode(slab->grant(tenant.name))));
  }
  const auto wanted = protocol::decode<protocol::RdmaConnect>(transport::text_of(payload));
  if (!rdma_caller_) rdma_caller_.emplace(rdma_, tenant.name, service_for(tenant));
  rdma_caller_->connect(wanted, defer());
}

void Dispatcher::note_heat(transport::Bytes payload) {
  for (protocol::Heat heat; payload.size() >= sizeof heat; payload = payload.subspan(sizeof heat)) {
    std::memcpy(&heat, payload.data(), sizeof heat);
    if (const auto slab = slabs_.find(heat.slab);
        slab && slab->is_readable_by(pass_->tenant().name)) {
      slab->warm(heat.uses);
      slab->note_use();
    }
  }
}

}  // namespace farspan::node
