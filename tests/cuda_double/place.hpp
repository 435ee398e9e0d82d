#pragma once

#include "cuda_double/kernels.hpp"

namespace farspan::cuda_double {

/// The kernel of src/device that puts packets in place.
void add_place_kernel(Registry& registry);

}  // namespace farspan::cuda_double
