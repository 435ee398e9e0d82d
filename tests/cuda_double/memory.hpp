#pragma once

#include <optional>

#include "cuda_double/streams.hpp"

/// Device memory and pinned host memory. Every function needs the lock.
namespace farspan::cuda_double {

/// Where the bytes of `span` really are. Aborts unless `device` can use all of them.
std::byte* backing(Span span, int device = current_device());
bool is_device_address(Address address);

enum class Use { read, write };
/// Aborts unless `span` lies within one pinned range that allows this use.
void require_pinned(Span span, Use use);
/// The host's address for one from cuMemHostGetDevicePointer. Nothing for any other.
std::optional<Address> host_address(Address mapped);

struct Exposed {
  int device = 0;
  std::uint64_t buffer_id = 0;  ///< Of the first byte.
  std::byte* bytes = nullptr;
};

/// Nothing unless a NIC can reach all of `span`, which may run on to the end of its last page.
std::optional<Exposed> expose(Span span);
std::size_t page_size();

std::uint64_t total_pinned();
std::uint64_t total_reserved();

}  // namespace farspan::cuda_double
