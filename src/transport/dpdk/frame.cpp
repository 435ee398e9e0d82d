#include "transport/dpdk/frame.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <bit>

#include "codec/crc.hpp"

namespace farspan::transport::dpdk {
namespace {

constexpr std::uint16_t kIpType = 0x0800, kArpType = 0x0806;
constexpr std::uint8_t kIpVersionAndLength = 0x45, kUdpProtocol = 17;
constexpr std::uint8_t kTakesMarks = 2, kMarked = 3;  // ECN.
constexpr std::uint16_t kDoNotFragment = 0x4000;
constexpr std::uint16_t kArpQuestion = 1, kArpAnswer = 2;
constexpr std::size_t kLeastFrameBytes = 60;
constexpr Mac kEveryone{0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF};

/// A number in the network's byte order.
template <class Number>
class BigEndian {
 public:
  BigEndian(Number value = 0) {
    for (std::size_t i = sizeof value; i-- > 0; value >>= 8U) bytes_[i] = value & 0xFFU;
  }
  operator Number() const {
    Number value = 0;
    for (const std::uint8_t byte : bytes_) value = value << 8U | byte;
    return value;
  }

 private:
  std::array<std::uint8_t, sizeof(Number)> bytes_{};
};
using Short = BigEndian<std::uint16_t>;

struct Ethernet {
  Mac to{}, from{};
  Short type;
};

struct Ipv4 {
  std::uint8_t version_and_length = kIpVersionAndLength;
  std::uint8_t traffic_class = kTakesMarks;
  Short size, identifier, fragment = kDoNotFragment;
  std::uint8_t hops = 64;
  std::uint8_t protocol = kUdpProtocol;
  Short checksum;
  BigEndian<Ip> from, to;
};

/// It has no checksum, since FrameHeader has a better one.
struct Udp {
  Short from = kUdpPort, to, size, checksum;
};

struct Headers {
  Ethernet ethernet;
  Ipv4 ip;
  Udp udp;
  FrameHeader own;
};
static_assert(sizeof(Headers) == kHeaderBytes && sizeof(Ethernet) == kEthernetBytes);

struct Arp {
  Ethernet ethernet;
  Short hardware = 1, protocol = kIpType;
  std::uint8_t mac_bytes = sizeof(Mac), ip_bytes = sizeof(Ip);
  Short operation;
  Mac from_mac{};
  BigEndian<Ip> from_ip;
  Mac to_mac{};
  BigEndian<Ip> to_ip;
};

std::uint16_t checksum_of(const Ipv4& header) {
  std::uint32_t sum = 0;
  for (const Short word : std::bit_cast<std::array<Short, sizeof header / 2>>(header)) sum += word;
  sum = (sum & 0xFFFFU) + (sum >> 16U);
  return ~(sum + (sum >> 16U));
}

std::uint32_t check_of(const FrameHeader& header, const std::byte* payload) {
  const std::uint32_t state = codec::crc32c(~0U, &header, offsetof(FrameHeader, check));
  return header.has(FrameHeader::kCargo) ? state : codec::crc32c(state, payload, header.size);
}

template <class Layout>
Layout read_as(const Packet& packet) {
  Layout layout;
  std::memcpy(static_cast<void*>(&layout), packet.data, sizeof layout);
  return layout;
}

Parsed parse_arp(const Packet& packet, const Party& self) {
  using Kind = Parsed::Kind;
  if (packet.size < sizeof(Arp)) return {Kind::too_short};
  const auto arp = read_as<Arp>(packet);
  const bool is_known = arp.operation == kArpQuestion || arp.operation == kArpAnswer;
  if (!is_known || arp.hardware != 1 || arp.protocol != kIpType || arp.to_ip != self.ip ||
      arp.from_mac == Mac{})
    return {Kind::foreign};
  return {arp.operation == kArpQuestion ? Kind::arp_question : Kind::arp_answer,
          {arp.from_mac, arp.from_ip}};
}

}  // namespace

std::optional<Ip> parse_ip(std::string_view text) {
  in_addr address{};
  if (inet_pton(AF_INET, std::string(text).c_str(), &address) != 1) return std::nullopt;
  return ntohl(address.s_addr);
}

std::string format_ip(Ip address) {
  return fmt::format("{}.{}.{}.{}", address >> 24U, address >> 16U & 0xFFU, address >> 8U & 0xFFU,
                     address & 0xFFU);
}

std::size_t write_frame(std::byte* frame, const Party& from, const Party& to, FrameHeader header,
                        Bytes payload) {
  const std::size_t size = kHeaderBytes + payload.size();
  header.size = payload.size();
  header.check = check_of(header, payload.data());
  Headers all;
  all.ethernet = {to.mac, from.mac, kIpType};
  all.ip.size = size - sizeof(Ethernet);
  all.ip.from = from.ip;
  all.ip.to = to.ip;
  all.ip.checksum = checksum_of(all.ip);
  all.udp.to = header.has(FrameHeader::kCargo) ? kCargoUdpPort : kUdpPort;
  all.udp.size = size - sizeof(Ethernet) - sizeof(Ipv4);
  all.own = header;
  std::memcpy(frame, &all, sizeof all);
  std::copy(payload.begin(), payload.end(), frame + kHeaderBytes);
  return size;
}

std::size_t write_arp(std::byte* frame, const Party& from, const Party& to) {
  const bool asks = to.mac == Mac{};
  Arp arp;
  arp.ethernet = {asks ? kEveryone : to.mac, from.mac, kArpType};
  arp.operation = asks ? kArpQuestion : kArpAnswer;
  arp.from_mac = from.mac;
  arp.from_ip = from.ip;
  arp.to_mac = to.mac;
  arp.to_ip = to.ip;
  std::memset(frame, 0, kLeastFrameBytes);
  std::memcpy(frame, &arp, sizeof arp);
  return kLeastFrameBytes;
}

Parsed parse(const Packet& packet, const Party& self) {
  using Kind = Parsed::Kind;
  if (packet.size < sizeof(Ethernet) + sizeof(Ipv4) + sizeof(Udp)) return {Kind::too_short};
  Headers all;
  std::memcpy(static_cast<void*>(&all), packet.data,
              std::min<std::size_t>(packet.size, sizeof all));
  if (all.ethernet.type == kArpType) return parse_arp(packet, self);
  if (all.ethernet.type != kIpType || all.ethernet.to != self.mac ||
      all.ip.version_and_length != kIpVersionAndLength || all.ip.protocol != kUdpProtocol ||
      all.ip.to != self.ip || (all.ip.fragment & ~kDoNotFragment) != 0 ||
      (all.udp.to != kUdpPort && all.udp.to != kCargoUdpPort))
    return {Kind::foreign};
  if (packet.size < kHeaderBytes) return {Kind::too_short};
  const FrameHeader& header = all.own;
  if (header.magic != FrameHeader::kMagic) return {Kind::foreign};
  const std::size_t size = packet.size + packet.split_bytes - kHeaderBytes;
  if (size < header.size) return {Kind::too_short};
  const bool is_cargo = header.has(FrameHeader::kCargo);
  const bool is_readable = packet.split_bytes == 0 || (is_cargo && packet.size == kHeaderBytes);
  const std::byte* payload = is_cargo ? nullptr : packet.data + kHeaderBytes;
  if (size != header.size || !is_readable || header.check != check_of(header, payload))
    return {Kind::damaged};
  return {Kind::frame,
          {all.ethernet.from, all.ip.from},
          header,
          payload,
          (all.ip.traffic_class & kMarked) == kMarked};
}

}  // namespace farspan::transport::dpdk
