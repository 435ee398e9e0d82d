#pragma once

#include <cstdint>
#include <string>

#include "farspan/units.hpp"

namespace farspan {

/// The transfers or batches of one kind that have ended.
struct OperationStats {
  /// All of them, and those among them that failed or were cancelled. A batch has failed if any of
  /// its keys has.
  std::uint64_t count = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
  /// Of the transfers that succeeded, or the keys that were got or stored.
  std::uint64_t bytes = 0;
  /// From start to end, of those that succeeded. Percentiles are right to within 7%.
  Duration mean{};
  Duration p50{};
  Duration p90{};
  Duration p99{};
  Duration longest{};
};

/// The packets of a process's DPDK port, since it was opened.
struct PacketStats {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  /// Of those sent, the ones that stood in for lost ones.
  std::uint64_t resent = 0;
  /// Of those received, the ones that were dropped: cut short, of no connection here, seen before
  /// or out of date, and with a wrong checksum.
  std::uint64_t too_short = 0;
  std::uint64_t foreign = 0;
  std::uint64_t replayed = 0;
  std::uint64_t damaged = 0;
};

/// Totals since `connect`. Each figure is read on its own, so while transfers run they may be a
/// moment apart.
struct ClientStats {
  Duration elapsed{};
  /// Between this process and the nodes, with copies, parity and padding to whole blocks.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// Of regions, those of streams, caches and mappings included. A read of up to 256 KiB that the
  /// caller copies straight from shared memory is too quick to time, and is only in `bytes_read`.
  OperationStats reads{};
  OperationStats writes{};
  /// Batches of stores. Queries look for, pin or remove keys.
  OperationStats gets{};
  OperationStats puts{};
  OperationStats queries{};
  /// The keys that gets found, and did not find.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  /// How long callers waited for transfers, batches, chunks and pages, summed over threads.
  Duration waited{};
  /// Where this connection's trace goes, or empty, and the events that are missing from it.
  std::string trace_file{};
  std::uint64_t trace_events_dropped = 0;
  /// Zeros unless the transport is dpdk.
  PacketStats packets{};
};

}  // namespace farspan
