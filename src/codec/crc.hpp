#pragma once

#include <vector>

#include "codec/crc_kernel.hpp"
#include "farspan/buffer.hpp"

namespace farspan::codec {

/// The kernels that this processor can run, fastest first. The last is ISA-L's, which runs
/// anywhere.
std::vector<const CrcKernel*> supported_crc_kernels();

/// The fastest of them.
const CrcKernel& crc_kernel();

/// Goes on from `state`, which is neither inverted before nor after.
std::uint32_t crc32c(std::uint32_t state, const void* data, std::size_t size);

/// Tells whether bytes have changed. It is a 64-bit CRC that no format in use shares, since data
/// that carries its own CRC always has the same one.
std::uint64_t digest(ConstBuffer bytes);

}  // namespace farspan::codec
