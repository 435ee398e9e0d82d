#include "node/control_service.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "codec/value_sums.hpp"
#include "control/drains.hpp"
#include "control/status.hpp"
#include "control/stores.hpp"
#include "protocol/encoding.hpp"

namespace farspan::node {

using protocol::Type;

Attachment::~Attachment() {
  if (has_hung_up_ && session_ != 0) upkeep_.detach_later(session_, generation_);
}

void Attachment::note(const protocol::RegionRequest& request) {
  const std::lock_guard lock(mutex_);
  if (request.session == 0 || (session_ != 0 && session_ != request.session)) {
    fail(ErrorCode::protocol, "a connection must keep to one session");
  }
  session_ = request.session;
  generation_ = std::max(generation_, request.generation);
}

Workers& ControlService::workers_for(Type type) {
  switch (type) {
    case Type::catalog_get:
    case Type::catalog_list:
    case Type::catalog_renew:
    case Type::catalog_commit:
      if (parts_.catalog_host.id == parts_.self.id) return prompt_;
      fail(ErrorCode::unsupported, "node {} does not host the catalog", parts_.self.address);
    case Type::catalog_locate:
      if (parts_.catalog_host.id != 0) return prompt_;
      fail(ErrorCode::invalid_argument,
           "node {} keeps its catalog in etcd; give --etcd instead of --join", parts_.self.address);
    case Type::fence: return fences_;
    case Type::activity: return watchers_;
    case Type::attach: return heartbeats_;
    case Type::review_tenants:
    case Type::review: return reviews_;
    case Type::reserve: return reservations_;
    case Type::create:
    case Type::open:
    case Type::grow:
    case Type::publish:
    case Type::release:
    case Type::remove:
    case Type::revise:
    case Type::drain:
    case Type::undrain:
    case Type::store_open:
    case Type::store_remove:
    case Type::share:
    case Type::tenant:
    case Type::list:
    case Type::status: return clients_;
    default:
      fail(ErrorCode::unsupported, "node {} does not know requests of type {}; it may be older",
           parts_.self.address, static_cast<int>(type));
  }
}

void ControlService::on_request(transport::Connection& connection, const protocol::Header& request,
                                transport::Bytes payload, const protocol::Identity& caller,
                                const std::shared_ptr<Attachment>& attachment) {
  // It bounds what one connection of a tenant can have waiting.
  const std::size_t weight = caller.role == protocol::Role::tenant ? 64_KiB : 0;
  Workers& workers = workers_for(request.type);
  const auto deferred = connection.defer(request, weight);
  try {
    workers.submit(
        [this, type = request.type, text = std::string(transport::text_of(payload)), caller,
         attachment, deferred] {
          try {
            deferred.reply(answer(type, text, caller, *attachment));
          } catch (const std::exception&) {
            deferred.refuse(current_error());
          }
        },
        payload.size());
  } catch (const Error& error) {
    deferred.refuse(error);
  }
}

template <class Request>
Request ControlService::admit(const std::string& payload) const {
  auto request = protocol::decode<Request>(payload);
  if (request.pool != 0 && request.pool != parts_.pool) {
    fail(ErrorCode::unavailable,
         "node {} has restarted in another pool; to use that one, connect again",
         parts_.self.address);
  }
  return request;
}

std::string ControlService::answer(Type type, const std::string& payload,
                                   const protocol::Identity& caller, Attachment& attachment) {
  const auto about_store = [&] {
    auto request = admit<protocol::StoreRequest>(payload);
    request.store.tenant = caller.tenant;
    return request;
  };
  switch (type) {
    case Type::catalog_get:
    case Type::catalog_list:
    case Type::catalog_renew:
    case Type::catalog_commit: return control::serve_catalog(parts_.whole_catalog, type, payload);
    case Type::catalog_locate: return encode(protocol::CatalogLocation{parts_.catalog_host});
    case Type::reserve:
    case Type::fence:
    case Type::review:
      return with_context(
          [&] { return "node " + parts_.self.address; },
          [&] { return obey(type, protocol::decode<protocol::SlabOrder>(payload)); });
    case Type::review_tenants: parts_.tenancy.review(); return {};
    case Type::activity: {
      protocol::ActivityReply reply;
      if (admit<protocol::ActivityRequest>(payload).wants_members)
        reply.members = parts_.heartbeat.members();
      reply.own = parts_.gauges.read(caller);
      return encode(reply);
    }
    case Type::tenant: return answer_administrator(admit<protocol::TenantRequest>(payload));
    case Type::drain:
      return encode(control::drain(parts_.ledger, admit<protocol::DrainRequest>(payload)));
    case Type::undrain:
      control::undrain(parts_.ledger.catalog(), admit<protocol::DrainRequest>(payload));
      return {};
    case Type::store_open:
      return encode(control::open_store(parts_.ledger.catalog(), about_store()));
    case Type::store_remove:
      control::remove_store(parts_.ledger.catalog(), about_store());
      return {};
    case Type::list:
    case Type::status:
      admit<protocol::RegionRequest>(payload);
      return protocol::encode(control::pool_status(parts_.ledger, caller, type == Type::status));
    default: break;
  }
  auto request = admit<protocol::RegionRequest>(payload);
  request.tenant = caller.tenant;
  // A client picks its session's id, which must not name that of another tenant.
  if (request.session != 0 && caller.role == protocol::Role::tenant)
    request.session = codec::name_entry(request.session, caller.tenant).seed | 1U;
  return answer_client(type, request, attachment);
}

std::string ControlService::answer_administrator(const protocol::TenantRequest& request) {
  if (parts_.secret == nullptr) {
    fail(ErrorCode::invalid_argument,
         "the pool has no secret, and so no tenants; start its nodes with --secret-file");
  }
  const std::uint64_t token = control::edit_tenant(parts_.ledger.catalog(), request);
  control::announce_tenants(parts_.ledger.catalog(), parts_.ledger.fleet());
  if (token == 0) return encode(protocol::TenantReply{});
  const protocol::Identity identity{protocol::Role::tenant, request.name, parts_.pool, token};
  return encode(protocol::TenantReply{parts_.secret->credential(identity).token()});
}

std::string ControlService::answer_client(Type type, const protocol::RegionRequest& request,
                                          Attachment& attachment) {
  if (request.label.find(':') != std::string::npos) {
    transport::HostPort::parse(request.label);
  } else if (!request.label.empty() && !is_label(request.label)) {
    fail(ErrorCode::invalid_argument, "the label {} must be {}", quote(request.label), kLabelRule);
  }
  if (type == Type::create && request.lease == 0) {
    fail(ErrorCode::protocol, "a request to create needs a session and a lease token");
  }
  const bool takes_lease = request.lease != 0 && (type == Type::create || type == Type::open);
  const bool attaches = takes_lease || (type == Type::attach && request.session != 0);
  if (attaches) {
    attachment.note(request);
    parts_.sessions.attach(request.session, request.generation);
  }
  protocol::RegionReply reply{.node = parts_.self.id, .pool = parts_.pool};
  reply.heartbeat_ms = parts_.sessions.heartbeat() / 1ms;
  // Before the record is read, so that the client misses no change.
  parts_.heartbeat.tell(reply, type == Type::attach && !attaches);
  control::Coordinator& coordinator = parts_.coordinator;
  switch (type) {
    case Type::create: reply.region = coordinator.create(request); break;
    case Type::open: reply.region = coordinator.open(request); break;
    case Type::grow: reply.region = coordinator.grow(request); break;
    case Type::publish: reply.region = coordinator.publish(request); break;
    case Type::revise: reply.region = coordinator.revise(request); break;
    case Type::release: coordinator.release(request); break;
    case Type::remove: coordinator.remove(request); break;
    case Type::share: coordinator.share(request); break;
    default: break;
  }
  return encode(reply);
}

std::string ControlService::obey(Type type, const protocol::SlabOrder& order) {
  if (type == Type::fence) {
    protocol::SlabList fenced;
    for (const auto& [id, slab] : parts_.slabs.of_region(order.region)) {
      slab->fence(order.epoch);
      fenced.slabs.push_back(id);
    }
    return encode(fenced);
  }
  if (type == Type::review) {
    parts_.upkeep.review(order.region);
  } else {
    try {
      parts_.slabs.reserve(order, Slab::Start::unwritten);
    } catch (const Error&) {
      parts_.heartbeat.report();
      throw;
    }
    // Whoever ordered it may have given up, and the region may be gone already.
    parts_.upkeep.review_later(order.region);
  }
  // Before the reply, so that the next placement sees the change.
  parts_.heartbeat.report();
  return {};
}

}  // namespace farspan::node
