#include "transport/dpdk/plugin/port.hpp"

#include <net/if.h>
#include <rte_flow.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "transport/dpdk/plugin/eal.hpp"
#include "transport/dpdk/plugin/gpu.hpp"
#include "transport/dpdk/plugin/pools.hpp"

namespace farspan::transport::dpdk::plugin {
namespace {

constexpr std::uint16_t kHostQueue = 0, kSplitQueue = 1;
constexpr std::size_t kBurst = 32;
constexpr std::uint64_t kSplitOffloads =
    RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;

std::uint16_t find_port(const std::string& name) {
  std::uint16_t port = 0;
  if (rte_eth_dev_get_port_by_name(name.c_str(), &port) == 0) return port;
  // Some drivers add to their device's name.
  if (rte_eth_dev_count_avail() == 1) return rte_eth_find_next(0);
  refuse("find the port", ENODEV);
}

/// That of the kernel's interface to the port, or 0 if there is none.
std::uint16_t kernel_mtu(const rte_eth_dev_info& info) {
  ifreq request{};
  if (if_indextoname(info.if_index, request.ifr_name) == nullptr) return 0;
  const int asker = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool has_answered = ioctl(asker, SIOCGIFMTU, &request) == 0;
  close(asker);
  return has_answered ? static_cast<std::uint16_t>(request.ifr_mtu) : 0;
}

class EthernetPort final : public Nic {
 public:
  explicit EthernetPort(const NicOptions& options)
      : port_(find_port(options.name)), buffers_(options.buffers) {
    check(rte_eth_dev_info_get(port_, &info_), "ask about the port");
    const std::string_view driver = info_.driver_name;
    if (driver == "net_memif") leash_ = &leash_interrupt_thread();
    // These admit to no large frames, yet carry what their arguments leave room for.
    if (driver != "net_memif" && driver != "net_af_packet") {
      // A ConnectX shares its MTU with the kernel, so lowering it would slow RoCE for everyone.
      mtu_ = std::max(options.mtu, kernel_mtu(info_));
    }
    buffer_bytes_ = buffer_bytes(std::max(options.mtu, mtu_));
    if (!options.gpu.empty()) list_ = gpu_.emplace(options.gpu).make_list(options.list_items);
    incoming_ = make_host_pool();
    outgoing_ = make_pool(port_, buffers_ / 4, buffer_bytes_);
    try {
      if (gpu_) start(true);
    } catch (const std::runtime_error& error) {
      why_unsplit_ = error.what();
      rte_eth_dev_stop(port_);
    }
    if (!is_split_) start(false);
  }

  [[nodiscard]] Mac mac() const override {
    rte_ether_addr address{};
    rte_eth_macaddr_get(port_, &address);
    return std::to_array(address.addr_bytes);
  }

  [[nodiscard]] bool is_up() const override {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  }

  std::size_t receive(std::span<Packet> room) override {
    const auto held = hold();
    const std::size_t count = receive_from(kHostQueue, room);
    return count + (is_split_ ? receive_from(kSplitQueue, room.subspan(count)) : 0);
  }

  void release(void* handle) override { rte_pktmbuf_free(static_cast<rte_mbuf*>(handle)); }

  Packet allocate() override {
    rte_mbuf* buffer = rte_pktmbuf_alloc(outgoing_.get());
    if (buffer == nullptr) return {};
    return {buffer, rte_pktmbuf_mtod(buffer, std::byte*), rte_pktmbuf_tailroom(buffer)};
  }

  std::size_t send(std::span<const Packet> packets) override {
    const auto held = hold();
    std::size_t sent = 0;
    while (sent < packets.size()) {
      std::array<rte_mbuf*, kBurst> burst;
      const std::size_t count = std::min(kBurst, packets.size() - sent);
      for (std::size_t i = 0; i < count; ++i) {
        burst[i] = static_cast<rte_mbuf*>(packets[sent + i].handle);
        burst[i]->pkt_len = burst[i]->data_len = packets[sent + i].size;
      }
      const std::size_t taken = rte_eth_tx_burst(port_, 0, burst.data(), count);
      sent += taken;
      if (taken < count) break;
    }
    return sent;
  }

  PacketList* list() override { return list_.get(); }
  [[nodiscard]] std::string why_unsplit() const override { return why_unsplit_; }

 private:
  [[nodiscard]] std::unique_lock<std::mutex> hold() const {
    return leash_ != nullptr ? std::unique_lock(*leash_) : std::unique_lock<std::mutex>();
  }

  [[nodiscard]] Pool make_host_pool() const {
    // Narrow IOMMUs and Azure's MANA reach only DPDK's own memory.
    if (!gpu_ && rte_eal_has_hugepages() != 0) return make_pool(port_, buffers_, buffer_bytes_);
    // With no IOMMU, the port reaches only memory whose physical addresses DPDK knows.
    if (rte_eal_iova_mode() != RTE_IOVA_VA) {
      if (gpu_)
        throw std::runtime_error(
            "dpdk-gpu takes virtual I/O addresses; add --iova-mode=va to dpdk-args");
      return make_pool(port_, buffers_, buffer_bytes_);
    }
    const std::size_t size = area_bytes(buffers_, buffer_bytes_);
    void* area = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED) refuse("allocate packets", errno);
    // After a fork, copy-on-write would take the pages away from under the NIC.
    madvise(area, size, MADV_DONTFORK);
    if (gpu_) gpu_->share(area, size);
    return make_external_pool(port_, area, buffers_, buffer_bytes_, sysconf(_SC_PAGESIZE));
  }

  void start(bool splits) {
    if (splits && (info_.rx_offload_capa & kSplitOffloads) != kSplitOffloads)
      throw std::runtime_error(std::string(info_.driver_name) + " cannot split frames");
    rte_eth_conf settings{};
    settings.rxmode.mtu = mtu_;
    check(rte_eth_dev_configure(port_, splits ? 2 : 1, 1, &settings),
          "set the port up for an MTU of " + std::to_string(mtu_));
    // ENA and older releases of mlx5 tell the device only now.
    if (mtu_ > std::max<std::uint16_t>(RTE_ETHER_MTU, kernel_mtu(info_))) {
      const int result = rte_eth_dev_set_mtu(port_, mtu_);
      if (result != -ENOTSUP) check(result, "give the port an MTU of " + std::to_string(mtu_));
    }
    auto incoming = static_cast<std::uint16_t>(buffers_ / 4);
    auto outgoing = static_cast<std::uint16_t>(buffers_ / 8);
    check(rte_eth_dev_adjust_nb_rx_tx_desc(port_, &incoming, &outgoing), "size the port's rings");
    const int socket = rte_eth_dev_socket_id(port_);
    check(rte_eth_rx_queue_setup(port_, kHostQueue, incoming, socket, nullptr, incoming_.get()),
          "set up the port's queue for receiving");
    if (splits) set_up_split_queue(incoming, socket);
    check(rte_eth_tx_queue_setup(port_, 0, outgoing, socket, nullptr),
          "set up the port's queue for sending");
    check(rte_eth_dev_start(port_), "start the port");
    if (splits) steer_cargo();
    is_split_ = splits;
  }

  void set_up_split_queue(std::uint16_t ring, int socket) {
    headers_ = make_pool(port_, buffers_, RTE_PKTMBUF_HEADROOM + 2 * RTE_CACHE_LINE_SIZE);
    payloads_ = make_external_pool(port_, gpu_->allocate(area_bytes(buffers_, buffer_bytes_)),
                                   buffers_, buffer_bytes_, kPinBytes);
    std::array<rte_eth_rxseg, 2> segments{};
    segments[0].split.mp = headers_.get();
    segments[0].split.length = kHeaderBytes;
    segments[1].split.mp = payloads_.get();
    rte_eth_rxconf settings = info_.default_rxconf;
    settings.offloads = kSplitOffloads;
    settings.rx_seg = segments.data();
    settings.rx_nseg = segments.size();
    check(rte_eth_rx_queue_setup(port_, kSplitQueue, ring, socket, &settings, nullptr),
          "set up a queue that splits frames");
  }

  void steer_cargo() const {
    rte_flow_attr attributes{};
    attributes.ingress = 1;
    rte_flow_item_udp wanted{};
    rte_flow_item_udp mask{};
    wanted.hdr.dst_port = rte_cpu_to_be_16(kCargoUdpPort);
    mask.hdr.dst_port = UINT16_MAX;
    const std::array<rte_flow_item, 4> pattern{
        {{RTE_FLOW_ITEM_TYPE_ETH, nullptr, nullptr, nullptr},
         {RTE_FLOW_ITEM_TYPE_IPV4, nullptr, nullptr, nullptr},
         {RTE_FLOW_ITEM_TYPE_UDP, &wanted, nullptr, &mask},
         {RTE_FLOW_ITEM_TYPE_END, nullptr, nullptr, nullptr}}};
    const rte_flow_action_queue queue{kSplitQueue};
    const std::array<rte_flow_action, 2> actions{
        {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {RTE_FLOW_ACTION_TYPE_END, nullptr}}};
    rte_flow_error error{};
    if (rte_flow_create(port_, &attributes, pattern.data(), actions.data(), &error) == nullptr)
      refuse("steer frames to the queue that splits them", rte_errno);
  }

  [[nodiscard]] std::size_t receive_from(std::uint16_t queue, std::span<Packet> room) const {
    std::array<rte_mbuf*, kBurst> burst;
    const std::size_t count =
        rte_eth_rx_burst(port_, queue, burst.data(), std::min(kBurst, room.size()));
    for (std::size_t i = 0; i < count; ++i) {
      rte_mbuf* first = burst[i];
      // Any other chain is too long a frame, and shows as one that is cut short.
      const bool is_split = queue == kSplitQueue && first->nb_segs == 2;
      room[i] = {first, rte_pktmbuf_mtod(first, std::byte*),
                 first->nb_segs == 1 || is_split ? first->data_len : 0U,
                 is_split ? first->next->data_len : 0U};
    }
    return count;
  }

  const std::uint16_t port_;
  const unsigned buffers_;
  std::uint16_t buffer_bytes_ = 0;
  std::uint16_t mtu_ = RTE_ETHER_MTU;
  rte_eth_dev_info info_{};
  std::mutex* leash_ = nullptr;
  Pool incoming_, outgoing_, headers_, payloads_;
  std::optional<Gpu> gpu_;
  std::unique_ptr<PacketList> list_;
  bool is_split_ = false;
  std::string why_unsplit_;
};

}  // namespace

std::unique_ptr<Nic> open_port(const NicOptions& options) {
  return std::make_unique<EthernetPort>(options);
}

}  // namespace farspan::transport::dpdk::plugin
