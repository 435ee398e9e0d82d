// A region's life: opening, growth, publication and closing.

#include "client/region.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "protocol/encoding.hpp"

namespace farspan::client {
namespace {

using protocol::RegionRecord;
using protocol::RegionReply;
using protocol::RegionRequest;
using protocol::Type;

/// How long work that is only a courtesy may hold up its caller. It goes on in the background.
Deadline courtesy(const Pool& pool, Deadline deadline = {}) {
  const auto limit = Clock::now() + std::min<Duration>(*pool.settings().timeout / 4, 2s);
  return std::min(limit, deadline.time().value_or(limit));
}

std::unique_lock<std::timed_mutex> lock_by(std::timed_mutex& mutex, Deadline deadline) {
  if (!deadline.time()) return std::unique_lock(mutex);
  // By the system clock, because the thread sanitizer does not know the call for the steady one.
  const Duration left =
      std::min<Duration>(std::max(*deadline.time(), Clock::now()) - Clock::now(), 24h * 365);
  std::unique_lock lock(mutex, std::chrono::system_clock::now() + left);
  if (!lock) fail(ErrorCode::timed_out, "the deadline passed behind another call on this handle");
  return lock;
}

bool try_release(Pool& pool, std::uint64_t lease, Deadline deadline) {
  try {
    pool.session().release(lease, false, courtesy(pool, deadline));
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::shared_ptr<Region> Region::create(const std::shared_ptr<Pool>& pool, std::string_view name,
                                       std::uint64_t size, const CreateOptions& options) {
  return with_context(
      [&] {
        return fmt::format("cannot create {} ({})", protocol::describe_region(name),
                           format_size(size));
      },
      [&] {
        return acquire(pool, Type::create,
                       {.name = std::string(name),
                        .size = size,
                        .redundancy = options.redundancy,
                        .label = options.label,
                        .ignore_domains = options.ignore_domains,
                        .key_check = make_key_check(options.key)},
                       true, options.key, options.deadline);
      });
}

std::shared_ptr<Region> Region::open(const std::shared_ptr<Pool>& pool, std::string_view name,
                                     const OpenOptions& options) {
  const bool writes = options.mode == Mode::write;
  if (!options.owner.empty()) protocol::check_tenant_name(options.owner);
  return with_context(
      [&] {
        return fmt::format("cannot open {}{}{}", protocol::describe_region(name),
                           options.owner.empty() ? "" : " of tenant \"" + options.owner + '"',
                           writes ? " for writing" : "");
      },
      [&] {
        return acquire(pool, Type::open, {.name = std::string(name), .other = options.owner},
                       writes, options.key, options.deadline);
      });
}

std::shared_ptr<Region> Region::acquire(const std::shared_ptr<Pool>& pool, Type type,
                                        RegionRequest request, bool writes, const OptionalKey& key,
                                        Deadline deadline) {
  Session& session = pool->session();
  std::optional<Session::Presence> presence;
  if (writes) presence.emplace(session);
  const std::string reply =
      writes ? session.acquire(type, request, deadline) : session.call(type, request, deadline);
  try {
    const auto opened = protocol::decode<RegionReply>(reply);
    if (type == Type::create && opened.region.key_check != request.key_check) {
      fail(ErrorCode::unsupported,
           "the pool did not record that it is encrypted; upgrade its nodes");
    }
    auto region = make_process_local<Region>(
        pool, opened, request.lease, unlock_region(key, opened.region.key_check, opened.region.id));
    region->adopt(opened.region, deadline);
    pool->reviser().add(region->atlas_);
    if (writes) region->presence_.emplace(session);
    return region;
  } catch (const std::exception&) {
    if (!writes) throw;
    // After a wrong key, the next try must not find the lease still taken.
    const bool is_free = type == Type::open && current_error().code() == ErrorCode::denied &&
                         try_release(*pool, request.lease, deadline);
    if (!is_free) session.undo_later(request.lease);
    throw;
  }
}

Region::Region(std::shared_ptr<Pool> pool, const RegionReply& opened, std::uint64_t lease,
               std::unique_ptr<codec::Cipher> cipher)
    : pool_(std::move(pool)),
      id_(opened.region.id),
      lease_(lease),
      cipher_(std::move(cipher)),
      atlas_(std::make_shared<Atlas>(*pool_, opened, lease)),
      writes_(opened.region.redundancy) {}

Region::~Region() { release_quietly(); }

void Region::release_quietly() noexcept {
  try {
    release(courtesy(*pool_));
  } catch (const std::exception& error) {
    log::debug("closing {} in the background: {}", describe(), error.what());
  }
}

std::string Region::name() const {
  const std::lock_guard lock(name_mutex_);
  return name_;
}

void Region::adopt(const RegionRecord& record, Deadline deadline) {
  const Clock::time_point long_limit = *courtesy(*pool_, deadline).time();
  Clock::time_point limit = long_limit;
  // A frozen node must not hold up a region that can do without it.
  if (record.is_protected()) limit = std::min(limit, Clock::now() + 4 * *pool_->settings().hedge);
  atlas_->adopt(record, limit, long_limit);
  size_ = record.size;
  const std::lock_guard lock(name_mutex_);
  name_ = record.name;
}

void Region::update(Type type, RegionRequest request, Deadline deadline) {
  const auto lock = lock_by(control_mutex_, deadline);
  request.region = id_;
  request.lease = lease_;
  if (type == Type::publish) request.size = size();
  if (type == Type::grow && request.size < size()) {
    fail(ErrorCode::invalid_argument, "it has {} bytes, and a region cannot shrink", size());
  }
  const std::string reply = pool_->session().call(type, request, deadline);
  adopt(protocol::decode<RegionReply>(reply).region, deadline);
}

void Region::refresh(Deadline deadline) {
  check_access(false);
  with_context([&] { return "cannot refresh " + describe(); },
               [&] { update(Type::revise, {}, deadline); });
  const std::lock_guard lock(lodgers_mutex_);
  for (const auto& [lodger, keeps_open] : lodgers_) lodger->drop_clean();
}

void Region::move_in(Lodger& lodger, bool keeps_open) {
  const std::lock_guard lock(lodgers_mutex_);
  check_access(false);
  lodgers_.emplace(&lodger, keeps_open);
  has_mappings_ = is_kept_open();
}

void Region::have_lodgers_make_way(std::span<const Item> items) {
  if (!has_mappings_.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(lodgers_mutex_);
  for (const auto& [lodger, keeps_open] : lodgers_) lodger->make_way(items);
}

bool Region::is_kept_open() const {
  return std::any_of(lodgers_.begin(), lodgers_.end(), [](auto& each) { return each.second; });
}

void Region::move_out(Lodger& lodger) noexcept {
  {
    const std::lock_guard lock(lodgers_mutex_);
    lodgers_.erase(&lodger);
    if ((has_mappings_ = is_kept_open()) || !std::exchange(owes_release_, false)) return;
  }
  release_quietly();
}

void Region::grow(std::uint64_t size, Deadline deadline) {
  check_access(true);
  with_context([&] { return fmt::format("cannot grow {} to {}", describe(), format_size(size)); },
               [&] { update(Type::grow, {.size = size}, deadline); });
}

void Region::publish(std::string_view name, Deadline deadline) {
  check_access(true);
  with_context([&] { return "cannot publish " + protocol::describe_region(name); },
               [&] {
                 check_no_open_chunks();
                 flush(deadline);
                 if (const auto gap = writes_.first_gap()) {
                   fail(ErrorCode::invalid_argument,
                        "the last write of {} bytes at offset {} failed; write them again first",
                        gap->size, gap->offset);
                 }
                 update(Type::publish, {.name = std::string(name)}, deadline);
               });
}

void Region::check_silence(Clock::time_point since) const {
  for (const Layout::Extent& extent : atlas_->layout().extents) {
    for (const Column* column : extent.columns) {
      for (const Slab* slab : column->holders().current) {
        if (slab != nullptr) slab->peer->check_silence(since);
      }
    }
  }
}

void Region::check_no_open_chunks() const {
  if (const int count = open_chunks_; count != 0) {
    fail(ErrorCode::invalid_argument,
         "{} chunks or pins for writing are still kept, so their changes are not in it; let them "
         "go first",
         count);
  }
}

void Region::flush(Deadline deadline) {
  {
    const std::lock_guard lock(lodgers_mutex_);
    for (const auto& [lodger, keeps_open] : lodgers_) lodger->start_write_backs(deadline);
  }
  const std::uint64_t latest = writes_.latest();
  const Clock::time_point start = Clock::now();
  while (const auto write = writes_.oldest(latest)) {
    if (write->wait_until(deadline.time().value_or(Clock::now() + *pool_->settings().timeout / 8)))
      continue;
    with_context([&] { return "cannot flush " + describe(); },
                 [&] {
                   if (deadline.time())
                     fail(ErrorCode::timed_out, "the deadline passed with writes unfinished");
                   // A write with the default deadline is about to fail by itself, with more to
                   // say.
                   if (write->has_fixed_deadline()) check_silence(start);
                 });
  }
  if (const auto failure = writes_.take_failure()) throw Error(*failure);
}

void Region::close(Deadline deadline) {
  with_context([&] { return "cannot close " + describe(); }, [&] { check_no_open_chunks(); });
  if (is_closed_.exchange(true)) return;
  std::optional<Error> failure;
  const auto attempt = [&](auto step) {
    try {
      step();
    } catch (const Error& error) {
      if (!failure) failure = error;
    }
  };
  attempt([&] { flush(deadline); });
  attempt([&] {
    {
      const std::lock_guard lock(lodgers_mutex_);
      if ((owes_release_ = is_kept_open())) return;
    }
    with_context([&] { return "cannot close " + describe(); }, [&] { release(deadline); });
  });
  if (failure) throw Error(*failure);
}

void Region::release(Deadline deadline) {
  const auto lock = lock_by(control_mutex_, deadline);
  if (!presence_) return;
  is_released_ = true;
  presence_.reset();
  const bool torn = atlas_->has_untold_tears() || writes_.oldest(UINT64_MAX) != nullptr;
  pool_->session().release(lease_, torn, deadline);
}

}  // namespace farspan::client
