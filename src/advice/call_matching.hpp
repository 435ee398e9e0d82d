#pragma once

// Compares the ranks of one communicator, call by call. It knows nothing of time.

#include "advice/call_runs.hpp"
#include "farspan/doctor.hpp"

namespace farspan::advice {

/// Something that is wrong, or will be if it lasts.
struct Discord {
  enum class Weight {
    /// No later call can put it right.
    certain,
    /// A hang if it lasts.
    waiting,
    /// Nothing is known to wait for it.
    harmless
  };

  Finding finding{};
  Weight weight = Weight::waiting;
  CallLogs waiters{};
  /// Those that differ or are waited for. Empty if that is not known.
  CallLogs suspects{};
};

std::vector<Discord> match_calls(const Communicator& communicator);

/// "rank 2", "ranks 0-1,3".
std::string name_ranks(const std::vector<unsigned>& ranks);
/// "collective 7, AllReduce of 1024 ncclFloat32", "Send 3 to rank 1, of 8 ncclInt8".
std::string describe_call(const CallRecord& call);

}  // namespace farspan::advice
