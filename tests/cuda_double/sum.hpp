#pragma once

#include "cuda_double/kernels.hpp"
#include "cuda_double/streams.hpp"

/// The checksum kernel of src/device, which needs no plug-in.
namespace farspan::cuda_double {

void add_sum_kernel(Registry& registry);

/// Checks the rules for a launch of it, and completes `work`. Needs the lock.
void admit_sum(const Block& shape, const Arguments& arguments, Work& work);

}  // namespace farspan::cuda_double
