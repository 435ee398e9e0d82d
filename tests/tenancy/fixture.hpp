#pragma once

#include <fstream>

#include "pool/fixture.hpp"

namespace farspan::test {

/// A pool with a secret, on every transport.
class Tenants : public EveryTransport {
 protected:
  /// Returns its path. It takes the place of an older one at once.
  std::string file(const std::string& name, const std::string& text) const {
    std::ofstream(folder / "fresh") << text << '\n';
    std::rename((folder / "fresh").c_str(), (folder / name).c_str());
    return folder / name;
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): these nodes have a secret.
  void start(int nodes, std::uint64_t memory_each = 64_MiB, std::vector<std::string> flags = {}) {
    flags.insert(flags.end(), {"--secret-file", secret});
    EveryTransport::start(nodes, memory_each, std::move(flags));
  }

  /// Starts two nodes unless the test has started its own.
  Pool& admin() {
    if (!cluster) start(2);
    if (!admin_) admin_ = connect({.secret_file = secret});
    return *admin_;
  }

  /// Adds it, and leaves its token in `folder / name`.
  Pool tenant(const std::string& name, const TenantOptions& limits = {},
              ConnectOptions options = {}) {
    options.token_file = file(name, admin().add_tenant(name, limits));
    return connect(options);
  }

  TemporaryFolder folder;
  const std::string secret = file("secret", "a secret of more than thirty-two bytes");

 private:
  std::optional<Pool> admin_;
};

/// For what does not depend on the transport.
using TenantsOnTcp = Tenants;

}  // namespace farspan::test
