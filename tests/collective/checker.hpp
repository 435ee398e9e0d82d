#pragma once

#include <string>

#include "collective/schedule.hpp"

namespace farspan::test {

/// Ranks on hosts of `per_host`, in sockets of `per_socket`. With `is_dealt` they go to the hosts
/// in turn. Hosts have RDMA of this speed, or only TCP.
collective::Seating make_seating(unsigned size, unsigned per_host, unsigned per_socket,
                                 bool is_dealt = false, unsigned rdma_mbit_per_s = 0);

/// Runs all ranks' schedules on symbols, and returns what is wrong, or nothing. Each send must meet
/// its receive, each output must hold each contribution once and in one order on all ranks, and
/// every rank must have word of every other.
std::string check_schedules(const collective::Seating& seating, const collective::Shape& shape,
                            bool in_place, void (*tamper)(collective::Schedule&) = nullptr);

}  // namespace farspan::test
