#pragma once

// What kernels include. nvcc compiles it as C++17 or later, for compute capability 7.0 or later.
// Any other compiler gives the same for threads on the host.

#include <type_traits>

#include "farspan/kernel/belt.hpp"
#include "farspan/kernel/lines.hpp"

namespace farspan {

/// A region as an array of T, or of const T. Get it from DeviceArray::view, and pass it to kernels
/// by value. Elements that several threads change need the same care as in plain memory.
///
/// An access that fails reads T{} and writes nothing. From then on, until DeviceArray::wait has
/// thrown the cause, every write to this array and every miss fails too. Other arrays go on, so
/// store in those only what `load` has vouched for.
template <class T>
class ArrayView {
  static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");
  static_assert(sizeof(T) <= 256 && (sizeof(T) & (sizeof(T) - 1)) == 0,
                "an element must lie in one line, so its size is a power of two up to 256 bytes; "
                "pad it, or index its fields");

 public:
  using Value = std::remove_const_t<T>;
  static constexpr unsigned kProtocol = kernel::kProtocol;

  /// What `array[i]` gives where it can be assigned to.
  class Element {
   public:
    FARSPAN_ANYWHERE Element(const ArrayView& array, std::uint64_t index)
        : array_(array), index_(index) {}
    Element(const Element&) = default;

    FARSPAN_ANYWHERE operator Value() const { return array_.get(index_); }
    FARSPAN_ANYWHERE Element& operator=(const Value& value) {
      array_.store(index_, value);
      return *this;
    }
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it copies the value.
    FARSPAN_ANYWHERE Element& operator=(const Element& other) {
      *this = static_cast<Value>(other);
      return *this;
    }

   private:
    const ArrayView& array_;
    std::uint64_t index_;
  };

  ArrayView() = default;
  FARSPAN_ANYWHERE explicit ArrayView(const kernel::Lines& lines) : lines_(lines) {}

  /// The whole elements in the region.
  [[nodiscard]] FARSPAN_ANYWHERE std::uint64_t size() const { return lines_.size / sizeof(T); }

  [[nodiscard]] FARSPAN_ANYWHERE std::conditional_t<std::is_const_v<T>, Value, Element> operator[](
      std::uint64_t index) const {
    return Element(*this, index);
  }

  /// These return whether they succeeded.
  FARSPAN_ANYWHERE bool load(std::uint64_t index, Value& value) const {
    if (visit(index, false, [&](const Value& element) { value = element; })) return true;
    value = Value{};
    return false;
  }
  FARSPAN_ANYWHERE bool store(std::uint64_t index, const Value& value) const {
    return update(index, [&](Value& element) { element = value; });
  }
  /// Calls `change` with the element where it lies, as atomicAdd or atomicCAS need it. `change`
  /// must not keep the reference, use an array, or wait for another thread.
  template <class Change>
  FARSPAN_ANYWHERE bool update(std::uint64_t index, Change&& change) const {
    static_assert(!std::is_const_v<T>, "this view is for reading");
    return visit(index, true, change);
  }

  /// Whether an access by any thread has failed.
  [[nodiscard]] FARSPAN_ANYWHERE bool failed() const { return lines_.fault->peek() != 0; }

 private:
  [[nodiscard]] FARSPAN_ANYWHERE Value get(std::uint64_t index) const {
    Value value{};
    load(index, value);
    return value;
  }

  template <class Use>
  FARSPAN_ANYWHERE bool visit(std::uint64_t index, bool writes, Use&& use) const {
    if (index >= size()) {
      lines_.fault->replace(0, kernel::range_fault(index, sizeof(T)));
      return false;
    }
    return kernel::visit(lines_, index * sizeof(T), writes,
                         [&](std::byte* bytes) { use(*reinterpret_cast<Value*>(bytes)); });
  }

  kernel::Lines lines_{};
};

/// One range of a feed, in a frame on its device. It is valid until the call that got it returns.
struct FedChunk {
  std::byte* data;  ///< Aligned to 256 bytes.
  std::uint64_t size;
  std::uint64_t offset;  ///< In the region.
  std::uint64_t index;   ///< In the feed's order.
};

/// The kernel's end of a Feed. Pass it by value.
class FeedView {
 public:
  static constexpr unsigned kProtocol = kernel::kProtocol;

  FeedView() = default;
  FARSPAN_ANYWHERE explicit FeedView(const kernel::Belt& belt) : belt_(belt) {}

  /// Calls `use(const FedChunk&)` for each chunk that falls to this thread block, in all of its
  /// threads, which must all call this. On the host each thread counts as a block. Blocks take the
  /// chunks in order as they become free. Returns false if the feed has failed or been closed.
  template <class Use>
  FARSPAN_ANYWHERE bool for_each(Use&& use) const {
#ifdef __CUDA_ARCH__
    __shared__ FedChunk chunk;
    __shared__ kernel::Belt::Outcome outcome;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0;
    const auto meet = [] { __syncthreads(); };
#else
    FedChunk chunk{};
    kernel::Belt::Outcome outcome{};
    const bool leads = true;
    const auto meet = [] {};
#endif
    while (true) {
      if (leads) outcome = take(chunk);
      meet();
      const kernel::Belt::Outcome taken = outcome;
      if (taken == kernel::Belt::Outcome::chunk) use(static_cast<const FedChunk&>(chunk));
      meet();
      if (taken != kernel::Belt::Outcome::chunk) return taken == kernel::Belt::Outcome::end;
      if (leads) belt_.finish(chunk.index);
    }
  }

 private:
  FARSPAN_ANYWHERE kernel::Belt::Outcome take(FedChunk& chunk) const {
    const kernel::Belt::Outcome outcome = belt_.take(chunk.index);
    if (outcome == kernel::Belt::Outcome::chunk) {
      const kernel::Belt::Offer& offer = belt_.board->offers[chunk.index % kernel::Belt::kSlots];
      chunk = {offer.data, offer.size, offer.offset, chunk.index};
    }
    return outcome;
  }

  kernel::Belt belt_{};
};

}  // namespace farspan
