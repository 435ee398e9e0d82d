#pragma once

#include <condition_variable>

#include "node/slab_table.hpp"
#include "node/store/index.hpp"
#include "node/store/shelves.hpp"

namespace farspan::node {

/// The values of one tenant's stores on one node, in the RAM and disk that it is left. Thread-safe.
///
/// One lock guards the books. Bytes move without it, while their Body has a user. A put makes its
/// own room, so none is refused because eviction lags.
class StoreTable {
 public:
  /// Whether a call may wait for the spill disk: for its own writes, or for other threads' too.
  enum class Wait { never, for_own_writes, for_disk };

  /// What a table may take. It calls these under its lock.
  class Room {
   public:
    /// If no other table had any RAM.
    [[nodiscard]] virtual std::uint64_t most_ram() const = 0;
    [[nodiscard]] virtual std::uint64_t most_disk() const = 0;
    /// Notes what it has, and returns whether it may have `more` RAM, which then counts as its own.
    virtual bool claim(std::uint64_t ram, std::uint64_t more, std::uint64_t disk) = 0;
    /// A table that is to cede RAM, so that this one can have `more`. Null if there is none.
    [[nodiscard]] virtual StoreTable* find_richer(std::uint64_t more) const = 0;
    /// `most_ram`, for messages.
    [[nodiscard]] virtual std::string describe_limit() const = 0;

   protected:
    ~Room() = default;
  };

  /// While one exists, the body's bytes stay where they are.
  struct EndUse {
    StoreTable* table;
    void operator()(Body* body) const;
  };
  using Use = std::unique_ptr<Body, EndUse>;

  /// What a get has found.
  struct Found {
    protocol::ValueFacts facts{};
    /// Of the part that was asked for. Empty if the entry has no such part.
    std::string sums{};
    /// Its bytes are in one of these two.
    std::string small{};
    Stretches stretches{};
    /// Null if the stretches are on the disk.
    std::shared_ptr<const RamShelves> shelves{};
    Use use{};
    /// It is wanted often enough to `bring_back`.
    bool is_missed_in_ram = false;

    [[nodiscard]] bool is_spilled() const { return use && !shelves; }
  };

  /// `root` and `headroom` are the shedder's.
  StoreTable(SlabTable& slabs, Room& room, std::string tenant, std::string root,
             std::uint64_t headroom);
  ~StoreTable();

  /// What the node has under that digest afterwards, which is nothing until all parts have come.
  /// Returns no facts at all if it would have had to wait.
  [[nodiscard]] std::optional<protocol::ValueFacts> put(const protocol::ValuePart& part, Wait wait);
  [[nodiscard]] Found get(const protocol::ValueRequest& request);
  /// Copies the bytes that were asked for, and waits for the disk if they are there.
  void copy(const Found& found, const protocol::ValueRequest& request, std::byte* out) const;
  void ask(std::span<const protocol::ValueRequest> requests, protocol::ValueFacts* answers);

  // In table_room.cpp.

  /// Evicts until it is within its room, and has `most_ram` at most. It may wait for the disk.
  void give_way(std::uint64_t most_ram);
  /// Likewise, to give the machine that much memory back. Returns what it has freed.
  std::uint64_t relieve(std::uint64_t bytes);
  /// Drops puts that have broken off, and frees the shelves that are no longer needed.
  void tidy();

  // In table_disk.cpp.

  /// Moves a spilled value to RAM, if it can. It waits for the disk.
  void bring_back(const protocol::ValueRequest& request);

  // In table_upkeep.cpp.

  [[nodiscard]] std::vector<std::uint64_t> store_ids() const;
  void drop_store(std::uint64_t id);
  /// The puts that would make up to `count` entries again elsewhere, the coldest first.
  [[nodiscard]] std::vector<protocol::ValueRequest> coldest(std::size_t count);
  [[nodiscard]] bool is_empty() const;
  void describe(protocol::NodeRecord& record) const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  /// The unit of time for pins.
  static constexpr Duration kTick = 100ms;

  struct Store {
    Store(std::uint64_t own_id, std::uint64_t shelf_bytes) : id(own_id), arena(shelf_bytes) {}

    const std::uint64_t id;
    Arena arena;
    /// Made for the first large value.
    std::shared_ptr<RamShelves> shelves;
    /// Its bodies, and the puts that are under way.
    std::size_t holds = 0;
    /// The free bytes that the calls of `make_room` want in its arena.
    std::uint64_t awaited_bytes = 0;
    bool is_dropped = false;
  };
  /// A large value of which some parts have come.
  struct Upload {
    Body* body = nullptr;
    std::vector<bool> has_chunk{};
    std::uint64_t bytes_missing = 0;
    Clock::time_point active_at{};
  };
  using UploadKey = std::pair<codec::KeyDigest, std::uint64_t>;  // With the stamp.
  using Uploads = std::map<UploadKey, Upload>;
  enum class Step { made, needs_disk, stuck };
  /// One who makes room must not free what is awaited: it would get that shelf again, without end.
  enum class Spare { any, beyond_awaited };

  // All of these need the lock. Those that are given it may let go of it for a while.

  // table.cpp
  [[nodiscard]] Entry* find(const protocol::ValueRequest& request) const;
  [[nodiscard]] std::uint32_t number_for(std::uint64_t store);
  [[nodiscard]] std::optional<protocol::ValueFacts> put(Lock& lock, std::uint32_t store,
                                                        const protocol::ValuePart& part, Wait wait);
  [[nodiscard]] protocol::ValueFacts put_part(Lock& lock, std::uint32_t store,
                                              const protocol::ValuePart& part);
  Entry& enter(std::uint32_t store, const protocol::ValueRequest& request, Body* body);
  [[nodiscard]] std::uint32_t tick(Duration from_now = {}) const;
  void pin(Entry& entry, const protocol::ValueRequest& request) const;
  void erase(Entry& entry);
  void abandon(Uploads::iterator upload);
  void end_use(Body& body);
  void settle(Body& body);

  // table_room.cpp
  [[nodiscard]] std::uint64_t ram_bytes() const;
  [[nodiscard]] bool fits(std::uint64_t bytes);
  /// Returns false if it would have had to wait.
  [[nodiscard]] bool make_room(Lock& lock, Store& store, const protocol::ValueRequest& put,
                               Wait wait);
  void add_shelf(Lock& lock, Store& store);
  [[nodiscard]] bool free_a_shelf(Lock& lock, Spare spare = Spare::any,
                                  const Store* only = nullptr);
  void clear_shelf(Store& store, std::size_t shelf, const std::set<Body*>& tenants);
  [[nodiscard]] Step evict(Lock& lock, Wait wait);
  [[nodiscard]] Entry* choose_victim();
  void end_pins();
  bool abandon_uploads(Duration idle);
  void trim_heap(Lock& lock);
  void admit(const protocol::ValueRequest& put);
  /// Gives up a shelf's worth for another table. It takes the lock.
  [[nodiscard]] Step cede(Wait wait);
  void note_holdings() { room_.claim(ram_bytes(), 0, filed_bytes_); }
  void shrink_to(Lock& lock, const std::function<std::uint64_t()>& limit);

  // table_disk.cpp
  [[nodiscard]] bool can_spill(Entry& entry) const;
  void spill(Lock& lock, Entry& entry);
  [[nodiscard]] bool make_disk_room(Lock& lock, std::uint64_t bytes);
  [[nodiscard]] bool free_a_file(Lock& lock, bool evicts);
  [[nodiscard]] Entry* entry_of(const Body& body) const;

  SlabTable& slabs_;
  Room& room_;
  const std::string tenant_;
  const Slab::Site site_;
  const std::string root_;
  /// What the machine is to have left.
  const std::uint64_t reserve_bytes_;
  const std::uint64_t shelf_bytes_;
  const Clock::time_point born_at_ = Clock::now();
  std::optional<DiskShelves> files_;

  mutable std::mutex mutex_;  // Guards the rest.
  /// A body has lost its last user, or a shelf has come or gone.
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Store>> stores_;  // By number; some are null.
  std::unordered_map<std::uint64_t, std::uint32_t> numbers_;
  EntryIndex index_;
  Uploads uploads_;
  /// When a part of a large value last came.
  Clock::time_point put_at_{};
  /// In shelves, in bodies' books, and in files.
  std::uint64_t shelved_bytes_ = 0, body_bytes_ = 0, filed_bytes_ = 0;
  /// Of the files that are being removed.
  std::uint64_t leaving_file_bytes_ = 0;
  /// Since the heap was last trimmed.
  std::uint64_t most_body_bytes_ = 0;
  /// Shelves that are being added or freed.
  unsigned shelves_in_flux_ = 0;
  std::optional<Arena> disk_arena_;
  /// The most RAM that the machine allowed when it was last asked.
  std::uint64_t ceiling_ = 0;
  Clock::time_point ask_machine_at_{};
  /// No pin in the pinned line needs looking at before this tick.
  std::uint32_t first_pin_end_ = UINT32_MAX;
};

}  // namespace farspan::node
