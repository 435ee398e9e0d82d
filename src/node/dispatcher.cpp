#include "node/dispatcher.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "protocol/encoding.hpp"

namespace farspan::node {
namespace {

using protocol::Type;

/// From this size a reply is sent from the slab's own pages.
constexpr std::size_t kZeroCopyBytes = 64_KiB;

}  // namespace

void Dispatcher::on_request(transport::Connection& connection, const protocol::Header& request,
                            transport::Bytes payload) {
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
    case Type::heat: note_heat(payload); return connection.reply(request);
    default: return control_.on_request(connection, request, payload, attachment_);
  }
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
    if (!slab_) fail_gone();
  }
  if (request.type == Type::write) {
    slab_->write(request.epoch, request.block, request.blocks, payload.data());
    connection.reply(request);
  } else if (request.type == Type::install) {
    install(request, payload);
    connection.reply(request);
  } else if (request.type == Type::map) {
    if (!connection.is_unix())
      fail(ErrorCode::unsupported, "slabs are mapped over its Unix socket only");
    const std::string grant = encode(protocol::SlabGrant{slab_->capacity()});
    connection.reply_with_descriptor(request, transport::bytes_of(grant), {slab_, slab_->fd()});
  } else {
    read(connection, request);
  }
}

void Dispatcher::read(transport::Connection& connection, const protocol::Header& request) {
  const std::size_t trailer_bytes = request.blocks * sizeof(codec::Trailer);
  const std::size_t block_bytes =
      request.type == Type::survey ? 0 : request.blocks * codec::kBlockBytes;
  if (request.type == Type::read && block_bytes >= kZeroCopyBytes) {
    slab_->read(request.block, request.blocks, Slab::Part::trailers,
                connection.reply_room(trailer_bytes));
    return connection.reply_from_room(request, trailer_bytes, {slab_, slab_->fd()},
                                      request.block * codec::kBlockBytes, block_bytes);
  }
  Slab::Part part = request.type == Type::read ? Slab::Part::all : Slab::Part::all_verified;
  if (request.type == Type::survey) part = Slab::Part::trailers_verified;
  const bool is_intact = slab_->read(request.block, request.blocks, part,
                                     connection.reply_room(trailer_bytes + block_bytes));
  // Whoever surveys is mending it already.
  if (!is_intact && request.type != Type::survey) scrubber_.report(slab_id_, *slab_, request.block);
  connection.reply_from_room(request, trailer_bytes + block_bytes);
}

void Dispatcher::install(const protocol::Header& request, transport::Bytes payload) {
  std::vector<codec::Trailer> trailers(request.blocks);
  const std::size_t trailer_bytes = request.blocks * sizeof(codec::Trailer);
  std::copy_n(payload.data(), trailer_bytes, reinterpret_cast<std::byte*>(trailers.data()));
  slab_->install(request.epoch, request.block, trailers, payload.data() + trailer_bytes);
}

void Dispatcher::serve_rdma(transport::Connection& connection, const protocol::Header& request,
                            transport::Bytes payload) {
  rdma_.check_offered();
  if (request.type == Type::rdma_offer) {
    return connection.reply(request, transport::bytes_of(encode(rdma_.offer())));
  }
  if (request.type == Type::rdma_grant) {
    const auto slab = slabs_.find(request.slab);
    if (!slab) fail_gone();
    return connection.reply(request, transport::bytes_of(encode(slab->grant())));
  }
  const auto wanted = protocol::decode<protocol::RdmaConnect>(transport::text_of(payload));
  auto answer = connection.defer(request);
  answer.refuse = [refuse = answer.refuse, &name = name_](const Error& error) {
    refuse(make_error(error.code(), "node {}: {}", name, error.what()));
  };
  if (!rdma_caller_) rdma_caller_.emplace(rdma_);
  rdma_caller_->connect(wanted, std::move(answer));
}

void Dispatcher::note_heat(transport::Bytes payload) {
  for (protocol::Heat heat; payload.size() >= sizeof heat; payload = payload.subspan(sizeof heat)) {
    std::memcpy(&heat, payload.data(), sizeof heat);
    if (const auto slab = slabs_.find(heat.slab)) slab->warm(heat.uses);
  }
}

}  // namespace farspan::node
