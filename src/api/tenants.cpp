// The pool's calls about tenants: the administrator's, and sharing.

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "client/pool.hpp"
#include "farspan/pool.hpp"
#include "protocol/encoding.hpp"

namespace farspan {
namespace {

using protocol::TenantRequest;

std::string ask_about_tenant(client::Pool& pool, std::string_view verb, TenantRequest request,
                             const TenantOptions& options) {
  protocol::check_tenant_name(request.name);
  request.id = random_id();
  request.has_quota = options.quota.has_value();
  request.quota = options.quota.value_or(0);
  request.weight = options.weight.value_or(0);
  return with_context(
      [&] { return fmt::format("cannot {} tenant \"{}\"", verb, request.name); },
      [&] {
        if (options.weight == 0U)
          fail(ErrorCode::invalid_argument, "a weight is from 1 to {}", protocol::kMaxWeight);
        return protocol::decode<protocol::TenantReply>(
                   pool.session().call(protocol::Type::tenant, request, options.deadline))
            .token;
      });
}

void change_sharing(client::Pool& pool, const protocol::RegionRequest& request, Deadline deadline) {
  protocol::check_name(request.name);
  protocol::check_tenant_name(request.other);
  with_context(
      [&] {
        return fmt::format("cannot {} {} with tenant \"{}\"",
                           request.undo ? "stop sharing" : "share",
                           protocol::describe_region(request.name), request.other);
      },
      [&] { pool.session().call(protocol::Type::share, request, deadline); });
}

}  // namespace

void Pool::share(std::string_view name, std::string_view tenant, Deadline deadline) {
  change_sharing(usable(state_), {.name = std::string(name), .other = std::string(tenant)},
                 deadline);
}

void Pool::unshare(std::string_view name, std::string_view tenant, Deadline deadline) {
  change_sharing(usable(state_),
                 {.name = std::string(name), .undo = true, .other = std::string(tenant)}, deadline);
}

std::string Pool::add_tenant(std::string_view name, const TenantOptions& options) {
  return ask_about_tenant(usable(state_), "add", {TenantRequest::Action::add, std::string(name)},
                          options);
}

void Pool::change_tenant(std::string_view name, const TenantOptions& options) {
  ask_about_tenant(usable(state_), "change", {TenantRequest::Action::change, std::string(name)},
                   options);
}

std::string Pool::rotate_token(std::string_view tenant, Duration grace, Deadline deadline) {
  if (grace < Duration()) fail(ErrorCode::invalid_argument, "a grace period cannot be negative");
  TenantRequest request{TenantRequest::Action::rotate, std::string(tenant)};
  request.grace_seconds = std::chrono::ceil<std::chrono::seconds>(grace).count();
  return ask_about_tenant(usable(state_), "rotate the token of", request, {.deadline = deadline});
}

void Pool::revoke_token(std::string_view tenant, std::uint64_t number, Deadline deadline) {
  ask_about_tenant(
      usable(state_), "revoke a token of",
      {.action = TenantRequest::Action::revoke, .name = std::string(tenant), .token = number},
      {.deadline = deadline});
}

}  // namespace farspan
