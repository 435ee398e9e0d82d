#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "farspan/export.hpp"
#include "farspan/scalar.hpp"
#include "farspan/units.hpp"

namespace farspan {

namespace client {
class Lookup;
}

/// Rows of `width` numbers, one after another in a region.
struct Table {
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  std::uint32_t width = 0;
  /// float32, float16 or bfloat16.
  Scalar type = Scalar::float32;
};

/// Lists of rows, as PyTorch's EmbeddingBag takes them.
struct Bags {
  /// The rows of all bags in turn.
  std::span<const std::int64_t> indices{};
  /// Where each bag starts in `indices`: from 0, and never falling. The last ends with them.
  std::span<const std::int64_t> starts{};
  /// Unless it is empty, a factor for each index.
  std::span<const float> weights{};
};

/// A mean is the sum divided by the bag's count of rows. An empty bag gives zeros.
enum class Pooling { sum, mean };

struct LookupOptions {
  Pooling pooling = Pooling::sum;
  /// If not, the client gathers all rows.
  bool on_nodes = true;
  Deadline deadline{};
};

struct LookupReport {
  std::uint64_t rows_on_nodes = 0;
  std::uint64_t rows_on_client = 0;
  /// One cause of the latter, or empty if there are none.
  std::string reason{};
};

/// A lookup under way. The nodes work whether or not anyone waits. What they cannot do, and the
/// final sums, are done by the thread that waits. Destroying it cancels it. One thread at a time.
class FARSPAN_API Lookup {
 public:
  Lookup(Lookup&&) noexcept = default;
  Lookup& operator=(Lookup&&) noexcept = default;
  ~Lookup() = default;

  /// Blocks until the results are in place. Throws Error if it failed, on every call.
  LookupReport wait();
  /// Whether it finished within `limit`. If not, it goes on. `wait` gives the outcome.
  [[nodiscard]] bool wait_for(Duration limit);

 private:
  friend class Region;
  explicit Lookup(std::shared_ptr<client::Lookup> state);

  std::shared_ptr<client::Lookup> state_;
};

}  // namespace farspan
