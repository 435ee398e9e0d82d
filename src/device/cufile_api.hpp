#pragma once

#include <sys/types.h>

#include <array>

#include "device/cuda_api.hpp"

/// The part of cuFile that Farspan uses, declared here so that it builds without the toolkit.
/// Where there is a cufile.h, tests/device/cufile_api_check.cpp compares this file with it.
namespace farspan::cufile {

enum class Code : int {
  success = 0,
  driver_not_initialized = 5001,
  platform_not_supported = 5007,
  io_not_supported = 5008,
  device_not_supported = 5009,
  memory_type_invalid = 5013,
  invalid_open_flag = 5019,
  invalid_value = 5022,
  driver_already_open = 5026,
  internal_error = 5030,
  io_disabled = 5034,
};

struct Status {
  Code code = Code::success;
  cuda::Result cuda_result = cuda::Result::success;
};

enum class Switch : int { allow_compat_mode = 1, force_compat_mode = 2 };

inline constexpr int kHandleTypeFd = 1;
/// In Properties::control_flags.
inline constexpr unsigned kAllowCompatModeBit = 1;

using Handle = void*;

struct Description {
  int type = kHandleTypeFd;
  alignas(void*) int fd = -1;  // In a union with a pointer.
  const void* operations = nullptr;
};

struct Properties {
  unsigned major_version = 0;
  unsigned minor_version = 0;
  std::size_t poll_threshold = 0;
  std::size_t max_direct_io_size = 0;
  unsigned status_flags = 0;
  unsigned control_flags = 0;
  /// The rest, with room for the fields that later versions may add.
  std::array<unsigned, 64> others{};
};

// clang-format off
/// X(our name, the library's symbol, result, parameters).
#define FARSPAN_CUFILE_FUNCTIONS(X)                                                         \
  X(driver_open, cuFileDriverOpen, Status, ())                                              \
  X(get_properties, cuFileDriverGetProperties, Status, (Properties*))                       \
  X(handle_register, cuFileHandleRegister, Status, (Handle*, Description*))                 \
  X(handle_deregister, cuFileHandleDeregister, void, (Handle))                              \
  X(read, cuFileRead, ssize_t, (Handle, void* base, std::size_t, off_t in_file, off_t in_buffer))

/// Likewise, those that older versions lack.
#define FARSPAN_CUFILE_OPTIONAL_FUNCTIONS(X)                                                \
  X(get_switch, cuFileGetParameterBool, Status, (Switch, bool*))                            \
  X(set_switch, cuFileSetParameterBool, Status, (Switch, bool))
// clang-format on

}  // namespace farspan::cufile
