// Compiling this compares device/nccl.hpp with NCCL's own header.

#include <nccl.h>

#include <cstddef>

#include "device/nccl.hpp"

namespace farspan::nccl {
namespace {

/// Ours, as NCCL spells it.
template <class T>
constexpr std::type_identity<T> kAsNccl{};
template <>
constexpr std::type_identity<ncclResult_t> kAsNccl<Result>{};
template <>
constexpr std::type_identity<ncclResult_t*> kAsNccl<Result*>{};
template <>
constexpr std::type_identity<ncclComm_t> kAsNccl<Communicator>{};
template <>
constexpr std::type_identity<ncclComm_t*> kAsNccl<Communicator*>{};
template <>
constexpr std::type_identity<ncclUniqueId> kAsNccl<UniqueId>{};
template <>
constexpr std::type_identity<ncclUniqueId*> kAsNccl<UniqueId*>{};
template <>
constexpr std::type_identity<ncclConfig_t*> kAsNccl<Config*>{};
template <>
constexpr std::type_identity<ncclDataType_t> kAsNccl<Type>{};
template <>
constexpr std::type_identity<ncclRedOp_t> kAsNccl<Operator>{};
template <>
constexpr std::type_identity<cudaStream_t> kAsNccl<cuda::Stream>{};

template <class... Parameters>
auto as_nccl(Result (*)(Parameters...))
    -> ncclResult_t (*)(typename decltype(kAsNccl<Parameters>)::type...);

#define FARSPAN_NCCL_CHECK(name, symbol, parameters) \
  static_assert(std::is_same_v<decltype(as_nccl(Library::name)), decltype(&(symbol))>);
FARSPAN_NCCL_FUNCTIONS(FARSPAN_NCCL_CHECK)

constexpr bool is_same_number(auto ours, auto theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs) && sizeof ours == sizeof theirs;
}

static_assert(is_same_number(Result::success, ncclSuccess) &&
              is_same_number(Result::in_progress, ncclInProgress));
static_assert(is_same_number(Operator::sum, ncclSum) &&
              is_same_number(Operator::product, ncclProd) &&
              is_same_number(Operator::max, ncclMax) && is_same_number(Operator::min, ncclMin) &&
              is_same_number(Operator::average, ncclAvg));
static_assert(is_same_number(Type::int8, ncclInt8) && is_same_number(Type::uint8, ncclUint8) &&
              is_same_number(Type::int32, ncclInt32) && is_same_number(Type::uint32, ncclUint32) &&
              is_same_number(Type::int64, ncclInt64) && is_same_number(Type::uint64, ncclUint64) &&
              is_same_number(Type::float16, ncclFloat16) &&
              is_same_number(Type::float32, ncclFloat32) &&
              is_same_number(Type::float64, ncclFloat64) &&
              is_same_number(Type::bfloat16, ncclBfloat16));
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId) && kOldestVersion == NCCL_VERSION(2, 14, 0));

constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;
static_assert(Config().magic == kDefaults.magic && Config().next == NCCL_CONFIG_UNDEF_INT);
static_assert(offsetof(Config, version) == offsetof(ncclConfig_t, version) &&
              offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking));

}  // namespace
}  // namespace farspan::nccl
