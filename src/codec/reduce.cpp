#include "codec/reduce.hpp"

#include "codec/reduce_kernel.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace farspan::codec {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kStandardMode = 0x1F80;
/// They only record what has happened.
constexpr std::uint64_t kFlagBits = 0x3F;
std::uint64_t arithmetic_mode() { return _mm_getcsr(); }
void set_arithmetic_mode(std::uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr std::uint64_t kStandardMode = 0;
constexpr std::uint64_t kFlagBits = 0;
std::uint64_t arithmetic_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_arithmetic_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kStandardMode = 0;
constexpr std::uint64_t kFlagBits = 0;
std::uint64_t arithmetic_mode() { return kStandardMode; }
void set_arithmetic_mode(std::uint64_t /*mode*/) {}
#endif

}  // namespace

Reducer reducer(Scalar type, Reduction reduction) {
#ifdef __x86_64__
  // Every processor with the one has F16C too.
  if (__builtin_cpu_supports("avx2")) return avx2_reducer(type, reduction);
#endif
  return own_reducer(type, reduction);
}

std::vector<Reducer> supported_reducers(Scalar type, Reduction reduction) {
  std::vector all{reducer(type, reduction)};
  if (const Reducer own = own_reducer(type, reduction); own.combine != all[0].combine)
    all.push_back(own);
  return all;
}

StandardArithmetic::StandardArithmetic() : before_(arithmetic_mode()) {
  if ((before_ & ~kFlagBits) != kStandardMode) set_arithmetic_mode(kStandardMode);
}

StandardArithmetic::~StandardArithmetic() {
  if ((before_ & ~kFlagBits) != kStandardMode) set_arithmetic_mode(before_);
}

}  // namespace farspan::codec
