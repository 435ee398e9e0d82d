#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transport/byte_queue.hpp"
#include "transport/dpdk/nic.hpp"

/// Frames as they are on the wire: Ethernet, IPv4, UDP, a FrameHeader, and its payload. Also ARP.
namespace farspan::transport::dpdk {

/// In the host's byte order.
using Ip = std::uint32_t;

[[nodiscard]] std::optional<Ip> parse_ip(std::string_view text);
[[nodiscard]] std::string format_ip(Ip address);

struct Party {
  Mac mac{};
  Ip ip = 0;
};

/// Little-endian, like the requests that it carries.
struct [[gnu::packed]] FrameHeader {
  static constexpr std::uint16_t kMagic = 0xFA76;
  enum Flags : std::uint32_t {
    kData = 1,       ///< The payload is part `number` of the stream. Else it is a map of `held`.
    kCargo = 2,      ///< Only a GPU is to read the payload, so `check` leaves it out.
    kAsks = 4,       ///< Acknowledge at once.
    kCongested = 8,  ///< A switch has marked a frame since the last acknowledgement.
  };

  std::uint16_t magic = kMagic;
  std::uint16_t size = 0;
  /// How many parts from `next` on may be sent.
  std::uint16_t window = 0;
  /// A random number that the receiver chose, and told only its peer.
  std::uint64_t pipe = 0;
  std::uint64_t number = 0;
  /// Counts all frames of one direction from 1, so that a part has a new one each time it is sent.
  std::uint64_t serial = 0;
  /// The first part that is missing.
  std::uint64_t next = 0;
  /// The highest serial that has come, or 0 if this frame does not tell of all parts that have.
  std::uint64_t echo = 0;
  std::uint32_t flags = 0;
  std::uint32_t check = 0;

  [[nodiscard]] bool has(Flags flag) const { return (flags & flag) != 0; }
};

/// What is left for a payload.
constexpr std::size_t payload_bytes_for(std::size_t mtu) {
  return mtu + kEthernetBytes - kHeaderBytes;
}

/// Fills in `size` and `check`, and returns the frame's length.
std::size_t write_frame(std::byte* frame, const Party& from, const Party& to, FrameHeader header,
                        Bytes payload);
/// A question if `to` has no MAC address, else an answer. Returns the frame's length.
std::size_t write_arp(std::byte* frame, const Party& from, const Party& to);

struct Parsed {
  enum class Kind { frame, arp_question, arp_answer, too_short, foreign, damaged };

  Kind kind = Kind::foreign;
  Party from{};
  FrameHeader header{};
  /// Null for cargo.
  const std::byte* payload = nullptr;
  bool is_marked = false;
};

/// Takes any bytes.
[[nodiscard]] Parsed parse(const Packet& packet, const Party& self);

}  // namespace farspan::transport::dpdk
