#pragma once

#include <map>

#include "base/pages.hpp"
#include "client/keyring.hpp"
#include "client/peer.hpp"
#include "protocol/stores.hpp"

namespace farspan::client {

/// One node of one store. Thread-safe.
class Keeper {
 public:
  Keeper(std::uint64_t own_id, Peer& own_peer) : id(own_id), peer(own_peer) {}

  /// The store's memory on that node, if it is on this machine and has sent it. Otherwise null.
  [[nodiscard]] std::shared_ptr<const Pages> window() const {
    const std::lock_guard lock(mutex_);
    return window_;
  }
  void set_window(std::shared_ptr<const Pages> window) {
    const std::lock_guard lock(mutex_);
    window_.swap(window);
  }

  const std::uint64_t id;
  Peer& peer;
  /// A request has timed out, and none has succeeded since.
  std::atomic<bool> has_timed_out{false};

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Pages> window_;  // Guarded by `mutex_`.
};

/// Some of a store's nodes, in the order in which to ask them.
struct Keepers {
  std::array<Keeper*, 2 * protocol::kMaxStoreCopies> nodes{};
  std::size_t count = 0;
  /// The first so many are being drained.
  std::size_t leaving = 0;
};

/// A store's nodes at one time. It never changes.
class Roll {
 public:
  /// `earlier` is null at first.
  Roll(Pool& pool, const protocol::StoreReply& reply, const Roll* earlier);

  /// Where a key belongs.
  [[nodiscard]] Keepers owners(std::uint64_t route) const;
  /// Where it may be. A node that hands a value over drops it afterwards, so it is asked first.
  [[nodiscard]] Keepers holders(std::uint64_t route) const;

 private:
  const protocol::Owners owners_;
  std::vector<std::shared_ptr<Keeper>> keepers_;
  std::vector<bool> is_leaving_;
  bool has_leavers_ = false;
};

/// What a client knows of a store. The pool outlives its use. Thread-safe.
class Directory {
 public:
  /// Opens or makes the store.
  Directory(Pool& pool, const protocol::StoreRequest& request, const OptionalKey& key,
            Deadline deadline);

  [[nodiscard]] Pool& pool() const { return pool_; }
  [[nodiscard]] const protocol::StoreRecord& record() const { return record_; }
  /// Null unless it is encrypted.
  [[nodiscard]] const codec::ValueCipher* cipher() const { return cipher_.get(); }
  [[nodiscard]] codec::Framing framing() const {
    return cipher_ ? codec::kSealedFraming : codec::Framing();
  }
  /// Null once the store has been removed.
  [[nodiscard]] std::shared_ptr<const Roll> roll() const;

  /// A node has failed, and the pool may know that by now.
  void doubt() { is_in_doubt_ = true; }
  /// On the reviser's thread, with RegionReply::members.
  void keep_up(std::uint64_t members);
  /// Asks the pool, and returns whether it has answered.
  bool revise();

 private:
  Directory(Pool& pool, const protocol::StoreReply& reply, const OptionalKey& key);

  Pool& pool_;
  const protocol::StoreRecord record_;
  const std::unique_ptr<codec::ValueCipher> cipher_;
  std::atomic<bool> is_in_doubt_{false};
  std::uint64_t members_ = 0;

  mutable std::mutex mutex_;
  std::shared_ptr<const Roll> roll_;  // Guarded by `mutex_`.
};

}  // namespace farspan::client
