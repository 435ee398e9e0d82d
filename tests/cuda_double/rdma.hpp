#pragma once

#include "cuda_double/streams.hpp"

/// GPUDirect RDMA. Every function needs the lock.
namespace farspan::cuda_double {

/// For memory that is about to be freed or unmapped: aborts if a NIC still holds any of it.
void withdraw_from_nics(Span span);
/// Aborts if a NIC's write to any of `span` may not be visible yet.
void require_landed(Span span);

std::uint64_t total_registered();

}  // namespace farspan::cuda_double
