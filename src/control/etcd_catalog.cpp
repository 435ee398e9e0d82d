// The catalog in etcd. Its keys lie under PREFIX/catalog/, and the receipts of recent commits under
// PREFIX/commits/. Each key that expires has a lease of its own.

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "control/catalog.hpp"
#include "control/etcd_gateway.hpp"
#include "control/keys.hpp"

namespace farspan::control {
namespace etcd {
namespace {

/// For a call, or one page of a list. It covers an election and a try at each of three members.
constexpr Duration kCallLimit = 6s;
constexpr int kPageKeys = 500;
constexpr std::uint64_t kLongestLeaseSeconds = 9'000'000'000;
/// Receipts share a lease, which is used only while it will far outlast a call.
constexpr Duration kReceiptLifetime = 2min;
constexpr Duration kReceiptLeaseUse = 1min;
constexpr const char* kGoneBack =
    "etcd has gone back to an earlier state, as after a restore from a snapshot, so its records no "
    "longer fit what the nodes hold; finish reading through open handles, and restart every node";

Clock::time_point new_deadline() { return Clock::now() + kCallLimit; }

bool says(const Reply& reply, const char* words) {
  return reply.error.find(words) != std::string::npos;
}

bool is_full(const Reply& reply) { return says(reply, "database space exceeded"); }

Reply checked(Reply reply) {
  if (reply.error_code == 0) return reply;
  const std::string words = printable(reply.error);
  if (is_full(reply)) {
    fail(ErrorCode::no_space,
         "etcd is full ({}); compact and defragment it, disarm its alarm, and run it with "
         "--auto-compaction-retention",
         words);
  }
  if (says(reply, "request is too large") || says(reply, "larger than max")) {
    fail(ErrorCode::no_space,
         "the change is too large for etcd ({}); raise its --max-request-bytes", words);
  }
  if (says(reply, "too many operations")) {
    fail(ErrorCode::no_space, "the change is too large for etcd ({}); raise its --max-txn-ops",
         words);
  }
  fail(ErrorCode::invalid_argument, "etcd refuses the request: {}", words);
}

class EtcdCatalog final : public Catalog {
 public:
  explicit EtcdCatalog(const EtcdOptions& options)
      : gateway_(options), root_(options.prefix + (options.prefix.ends_with('/') ? "" : "/")) {}

  std::optional<Entry> get(const std::string& key) override {
    Reply reply = ask(get_request(keys_ + key), new_deadline());
    if (reply.entries.empty()) return std::nullopt;
    reply.entries.front().key = key;
    if (key == key::kPool) {
      const std::lock_guard lock(mutex_);
      if (pool_.empty()) pool_ = reply.entries.front().value;
    }
    return std::move(reply.entries.front());
  }

  std::vector<Entry> list(const std::string& prefix) override {
    for (int attempt = 0; attempt < 3; ++attempt) {
      if (auto entries = list_at_one_revision(keys_ + prefix)) return std::move(*entries);
    }
    fail_away("etcd drops its history faster than it can be listed");
  }

  bool commit(const Transaction& transaction) override {
    const Clock::time_point deadline = new_deadline();
    const Transaction change = without_repeats(transaction);
    const Receipt receipt{fmt::format("{}commits/{:016x}{:016x}", root_, random_id(), random_id()),
                          receipt_lease(deadline)};
    while (true) {
      const std::vector<Lease> leases = grant_leases(change, deadline);
      const Reply reply = send(commit_request(keys_, change, leases, receipt), deadline);
      if (says(reply, "lease not found")) {
        check_receipt_lease(receipt.lease, deadline);
        continue;  // A key's lease ran out on the way.
      }
      // etcd reports that it is full also for the change that filled it.
      const auto held = outcome(is_full(reply) ? ask(receipt_request(receipt), deadline) : reply);
      if (held) return *held;
      checked(reply);
      fail(ErrorCode::protocol, "etcd did not say whether it made a change");
    }
  }

  bool renew(const std::string& key) override {
    // If the lease is gone, the key is about to vanish or has just been put again.
    for (const Clock::time_point deadline = new_deadline();; gateway_.pause()) {
      const Reply found = ask(get_request(keys_ + key), deadline);
      if (found.entries.empty()) return false;
      if (found.leases.front() == 0 || keep_alive(found.leases.front(), deadline)) return true;
    }
  }

  void prolong(const std::string& key) override {
    const Clock::time_point deadline = new_deadline();
    const Reply found = ask(glance_request(keys_ + key), deadline);
    if (!found.leases.empty() && found.leases.front() != 0) {
      keep_alive(found.leases.front(), deadline);
    }
  }

  void cancel_all() override { gateway_.cancel_all(); }

 private:
  /// Passes on no reply that is older than one which came before the request. An old record would
  /// have this node free slabs that are in use, and give out an epoch twice.
  Reply send(const Request& request, Clock::time_point deadline) {
    while (true) {
      if (has_gone_back_) fail_away(kGoneBack);
      std::int64_t reached = revision_;
      Reply reply = gateway_.send(request, deadline);
      if (!request.is_linearizable || reply.error_code != 0) return reply;
      if (reply.revision < reached) {
        check_history(reached, deadline);
        continue;
      }
      while (reached < reply.revision &&
             !revision_.compare_exchange_weak(reached, reply.revision)) {
      }
      return reply;
    }
  }

  /// Returns if etcd is up to date after all: a member that was paused can give one stale reply.
  void check_history(std::int64_t reached, Clock::time_point deadline) {
    const Reply now = checked(gateway_.send(get_request(keys_ + key::kPool), deadline));
    if (now.revision >= reached) return;
    const std::lock_guard lock(mutex_);
    if (now.entries.empty() || now.entries.front().value != pool_) {
      fail_away(fmt::format("etcd is at revision {} and had reached {}, so it has lost its data",
                            now.revision, reached));
    }
    // For good, since others' writes may soon hide it.
    if (!has_gone_back_.exchange(true)) log::warning("{}", kGoneBack);
  }

  Reply ask(const Request& request, Clock::time_point deadline) {
    return checked(send(request, deadline));
  }

  /// Nothing if etcd dropped that revision meanwhile.
  std::optional<std::vector<Entry>> list_at_one_revision(const std::string& prefix) {
    std::vector<Entry> entries;
    std::int64_t revision = 0;
    for (std::string first = prefix;; first = keys_ + entries.back().key + '\0') {
      Reply page =
          send(range_request(first, end_of_prefix(prefix), kPageKeys, revision), new_deadline());
      if (says(page, "has been compacted")) return std::nullopt;
      page = checked(std::move(page));
      if (revision == 0) revision = page.revision;
      for (Entry& entry : page.entries) {
        entry.key.erase(0, keys_.size());
        entries.push_back(std::move(entry));
      }
      if (!page.has_more || page.entries.empty()) return entries;
    }
  }

  Lease grant(std::uint64_t seconds, Clock::time_point deadline) {
    const Lease lease = ask(grant_request(std::min(seconds, kLongestLeaseSeconds)), deadline).lease;
    if (lease == 0) fail(ErrorCode::protocol, "etcd granted no lease");
    return lease;
  }

  bool keep_alive(Lease lease, Clock::time_point deadline) {
    return ask(keep_alive_request(lease), deadline).lease != 0;
  }

  /// Leases that end up without a key just run out.
  std::vector<Lease> grant_leases(const Transaction& change, Clock::time_point deadline) {
    std::vector<Lease> leases;
    leases.reserve(change.puts.size());
    for (const auto& put : change.puts) {
      leases.push_back(put.lifetime_ms == 0 ? 0
                                            : grant(divide_up(put.lifetime_ms, 1000), deadline));
    }
    return leases;
  }

  Lease receipt_lease(Clock::time_point deadline) {
    const Clock::time_point now = Clock::now();
    std::unique_lock lock(mutex_);
    if (now < receipt_lease_until_) return receipt_lease_;
    lock.unlock();
    const Lease lease = grant(kReceiptLifetime / 1s, deadline);
    lock.lock();
    receipt_lease_until_ = now + kReceiptLeaseUse;
    return receipt_lease_ = lease;
  }

  /// Without its receipt, a commit that an earlier try may have made cannot be sent again.
  void check_receipt_lease(Lease lease, Clock::time_point deadline) {
    if (keep_alive(lease, deadline)) return;
    const std::lock_guard lock(mutex_);
    if (receipt_lease_ == lease) receipt_lease_until_ = {};
    fail_away("etcd has lost its record of this node's latest changes");
  }

  Gateway gateway_;
  const std::string root_;
  const std::string keys_ = root_ + "catalog/";

  /// The highest that a linearizable reply has had.
  std::atomic<std::int64_t> revision_ = 0;
  std::atomic<bool> has_gone_back_ = false;

  std::mutex mutex_;
  std::string pool_;         // The first that it was seen to hold. Guarded by `mutex_`.
  Lease receipt_lease_ = 0;  // Guarded by `mutex_`.
  Clock::time_point receipt_lease_until_{};  // Guarded by `mutex_`.
};

}  // namespace
}  // namespace etcd

std::unique_ptr<Catalog> make_etcd_catalog(const EtcdOptions& options) {
  return std::make_unique<etcd::EtcdCatalog>(options);
}

}  // namespace farspan::control
