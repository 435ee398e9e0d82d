#pragma once

// The file in which the NCCL profiler logs one rank's calls on one communicator: a header, then a
// ring of records. It is written through a mapping, so it may be read at any moment of a change.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace farspan::advice {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kCallMagic{
    "\x89"
    "FSCALL\0",
    8};
inline constexpr std::string_view kCallExtension = ".calls";
inline constexpr std::uint32_t kCallVersion = 1;
inline constexpr std::uint32_t kMaxCallCapacity = 1'000'000;
/// How often a living process advances the clock in its files.
inline constexpr std::int64_t kCallBeatMs = 100;

/// These two lists begin in the order of NCCL's own numbers.
enum class CallFunction : std::uint8_t {
  broadcast,
  reduce,
  all_gather,
  reduce_scatter,
  all_reduce,
  send_recv,
  send,
  recv,
  all_to_all,
  scatter,
  gather,
  other
};
inline constexpr auto kCallFunctions = std::to_array<std::string_view>(
    {"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "SendRecv", "Send", "Recv",
     "AlltoAll", "Scatter", "Gather", "another collective"});

struct CallType {
  std::string_view name;
  unsigned bytes;
};
inline constexpr auto kCallTypes = std::to_array<CallType>({
    {"ncclInt8", 1},
    {"ncclUint8", 1},
    {"ncclInt32", 4},
    {"ncclUint32", 4},
    {"ncclInt64", 8},
    {"ncclUint64", 8},
    {"ncclFloat16", 2},
    {"ncclFloat32", 4},
    {"ncclFloat64", 8},
    {"ncclBfloat16", 2},
    {"ncclFloat8e4m3", 1},
    {"ncclFloat8e5m2", 1},
    {"of another type", 1},
});

/// A graph's collectives are logged when it is captured, and again each time that it is replayed.
enum class CallOrigin : std::uint8_t { direct, captured, replayed };

struct CallRecord {
  /// Its place among all of the file's records, from 1.
  std::uint64_t serial = 0;
  /// From 1, among the collectives, the replayed ones, or the sends to or receives from one peer.
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  /// The root or the peer.
  std::uint32_t other = 0;
  CallFunction function = CallFunction::other;
  std::uint8_t type = 0;
  CallOrigin origin = CallOrigin::direct;
  std::uint8_t unused = 0;
  /// Of all before it.
  std::uint32_t check = 0;
  /// The channels on which its kernel has started and stopped. NCCL does not report every kernel.
  std::uint16_t started = 0;
  std::uint16_t stopped = 0;

  [[nodiscard]] bool is_to_peer() const {
    return function == CallFunction::send || function == CallFunction::recv;
  }
  [[nodiscard]] bool is_running() const { return started > stopped; }
  [[nodiscard]] bool has_finished() const { return started > 0 && !is_running(); }
};

struct CallHeader {
  std::array<char, 8> magic{};
  std::uint32_t version = kCallVersion;
  /// Of NCCL's profiler interface.
  std::uint32_t interface = 0;
  std::uint64_t communicator = 0;
  /// Random, since process ids repeat among containers.
  std::uint64_t process = 0;
  std::int64_t began_unix_ms = 0;
  /// How long a wait must last to count as a hang.
  std::int64_t patience_ms = 0;
  std::uint32_t rank = 0;
  /// 0 where NCCL does not tell.
  std::uint32_t ranks = 0;
  std::uint32_t pid = 0;
  std::array<char, 64> host{};
  std::array<char, 56> name{};
  /// Random. It tells a copy of this file from that of another communicator with the same id.
  std::uint32_t nonce = 0;
  std::uint32_t capacity = 0;
  /// Of all before it. What follows changes.
  std::uint32_t check = 0;

  /// How many there have been. A record is whole before it is counted.
  std::uint64_t records = 0;
  std::uint64_t collectives = 0;
  std::uint64_t replays = 0;
  /// Since it began: when the process was last alive, and when a call or kernel was last seen.
  std::int64_t clock_ms = 0;
  std::int64_t active_ms = 0;
  /// Called since the last launch. NCCL names their peers only once it has connected to them.
  std::uint32_t unlaunched_sends = 0;
  std::uint32_t unlaunched_receives = 0;
  /// 1 once the communicator is destroyed or aborted. The ring's unused end is then cut off.
  std::uint64_t is_closed = 0;
};

static_assert(sizeof(CallRecord) == 40 && sizeof(CallHeader) == 248);

/// FNV-1a of the bytes before `check`.
template <class Part>
std::uint32_t check_of(const Part& part) {
  const auto bytes = std::bit_cast<std::array<unsigned char, sizeof(Part)>>(part);
  std::uint32_t hash = 2166136261;
  for (std::size_t at = 0; at < offsetof(Part, check); ++at) hash = (hash ^ bytes[at]) * 16777619;
  return hash;
}

}  // namespace farspan::advice
