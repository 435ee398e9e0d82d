// Who may read a slab, and the keys with which their NICs do.

#include "base/fail.hpp"
#include "base/log.hpp"
#include "node/slab.hpp"

namespace farspan::node {

bool Slab::is_readable_by(const std::string& tenant) const {
  if (tenant == owner_) return true;
  const std::lock_guard lock(sharing_mutex_);
  return sharing_.has(tenant);
}

void Slab::share(const protocol::Sharing& sharing) {
  {
    const std::lock_guard lock(sharing_mutex_);
    if (sharing.count <= sharing_.count) return;
    sharing_ = sharing;
  }
  const std::lock_guard lock(guests_mutex_);
  std::erase_if(guests_, [this](const auto& guest) { return !is_readable_by(guest.first); });
}

void Slab::register_memory(bool must) {
  if (fabric_ == nullptr) return;
  try {
    const transport::rdma::Domain& domain = fabric_->domain(owner_);
    granted_trailers_.emplace(domain, Buffer(trailers(0), blocks() * sizeof(codec::Trailer)));
    granted_blocks_.emplace(domain, Buffer(data(0), blocks() * codec::kBlockBytes));
    is_registered_ = true;
  } catch (const Error& error) {
    if (must) throw;
    log::warning("a slab of region {:016x} cannot be read by RDMA: {}", region(), error.what());
  }
}

void Slab::deregister_memory() {
  is_registered_ = false;
  granted_blocks_.reset();
  granted_trailers_.reset();
  const std::lock_guard lock(guests_mutex_);
  guests_.clear();
}

void Slab::check_registered() const {
  if (blocks() == 0) fail_gone();
  if (!granted_blocks_) fail(ErrorCode::system, "its slab could not be registered; see its log");
}

protocol::RdmaGrant Slab::grant(const std::string& tenant) {
  const auto check_in_ram = [this] {
    if (is_spilled()) fail(ErrorCode::unavailable, "its slab is on its spill disk");
  };
  // Also before the lock, which a move holds for as long as registering takes.
  check_in_ram();
  const std::shared_lock lock(grant_mutex_);
  check_in_ram();
  check_registered();
  if (tenant == owner_) return {granted_blocks_->describe(), granted_trailers_->describe()};
  const std::lock_guard guests_lock(guests_mutex_);
  if (!is_readable_by(tenant)) fail_gone();
  std::unique_ptr<GuestKeys>& keys = guests_[tenant];
  if (!keys) {
    const transport::rdma::Domain& domain = fabric_->domain(tenant);
    // NOLINTNEXTLINE(modernize-make-unique): its members cannot be moved into place.
    keys.reset(new GuestKeys{{domain, Buffer(data(0), blocks() * codec::kBlockBytes)},
                             {domain, Buffer(trailers(0), blocks() * sizeof(codec::Trailer))}});
  }
  return {keys->blocks.describe(), keys->trailers.describe()};
}

}  // namespace farspan::node
