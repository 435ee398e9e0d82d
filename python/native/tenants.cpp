#include "bindings.hpp"

namespace farspan::python {
namespace {

/// For Pool::add_tenant and change_tenant.
template <auto kMethod>
auto set_tenant(const Held<Pool>& self, const nb::bytes& name, std::optional<std::uint64_t> quota,
                std::optional<unsigned> weight, Seconds timeout) {
  return run_interruptibly([pool = self.get(), name = to_text(name),
                            options = TenantOptions{quota, weight, deadline_in(timeout)}] {
    return (*pool.*kMethod)(name, options);
  });
}

/// For Pool::share and unshare.
template <auto kMethod>
void set_reader(const Held<Pool>& self, const nb::bytes& name, const nb::bytes& tenant,
                Seconds timeout) {
  run_interruptibly(
      [pool = self.get(), name = to_text(name), tenant = to_text(tenant),
       deadline = deadline_in(timeout)] { (*pool.*kMethod)(name, tenant, deadline); });
}

std::string rotate_token(const Held<Pool>& self, const nb::bytes& tenant, double grace,
                         Seconds timeout) {
  const auto time = std::chrono::duration_cast<Duration>(std::chrono::duration<double>(grace));
  return run_interruptibly(
      [pool = self.get(), tenant = to_text(tenant), time, deadline = deadline_in(timeout)] {
        return pool->rotate_token(tenant, time, deadline);
      });
}

void revoke_token(const Held<Pool>& self, const nb::bytes& tenant, std::uint64_t number,
                  Seconds timeout) {
  run_interruptibly(
      [pool = self.get(), tenant = to_text(tenant), number, deadline = deadline_in(timeout)] {
        pool->revoke_token(tenant, number, deadline);
      });
}

}  // namespace

void bind_tenants(nb::class_<Held<Pool>>& pool) {
  pool.def("add_tenant", &set_tenant<&Pool::add_tenant>)
      .def("change_tenant", &set_tenant<&Pool::change_tenant>)
      .def("rotate_token", &rotate_token)
      .def("revoke_token", &revoke_token)
      .def("share", &set_reader<&Pool::share>)
      .def("unshare", &set_reader<&Pool::unshare>);
}

}  // namespace farspan::python
