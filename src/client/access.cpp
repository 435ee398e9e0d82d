#include "client/access.hpp"

#include <filesystem>

#include "base/fail.hpp"

namespace farspan::client {
namespace {

using protocol::Credential;

/// A token's file, in which a rotated token may take the place of the first. Thread-safe.
class TokenFile {
 public:
  explicit TokenFile(const std::string& path) : latest_(Credential::read_token(path)) {
    // A pipe can be read only once.
    if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored))
      path_ = std::filesystem::absolute(path, ignored);
  }

  Credential read() {
    const std::lock_guard lock(mutex_);
    if (path_.empty()) return latest_;
    try {
      const Credential fresh = Credential::read_token(path_);
      if (fresh.identity.tenant == latest_.identity.tenant &&
          fresh.identity.pool == latest_.identity.pool)
        latest_ = fresh;
    } catch (const Error& error) {
      log::debug("keeping the token that was read before: {}", error.what());
    }
    return latest_;
  }

 private:
  std::string path_;
  std::mutex mutex_;
  Credential latest_;  // Guarded by `mutex_`.
};

}  // namespace

transport::Access access_for(const ClientSettings& settings) {
  const bool keeps_tls = *settings.tls_data;
  if (!settings.token_file.value_or("").empty())
    return {[file = std::make_shared<TokenFile>(*settings.token_file)] { return file->read(); },
            keeps_tls};
  if (!settings.secret_file.value_or("").empty()) {
    const auto secret = protocol::Secret::read(*settings.secret_file);
    return {[own = secret.credential({protocol::Role::administrator})] { return own; }, keeps_tls};
  }
  if (keeps_tls)
    fail(ErrorCode::invalid_argument, "tls-data needs a key: give token-file or secret-file");
  return {};
}

}  // namespace farspan::client
