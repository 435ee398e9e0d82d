#pragma once

#include "cuda_double/memory.hpp"

/// Where the pages of managed memory are. Their bytes never really move. Every function needs the
/// lock, and ignores other memory.
namespace farspan::cuda_double {

void add_managed(Span allocation);
void remove_managed(Span allocation);
bool is_managed(Address address);
/// On the host for the device -1.
bool has_managed_copy(Address address, int device);
/// The current device uses `span` now, and faults on the pages that it lacks.
void touch_managed(Span span, Use use);

}  // namespace farspan::cuda_double
