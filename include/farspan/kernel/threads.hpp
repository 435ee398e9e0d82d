#pragma once

// What differs between a GPU's threads and the host's. Nothing in this folder is for users.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <thread>

#ifdef __CUDACC__
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "threads that wait for each other need compute capability 7.0; pass -arch=sm_70 or later"
#endif
#include <cuda/atomic>
#define FARSPAN_ANYWHERE __host__ __device__
#else
#define FARSPAN_ANYWHERE
#endif

namespace farspan::kernel {

using Word = std::uint64_t;

/// Changes whenever kernels and the library would no longer understand each other.
inline constexpr unsigned kProtocol = 1;

#ifdef __CUDA_ARCH__

template <::cuda::thread_scope kScope = ::cuda::thread_scope_device>
__device__ ::cuda::atomic_ref<Word, kScope> atomic(const Word& word) {
  return ::cuda::atomic_ref<Word, kScope>(const_cast<Word&>(word));
}
#define FARSPAN_ORDER(name) ::cuda::memory_order_##name
#define FARSPAN_SYSTEM ::cuda::thread_scope_system

#else

/// std::atomic_ref, for C++17.
struct HostAtomic {
  Word* word;

  [[nodiscard]] Word load(int order) const { return __atomic_load_n(word, order); }
  void store(Word value, int order) const { __atomic_store_n(word, value, order); }
  [[nodiscard]] Word fetch_add(Word value, int order) const {
    return __atomic_fetch_add(word, value, order);
  }
  [[nodiscard]] Word fetch_or(Word value, int order) const {
    return __atomic_fetch_or(word, value, order);
  }
  [[nodiscard]] Word fetch_and(Word value, int order) const {
    return __atomic_fetch_and(word, value, order);
  }
  bool compare_exchange_strong(Word& old, Word value, int order, int order_if_not) const {
    return __atomic_compare_exchange_n(word, &old, value, false, order, order_if_not);
  }
};

template <int kScope = 0>
HostAtomic atomic(const Word& word) {
  return {const_cast<Word*>(&word)};
}
inline constexpr int relaxed_order = __ATOMIC_RELAXED, acquire_order = __ATOMIC_ACQUIRE,
                     release_order = __ATOMIC_RELEASE, acq_rel_order = __ATOMIC_ACQ_REL;
#define FARSPAN_ORDER(name) name##_order
#define FARSPAN_SYSTEM 0

#endif

/// A word in device memory, which only kernels touch.
class NearWord {
 public:
  /// Orders nothing.
  [[nodiscard]] FARSPAN_ANYWHERE Word peek() const {
    return atomic(value_).load(FARSPAN_ORDER(relaxed));
  }
  [[nodiscard]] FARSPAN_ANYWHERE Word load() const {
    return atomic(value_).load(FARSPAN_ORDER(acquire));
  }
  FARSPAN_ANYWHERE void store(Word value) { atomic(value_).store(value, FARSPAN_ORDER(release)); }
  /// Returns what it was before.
  FARSPAN_ANYWHERE Word add(Word value) {
    return atomic(value_).fetch_add(value, FARSPAN_ORDER(acq_rel));
  }
  /// Like add(1), but publishes nothing.
  FARSPAN_ANYWHERE Word enter() { return atomic(value_).fetch_add(1, FARSPAN_ORDER(acquire)); }
  FARSPAN_ANYWHERE void leave() {
    static_cast<void>(atomic(value_).fetch_add(~Word{0}, FARSPAN_ORDER(release)));
  }
  FARSPAN_ANYWHERE void set(Word bits) {
    static_cast<void>(atomic(value_).fetch_or(bits, FARSPAN_ORDER(relaxed)));
  }
  FARSPAN_ANYWHERE void clear(Word bits) {
    static_cast<void>(atomic(value_).fetch_and(~bits, FARSPAN_ORDER(release)));
  }
  FARSPAN_ANYWHERE bool replace(Word old, Word value) {
    return atomic(value_).compare_exchange_strong(old, value, FARSPAN_ORDER(acq_rel),
                                                  FARSPAN_ORDER(relaxed));
  }

 private:
  Word value_;
};

/// A word in host memory that one side writes and the other reads. It can only be loaded and
/// stored, since nothing else is atomic across PCIe.
class SharedWord {
 public:
  [[nodiscard]] FARSPAN_ANYWHERE Word load() const {
    return atomic<FARSPAN_SYSTEM>(value_).load(FARSPAN_ORDER(acquire));
  }
  FARSPAN_ANYWHERE void store(Word value) {
    atomic<FARSPAN_SYSTEM>(value_).store(value, FARSPAN_ORDER(release));
  }

 private:
  Word value_;
};

#undef FARSPAN_ORDER
#undef FARSPAN_SYSTEM

/// Bounds a spin. Until the first pause it costs nothing.
class Patience {
 public:
  FARSPAN_ANYWHERE explicit Patience(Word nanoseconds) : limit_(nanoseconds) {}

  /// Pauses, the longer the more often it has. Returns false once the time is up.
  [[nodiscard]] FARSPAN_ANYWHERE bool pause() {
    const Word time = now();
    if (pauses_ == 0) since_ = time;
    if (pauses_ < kGrowingPauses) ++pauses_;
#ifdef __CUDA_ARCH__
    __nanosleep(32U << (pauses_ / 2));
#else
    pauses_ < kGrowingPauses ? std::this_thread::yield()
                             : std::this_thread::sleep_for(std::chrono::microseconds(20));
#endif
    // A GPU's clock can be set back.
    if (time < since_) since_ = time;
    return time - since_ < limit_;
  }

 private:
  static constexpr unsigned kGrowingPauses = 18;

  FARSPAN_ANYWHERE static Word now() {
#ifdef __CUDA_ARCH__
    Word time = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#else
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
  }

  Word limit_;
  Word since_ = 0;
  unsigned pauses_ = 0;
};

/// The lanes of a warp that have come here together with the same two keys. The first acts for all.
/// A thread of the host is a team by itself.
class Team {
 public:
#ifdef __CUDA_ARCH__
  __device__ Team(Word key, Word other_key) {
    const unsigned active = __activemask();
    lanes_ = __match_any_sync(active, static_cast<unsigned long long>(key)) &
             __match_any_sync(active, static_cast<unsigned long long>(other_key));
  }

  [[nodiscard]] __device__ unsigned size() const { return __popc(lanes_); }
  [[nodiscard]] __device__ unsigned rank() const {
    unsigned lower = 0;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
    return __popc(lanes_ & lower);
  }
  /// Waits for all, and orders their memory accesses.
  __device__ void meet() const { __syncwarp(lanes_); }
  /// Meets, and returns the first one's value.
  [[nodiscard]] __device__ Word share(Word value) const {
    meet();
    return __shfl_sync(lanes_, static_cast<unsigned long long>(value), __ffs(lanes_) - 1);
  }

 private:
  unsigned lanes_;
#else
  FARSPAN_ANYWHERE Team(Word /*key*/, Word /*other_key*/) {}

  [[nodiscard]] FARSPAN_ANYWHERE unsigned size() const { return 1; }
  [[nodiscard]] FARSPAN_ANYWHERE unsigned rank() const { return 0; }
  FARSPAN_ANYWHERE void meet() const {}
  [[nodiscard]] FARSPAN_ANYWHERE Word share(Word value) const { return value; }
#endif
};

/// What a thread moves at once: several loads, so that their trips across PCIe overlap.
inline constexpr std::size_t kMoveBytes = 128;

/// Copies the share of `rank` among `ranks`. Addresses and `size` are multiples of kMoveBytes.
FARSPAN_ANYWHERE inline void copy_share(std::byte* to, const std::byte* from, std::size_t size,
                                        unsigned rank, unsigned ranks) {
  for (std::size_t at = rank * kMoveBytes; at < size; at += ranks * kMoveBytes) {
#ifdef __CUDA_ARCH__
    constexpr unsigned kQuads = kMoveBytes / sizeof(uint4);
    uint4 quads[kQuads];
#pragma unroll
    for (unsigned i = 0; i < kQuads; ++i) quads[i] = reinterpret_cast<const uint4*>(from + at)[i];
#pragma unroll
    for (unsigned i = 0; i < kQuads; ++i) reinterpret_cast<uint4*>(to + at)[i] = quads[i];
#else
    std::memcpy(to + at, from + at, kMoveBytes);
#endif
  }
}

}  // namespace farspan::kernel
