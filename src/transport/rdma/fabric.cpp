#include "transport/rdma/fabric.hpp"

#include <ifaddrs.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "protocol/credentials.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::transport::rdma {
namespace {

constexpr std::size_t kMaxTasks = 1024;
/// Reading the tables of addresses takes milliseconds, and every rail asks.
constexpr Duration kDescriptionLifetime = 1s;
constexpr std::size_t kMaxAddresses = 8;
constexpr std::uint32_t kUsualPrefixBits = 64;

/// The usable entries of a port's table. A RoCE v1 address cannot be routed, and is left out.
/// Each entry costs a system call, so it stops at `last`.
std::vector<std::pair<std::uint8_t, Gid>> gids_of(const Nic& nic, const ibv_port_attr& state,
                                                  std::optional<Gid> last = {}) {
  const bool is_ethernet = state.link_layer == IBV_LINK_LAYER_ETHERNET;
  std::vector<std::pair<std::uint8_t, Gid>> gids;
  for (int index = 0; index < std::min(state.gid_tbl_len, is_ethernet ? 256 : 1); ++index) {
    ibv_gid_entry entry{};
    const int failure =
        verbs().query_gid(nic.adapter->context.get(), nic.port, index, &entry, 0, sizeof entry);
    if (failure != 0 || (is_ethernet && entry.gid_type != IBV_GID_TYPE_ROCE_V2)) continue;
    gids.emplace_back(index, std::bit_cast<Gid>(entry.gid));
    if (gids.back().second == last) break;
  }
  return gids;
}

/// An interface's address or mask, as a GID has it.
Gid as_gid(const sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return std::bit_cast<Gid>(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  Gid gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};
  std::memcpy(&gid[12], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, 4);
  return gid;
}

/// An address whose interface is in another network namespace has no known neighbours.
std::uint32_t prefix_bits_of(const Gid& gid) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return 128;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_netmask == nullptr) continue;
    const int family = each->ifa_addr->sa_family;
    if ((family != AF_INET && family != AF_INET6) || as_gid(*each->ifa_addr) != gid) continue;
    std::uint32_t bits = family == AF_INET ? 80 : 0;
    for (const std::uint8_t byte : as_gid(*each->ifa_netmask)) bits += std::popcount(byte);
    return bits;
  }
  return 128;
}

std::uint32_t mbit_per_s(const ibv_port_attr& state) {
  // Both are codes with one bit set.
  constexpr std::array<std::uint32_t, 5> kLanes{1, 4, 8, 12, 2};
  constexpr std::array<std::uint32_t, 8> kMbit{2500,  5000,  10000, 10000,
                                               14000, 25000, 50000, 100000};
  const auto pick = [](const auto& table, std::uint8_t code) {
    return table.at(std::min<std::size_t>(std::countr_zero(code), table.size() - 1));
  };
  return pick(kLanes, state.active_width) * pick(kMbit, state.active_speed);
}

/// Why a port cannot be used, with the fix. Empty if it can.
std::string obstacle_of(const Nic& nic, const ibv_port_attr& state) {
  if (state.state == IBV_PORT_INIT || state.state == IBV_PORT_ARMED) {
    return fmt::format("the port of {} is waiting for a subnet manager; start one, such as opensm",
                       nic.name);
  }
  if (state.state != IBV_PORT_ACTIVE) {
    return fmt::format("the port of {} is down; check its cable, and `rdma link` and `ip link`",
                       nic.name);
  }
  if (gids_of(nic, state).empty()) {
    return fmt::format("{} has no RoCE v2 address here; give its interface an IP address",
                       nic.name);
  }
  if (state.max_msg_sz < protocol::kGroupBlocks * codec::kBlockBytes) {
    return fmt::format("{} cannot move 1 MiB at once; leave it out of rdma-devices", nic.name);
  }
  return {};
}

std::optional<std::uint64_t> memlock_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

/// The capability counts only in the first user namespace, which maps every id.
bool may_lock_any_amount() {
  std::ifstream map("/proc/self/uid_map");
  std::uint64_t inside = 0;
  std::uint64_t outside = 0;
  std::uint64_t count = 0;
  if (map.is_open() && (!(map >> inside >> outside >> count) || count != UINT32_MAX)) return false;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

std::uint64_t pinned_bytes() {
  std::ifstream status("/proc/self/status");
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word && !(word == "VmPin:" && status >> kibibytes);) {
  }
  return kibibytes * 1_KiB;
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(text.empty() ? "" : separator).append(part);
  return text;
}

}  // namespace

ibv_port_attr Nic::state() const {
  // The library's own symbol fills in the older, shorter form.
  ibv_port_attr found{};
  auto* older = reinterpret_cast<_compat_ibv_port_attr*>(&found);
  if (verbs().query_port(adapter->context.get(), port, older) != 0) found.state = IBV_PORT_DOWN;
  return found;
}

protocol::RdmaNic Nic::describe() const {
  const ibv_port_attr now = state();
  const std::uint32_t rate =
      read_mbit_per_s(fmt::format("/sys/class/infiniband/{}/ports/{}/rate", adapter->name, port));
  protocol::RdmaNic nic{name, now.link_layer == IBV_LINK_LAYER_ETHERNET,
                        std::max(rate, mbit_per_s(now))};
  if (now.state != IBV_PORT_ACTIVE) return nic;
  for (const auto& [index, gid] : gids_of(*this, now)) {
    if (nic.addresses.size() == kMaxAddresses) break;
    nic.addresses.push_back(
        {format_gid(gid), nic.is_ethernet ? prefix_bits_of(gid) : kUsualPrefixBits});
  }
  return nic;
}

void Nic::check_usable() const {
  if (const std::string obstacle = obstacle_of(*this, state()); !obstacle.empty()) {
    fail(ErrorCode::unavailable, "{}", obstacle);
  }
}

std::uint8_t Nic::index_of(const std::string& gid) const {
  const ibv_port_attr now = state();
  const Gid wanted = parse_gid(gid);
  for (const auto& [index, other] : gids_of(*this, now, wanted)) {
    if (other == wanted && now.state == IBV_PORT_ACTIVE) return index;
  }
  check_usable();
  fail(ErrorCode::unavailable, "{} no longer has the address {}", name, plain_gid(gid));
}

Nic::Partition Nic::partition(std::optional<std::uint16_t> key) const {
  constexpr unsigned kFullMember = 0x8000;
  std::optional<Partition> limited;
  for (std::uint16_t index = 0, count = state().pkey_tbl_len; index < count; ++index) {
    __be16 entry = 0;
    if (verbs().query_pkey(adapter->context.get(), port, index, &entry) != 0) continue;
    const Partition own{index, static_cast<std::uint16_t>(ntohs(entry) & ~kFullMember)};
    if (own.key == 0 || own.key != key.value_or(own.key)) continue;
    if ((ntohs(entry) & kFullMember) != 0) return own;
    if (!limited) limited = own;
  }
  if (limited) return *limited;
  fail(ErrorCode::unavailable, "{} is not in {}; have the subnet manager put both ports in one",
       name, key ? fmt::format("the client's partition {:#06x}", *key) : "any partition");
}

Fabric::Fabric(const std::string& devices) {
  if (devices == "off") fail(ErrorCode::unsupported, "rdma-devices is off");
  const auto wanted = devices == "auto" ? std::vector<std::string>() : split_list(devices);
  int count = 0;
  const Owned<ibv_device*, &Verbs::free_device_list> list(verbs().get_device_list(&count));
  if (!list || count == 0) {
    fail(ErrorCode::unsupported, "there is no RDMA device in `ibv_devices`{}",
         kernel_has_devices() ? ", though the kernel has one; a container needs /dev/infiniband"
                              : "");
  }
  std::vector<ibv_device*> all(list.get(), list.get() + count);
  std::sort(all.begin(), all.end(),
            [](auto* a, auto* b) { return std::strcmp(a->name, b->name) < 0; });
  std::vector<std::string> names;
  std::vector<std::string> obstacles;
  for (ibv_device* device : all) {
    names.emplace_back(device->name);
    add(*device, wanted, obstacles);
  }
  for (const std::string& name : wanted) {
    const bool is_found = std::any_of(nics_.begin(), nics_.end(), [&](const Nic& nic) {
      return name == nic.adapter->name || name == fmt::format("{}:{}", nic.adapter->name, nic.port);
    });
    if (is_found) continue;
    if (!obstacles.empty()) fail(ErrorCode::unsupported, "{}", joined(obstacles, "; "));
    fail(ErrorCode::unsupported, "rdma-devices names {}, and the RDMA devices are {}", quote(name),
         joined(names, ", "));
  }
  if (nics_.empty()) fail(ErrorCode::unsupported, "{}", joined(obstacles, "; "));
  for (const std::string& obstacle : obstacles) log::info("left out of RDMA: {}", obstacle);
}

void Fabric::add(ibv_device& device, const std::vector<std::string>& wanted,
                 std::vector<std::string>& obstacles) {
  const std::string name = device.name;
  const auto is_named = [&](const std::string& text) {
    return wanted.empty() || std::count(wanted.begin(), wanted.end(), text) != 0;
  };
  const auto names_a_port = [&](const std::string& text) { return text.starts_with(name + ':'); };
  if (!is_named(name) && std::none_of(wanted.begin(), wanted.end(), names_a_port)) return;
  if (device.transport_type != IBV_TRANSPORT_IB) {
    return obstacles.push_back(
        name +
        " is neither InfiniBand nor RoCE (an Intel NIC changes to RoCE with devlink's "
        "enable_iwarp and enable_roce)");
  }
  Adapter& adapter = adapters_.emplace_back();
  adapter.name = name;
  adapter.index = adapters_.size() - 1;
  adapter.context.reset(verbs().open_device(&device));
  Owned<ibv_pd, &Verbs::dealloc_pd> domain;
  if (adapter.context && verbs().query_device(adapter.context.get(), &adapter.limits) == 0) {
    domain.reset(verbs().alloc_pd(adapter.context.get()));
  }
  if (!domain) {
    obstacles.push_back(fmt::format("{} cannot be opened: {}; this user needs /dev/infiniband/{}",
                                    name, errno_text(), device.dev_name));
    return adapters_.pop_back();
  }
  const std::size_t before = nics_.size();
  for (unsigned port = 1; port <= adapter.limits.phys_port_cnt; ++port) {
    const std::string full_name = fmt::format("{}:{}", name, port);
    if (!is_named(name) && !is_named(full_name)) continue;
    Nic nic{&adapter, static_cast<std::uint8_t>(port),
            adapter.limits.phys_port_cnt == 1 ? name : full_name};
    std::string obstacle = obstacle_of(nic, nic.state());
    if (nics_.size() == protocol::kMaxRdmaNics) obstacle = nic.name + " is one NIC too many";
    obstacle.empty() ? nics_.push_back(std::move(nic)) : obstacles.push_back(obstacle);
  }
  if (nics_.size() != before) return own_domain_.handles.push_back(std::move(domain));
  domain.reset();
  adapters_.pop_back();
}

const Domain& Fabric::domain(const std::string& tenant) const {
  if (tenant == protocol::kDefaultTenant) return own_domain_;
  const std::lock_guard lock(domains_mutex_);
  if (const auto known = domains_.find(tenant); known != domains_.end()) return known->second;
  Domain made{*this};
  for (const Adapter& adapter : adapters_) {
    if (!made.handles.emplace_back(verbs().alloc_pd(adapter.context.get())))
      fail_errno("make a protection domain on " + adapter.name);
  }
  return domains_.emplace(tenant, std::move(made)).first->second;
}

std::vector<protocol::RdmaNic> Fabric::describe() {
  const std::lock_guard lock(described_mutex_);
  if (described_.empty() || Clock::now() - described_at_ > kDescriptionLifetime) {
    described_.clear();
    for (const Nic& nic : nics_) described_.push_back(nic.describe());
    described_at_ = Clock::now();
  }
  return described_;
}

std::string Fabric::names(NicSet set) const {
  std::vector<std::string> chosen;
  for (std::size_t i = 0; i < nics_.size(); ++i) {
    if ((set >> i & 1U) != 0) chosen.push_back(nics_[i].name);
  }
  return joined(chosen, ", ");
}

void Fabric::check_limits(std::uint64_t total, std::uint64_t largest) const {
  // The kernel counts a page once for each registration.
  const std::uint64_t needed = total * adapters_.size();
  if (needed > memlock_limit().value_or(needed) && !may_lock_any_amount()) {
    fail(ErrorCode::unsupported, "RDMA through {} needs {} of locked memory, and {}", names(),
         format_size(needed), describe_memlock());
  }
  for (const Adapter& adapter : adapters_) {
    if (adapter.limits.max_mr_size >= largest) continue;
    fail(ErrorCode::unsupported,
         "{} registers at most {} at once, and {} is needed; leave it out of rdma-devices",
         adapter.name, format_size(adapter.limits.max_mr_size), format_size(largest));
  }
}

void Fabric::check_room(std::uint64_t bytes, std::uint64_t reserve) const {
  const auto limit = memlock_limit();
  if (!limit || may_lock_any_amount() ||
      pinned_bytes() + (bytes + reserve) * adapters_.size() <= *limit)
    return;
  fail(ErrorCode::no_space, "registering {} would leave too little locked memory for staging: {}",
       format_size(bytes), describe_memlock());
}

void Fabric::in_background(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.remove_if([](Task& each) {
    if (!each.is_over) return false;
    each.thread.join();
    return true;
  });
  if (tasks_.size() == kMaxTasks) fail(ErrorCode::busy, "too many RDMA connections are being made");
  std::list<Task> fresh(1);
  fresh.front().thread =
      start_thread("farspan-join", [&entry = fresh.front(), task = std::move(task)]() mutable {
        std::exchange(task, nullptr)();
        entry.is_over = true;
      });
  tasks_.splice(tasks_.end(), fresh);
}

void Fabric::await_background() {
  const std::lock_guard lock(mutex_);
  for (; !tasks_.empty(); tasks_.pop_front()) tasks_.front().thread.join();
}

bool kernel_has_devices() {
  std::error_code absent;
  return !std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent;
}

std::string describe_memlock() {
  const auto limit = memlock_limit();
  if (!limit) return {};
  return fmt::format(
      "`ulimit -l` allows {}; set memlock to unlimited in limits.conf, by LimitMEMLOCK=infinity "
      "for systemd, or by --ulimit memlock=-1 for Docker",
      format_size(*limit));
}

void fail_to_lock(std::string_view action) {
  const int number = errno;
  const std::string limit = number == ENOMEM ? describe_memlock() : "";
  if (limit.empty()) fail_errno(action, number);
  fail(ErrorCode::no_space, "cannot {}: {}", action, limit);
}

std::uint32_t read_mbit_per_s(const std::string& path) {
  double gbit_per_s = 0;
  std::ifstream(path) >> gbit_per_s;
  return static_cast<std::uint32_t>(gbit_per_s * 1000);
}

}  // namespace farspan::transport::rdma
