// Compiles only if our declarations of cuFile agree with its header.

#include <cufile.h>

#include <cstddef>
#include <type_traits>

#include "device/cufile_api.hpp"

namespace farspan::cufile {
namespace {

/// The header's name for one of our types.
template <class Ours>
struct Theirs : std::type_identity<Ours> {};
template <class Ours>
using TheirType = typename Theirs<Ours>::type;

template <class T>
struct Theirs<T*> : std::type_identity<TheirType<T>*> {};
template <class Return, class... Parameters>
struct Theirs<Return(Parameters...)>
    : std::type_identity<TheirType<Return>(TheirType<Parameters>...)> {};
template <>
struct Theirs<Status> : std::type_identity<CUfileError_t> {};
template <>
struct Theirs<Description> : std::type_identity<CUfileDescr_t> {};
template <>
struct Theirs<Properties> : std::type_identity<CUfileDrvProps_t> {};

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses.
#define CUFILE_SAME_FUNCTION(name, symbol, result, parameters) \
  static_assert(std::is_same_v<TheirType<result parameters>, decltype(symbol)>);
#define CUFILE_SAME_PLACE(type, ours, real) \
  static_assert(offsetof(type, ours) == offsetof(TheirType<type>, real))
// NOLINTEND(bugprone-macro-parentheses)
#define CUFILE_SAME_VALUE(ours, real) \
  static_assert(static_cast<long>(ours) == static_cast<long>(real))

FARSPAN_CUFILE_FUNCTIONS(CUFILE_SAME_FUNCTION)

// The header has no version of its own.
#if CUDA_VERSION >= 13000
template <>
struct Theirs<Switch> : std::type_identity<CUFileBoolConfigParameter_t> {};
FARSPAN_CUFILE_OPTIONAL_FUNCTIONS(CUFILE_SAME_FUNCTION)
CUFILE_SAME_VALUE(Switch::allow_compat_mode, CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE);
CUFILE_SAME_VALUE(Switch::force_compat_mode, CUFILE_PARAM_FORCE_COMPAT_MODE);
#endif

static_assert(sizeof(Status) == sizeof(CUfileError_t));
static_assert(sizeof(Description) == sizeof(CUfileDescr_t));
static_assert(sizeof(Properties) >= sizeof(CUfileDrvProps_t));
CUFILE_SAME_PLACE(Status, code, err);
CUFILE_SAME_PLACE(Status, cuda_result, cu_err);
CUFILE_SAME_PLACE(Description, type, type);
CUFILE_SAME_PLACE(Description, fd, handle.fd);
CUFILE_SAME_PLACE(Description, operations, fs_ops);
CUFILE_SAME_PLACE(Properties, control_flags, nvfs.dcontrolflags);

CUFILE_SAME_VALUE(kHandleTypeFd, CU_FILE_HANDLE_TYPE_OPAQUE_FD);
CUFILE_SAME_VALUE(kAllowCompatModeBit, CU_FILE_ALLOW_COMPAT_MODE);
CUFILE_SAME_VALUE(Code::success, CU_FILE_SUCCESS);
CUFILE_SAME_VALUE(Code::driver_not_initialized, CU_FILE_DRIVER_NOT_INITIALIZED);
CUFILE_SAME_VALUE(Code::platform_not_supported, CU_FILE_PLATFORM_NOT_SUPPORTED);
CUFILE_SAME_VALUE(Code::io_not_supported, CU_FILE_IO_NOT_SUPPORTED);
CUFILE_SAME_VALUE(Code::device_not_supported, CU_FILE_DEVICE_NOT_SUPPORTED);
CUFILE_SAME_VALUE(Code::memory_type_invalid, CU_FILE_CUDA_MEMORY_TYPE_INVALID);
CUFILE_SAME_VALUE(Code::invalid_open_flag, CU_FILE_INVALID_FILE_OPEN_FLAG);
CUFILE_SAME_VALUE(Code::invalid_value, CU_FILE_INVALID_VALUE);
CUFILE_SAME_VALUE(Code::driver_already_open, CU_FILE_DRIVER_ALREADY_OPEN);
CUFILE_SAME_VALUE(Code::internal_error, CU_FILE_INTERNAL_ERROR);
CUFILE_SAME_VALUE(Code::io_disabled, CU_FILE_IO_DISABLED);

}  // namespace
}  // namespace farspan::cufile
