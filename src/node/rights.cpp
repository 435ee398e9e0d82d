#include "node/rights.hpp"

#include "base/fail.hpp"

namespace farspan::node {
namespace {

using protocol::Role;
using protocol::Type;

struct Need {
  Role role;
  bool is_control;
};

/// There is no default, so that a new type cannot be forgotten.
Need need_of(Type type) {
  switch (type) {
    case Type::hello:
    case Type::ping:
    case Type::read:
    case Type::reread:
    case Type::write:
    case Type::map:
    case Type::heat:
    case Type::credit:
    case Type::rdma_offer:
    case Type::rdma_connect:
    case Type::rdma_grant:
    case Type::pull:
    case Type::value_put:
    case Type::value_get:
    case Type::value_ask:
    case Type::lookup:
    case Type::value_pull: return {Role::tenant, false};
    case Type::attach:
    case Type::create:
    case Type::open:
    case Type::grow:
    case Type::publish:
    case Type::release:
    case Type::remove:
    case Type::list:
    case Type::status:
    case Type::revise:
    case Type::store_open:
    case Type::store_remove:
    case Type::activity:
    case Type::share: return {Role::tenant, true};
    case Type::drain:
    case Type::undrain:
    case Type::tenant: return {Role::administrator, true};
    case Type::survey:
    case Type::install:
    case Type::reserve:
    case Type::fence:
    case Type::review:
    case Type::review_tenants:
    case Type::catalog_get:
    case Type::catalog_list:
    case Type::catalog_commit:
    case Type::catalog_renew:
    case Type::catalog_locate: return {Role::node, true};
  }
  // It is answered with `unsupported`.
  return {Role::tenant, false};
}

}  // namespace

void check_rights(Type type, Role role, bool is_protected) {
  const Need need = need_of(type);
  if (role < need.role) {
    fail(ErrorCode::denied, "{}",
         need.role == Role::node ? "only nodes may ask that"
                                 : "only the administrator may do that; give --secret-file");
  }
  if (need.is_control && !is_protected)
    fail(ErrorCode::denied, "a control request must come under TLS");
}

}  // namespace farspan::node
