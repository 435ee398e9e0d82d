#include "node/store/hall.hpp"

#include "base/fail.hpp"

namespace farspan::node {
namespace {

constexpr std::uint64_t less(std::uint64_t bytes, std::uint64_t taken) {
  return bytes - std::min(bytes, taken);
}

}  // namespace

class StoreHall::Lodging final : public StoreTable::Room {
 public:
  Lodging(StoreHall& hall, const Tenant& own_tenant)
      : tenant(own_tenant),
        hall_(hall),
        table_(hall.slabs_, *this, tenant.name, hall.root_, hall.headroom_) {}

  [[nodiscard]] StoreTable& table() { return table_; }
  [[nodiscard]] double wealth(std::uint64_t more = 0) const {
    return static_cast<double>(ram + more) / tenant.weight;
  }

  [[nodiscard]] std::uint64_t most_ram() const override {
    return std::min(hall_.slabs_.free_ram(), less(tenant.store_allowance, disk));
  }

  /// The disk is divided in advance, since taking from another would mean waiting for it.
  [[nodiscard]] std::uint64_t most_disk() const override {
    const std::uint64_t free = hall_.slabs_.free_disk();
    const std::uint64_t free_ram = hall_.slabs_.free_ram();
    const std::lock_guard lock(hall_.mutex_);
    std::uint64_t weights = 0;
    for (const Lodging& each : hall_.lodgings_)
      weights += &each == this || each.ram != 0 ? each.tenant.weight.load() : 0;
    const auto share = [&](std::uint64_t bytes) {
      return std::min(bytes, bytes / weights * tenant.weight);
    };
    return std::min({share(free), less(free, hall_.disk_ - disk),
                     less(tenant.store_allowance, std::max(ram, share(free_ram)))});
  }

  bool claim(std::uint64_t ram_bytes, std::uint64_t more, std::uint64_t disk_bytes) override {
    const std::uint64_t free = hall_.slabs_.free_ram();
    const std::lock_guard lock(hall_.mutex_);
    hall_.disk_ += disk_bytes - disk.exchange(disk_bytes);
    hall_.ram_ -= ram;
    const bool fits = ram_bytes + more <=
                      std::min(less(free, hall_.ram_), less(tenant.store_allowance, disk_bytes));
    hall_.ram_ += ram = ram_bytes + (fits ? more : 0);
    return fits;
  }

  [[nodiscard]] StoreTable* find_richer(std::uint64_t more) const override {
    const std::uint64_t most = most_ram();
    const std::uint64_t free = hall_.slabs_.free_ram();
    const std::lock_guard lock(hall_.mutex_);
    // Otherwise it is not the others that are in its way.
    if (ram + more > most || hall_.ram_ + more <= free) return nullptr;
    Lodging* other = hall_.richest(wealth(more));
    return other != nullptr ? &other->table_ : nullptr;
  }

  [[nodiscard]] std::string describe_limit() const override {
    const SlabTable& slabs = hall_.slabs_;
    if (tenant.store_allowance < slabs.free_ram())
      return fmt::format("the tenant's quota leaves {} here", format_size(tenant.store_allowance));
    return fmt::format("regions leave {} of its {}", format_size(slabs.free_ram()),
                       format_size(slabs.memory()));
  }

  const Tenant& tenant;
  /// What it has last claimed. They change under the hall's lock.
  std::uint64_t ram = 0;
  std::atomic<std::uint64_t> disk{0};

 private:
  StoreHall& hall_;
  StoreTable table_;
};

StoreHall::StoreHall(SlabTable& slabs, std::string root, std::uint64_t headroom)
    : slabs_(slabs), root_(std::move(root)), headroom_(headroom) {
  slabs.set_lodger([this] { give_way(); });
}

StoreHall::~StoreHall() = default;

StoreTable& StoreHall::table(const Tenant& tenant) {
  const std::lock_guard lock(mutex_);
  for (Lodging& each : lodgings_) {
    if (&each.tenant == &tenant) return each.table();
  }
  return lodgings_.emplace_back(*this, tenant).table();
}

std::vector<std::pair<const Tenant*, StoreTable*>> StoreHall::tables() const {
  std::vector<std::pair<const Tenant*, StoreTable*>> all;
  const std::lock_guard lock(mutex_);
  for (Lodging& each : lodgings_) all.emplace_back(&each.tenant, &each.table());
  return all;
}

StoreHall::Lodging* StoreHall::richest(double least) const {
  Lodging* found = nullptr;
  for (Lodging& each : lodgings_) {
    if (each.wealth() > (found != nullptr ? found->wealth() : least)) found = &each;
  }
  return found;
}

void StoreHall::give_way() {
  while (true) {
    const std::uint64_t free = slabs_.free_ram();
    std::unique_lock lock(mutex_);
    Lodging* giver = lodgings_.size() > 1 && ram_ > free ? richest(0) : nullptr;
    if (giver == nullptr) break;
    const std::uint64_t before = giver->ram;
    // In steps, since after one another may be the richest.
    const std::uint64_t step = std::min(ram_ - free, before / 8 + 1);
    lock.unlock();
    giver->table().give_way(before - step);
    lock.lock();
    // It has nothing left but its books.
    if (giver->ram >= before) break;
  }
  for (const auto& [tenant, table] : tables()) table->give_way(UINT64_MAX);
}

std::uint64_t StoreHall::relieve(std::uint64_t bytes) {
  protocol::NodeRecord all;
  describe(all);
  std::uint64_t freed = 0;
  for (const auto& [tenant, table] : tables()) {
    protocol::NodeRecord own;
    table->describe(own);
    const double share = static_cast<double>(own.store_bytes + 1) /
                         static_cast<double>(std::max(own.store_bytes, all.store_bytes) + 1);
    freed += table->relieve(static_cast<std::uint64_t>(share * static_cast<double>(bytes)));
  }
  return freed;
}

bool StoreHall::is_empty() const {
  const auto all = tables();
  return std::all_of(all.begin(), all.end(), [](auto each) { return each.second->is_empty(); });
}

void StoreHall::describe(protocol::NodeRecord& record) const {
  record.store_keys = record.store_bytes = 0;
  for (const auto& [tenant, table] : tables()) {
    protocol::NodeRecord own;
    table->describe(own);
    record.store_keys += own.store_keys;
    record.store_bytes += own.store_bytes;
  }
}

}  // namespace farspan::node
