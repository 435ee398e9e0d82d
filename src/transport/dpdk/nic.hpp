#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

/// What the plug-in makes of DPDK. Its data path is inline code, so it cannot be had by dlsym as
/// the other libraries are. Calls throw std::runtime_error, with DPDK's own words where it has any.
namespace farspan::transport::dpdk {

using Mac = std::array<std::uint8_t, 6>;

/// Ethernet, IP, UDP and our own header. A NIC that splits frames does so here.
inline constexpr std::size_t kHeaderBytes = 96;
inline constexpr std::size_t kEthernetBytes = 14;
inline constexpr std::uint16_t kUdpPort = 7411;
/// For cargo: payloads that are meant for a GPU.
inline constexpr std::uint16_t kCargoUdpPort = 7412;

/// The drivers want multiples of 2 KiB, with room for Ethernet's and af_packet's headers.
constexpr unsigned frame_room(unsigned mtu) { return (mtu + 96 + 2047) / 2048 * 2048; }

/// One of the port's buffers.
struct Packet {
  void* handle = nullptr;
  std::byte* data = nullptr;
  std::uint32_t size = 0;
  /// What follows those bytes, and lies in a GPU's memory.
  std::uint32_t split_bytes = 0;
};

/// gpudev's communication list. One thread at a time.
class PacketList {
 public:
  /// Where a kernel finds the parts of one item.
  struct Item {
    std::uint32_t* status = nullptr;
    const std::uint32_t* count = nullptr;
    /// An address and a size for each payload.
    const std::uint64_t* payloads = nullptr;
  };
  static constexpr std::uint32_t kReady = 1, kDone = 2;

  virtual ~PacketList() = default;
  [[nodiscard]] virtual Item item(std::size_t index) const = 0;
  /// Takes over packets, and makes a free item ready with their payloads.
  virtual void populate(std::size_t index, std::span<void* const> handles) = 0;
  [[nodiscard]] virtual bool is_done(std::size_t index) const = 0;
  /// Frees the item and its packets. No kernel may be at it.
  virtual void clean_up(std::size_t index) = 0;
};

/// A port that runs. One thread at a time.
class Nic {
 public:
  virtual ~Nic() = default;
  [[nodiscard]] virtual Mac mac() const = 0;
  [[nodiscard]] virtual bool is_up() const = 0;
  /// Returns how many have come. Each is to be released.
  virtual std::size_t receive(std::span<Packet> room) = 0;
  virtual void release(void* handle) = 0;
  /// A buffer for one frame to send. Its handle is null if there is none.
  [[nodiscard]] virtual Packet allocate() = 0;
  /// Takes over as many of the first ones as it returns.
  virtual std::size_t send(std::span<const Packet> packets) = 0;

  /// Null unless it was opened with a GPU.
  [[nodiscard]] virtual PacketList* list() { return nullptr; }
  /// Empty if cargo lands in the GPU's memory. Otherwise the GPU reads it from the host's.
  [[nodiscard]] virtual std::string why_unsplit() const { return {}; }
};

struct NicOptions {
  /// As DPDK knows it, without arguments.
  std::string name;
  std::uint16_t mtu = 1500;
  /// For frames that come in. A quarter of them wait in the NIC's ring.
  unsigned buffers = 8192;
  /// A GPU's bus id, or empty, and how many items its list has.
  std::string gpu{};
  unsigned list_items = 0;
};

class Library {
 public:
  /// Starts DPDK with these arguments. Once in a process.
  virtual void start(const std::vector<std::string>& arguments) = 0;
  /// The port is kept for as long as the process lives.
  [[nodiscard]] virtual Nic& open(const NicOptions& options) = 0;

 protected:
  ~Library() = default;
};

/// The plug-in's one symbol, a `Library* ()`. Its number changes with this file.
inline constexpr const char* kEntryName = "farspan_dpdk_1";

}  // namespace farspan::transport::dpdk
