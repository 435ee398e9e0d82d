#pragma once

#include <span>

#include "collective/schedule.hpp"
#include "collective/signature.hpp"

namespace farspan::collective {

/// The arguments of a call, as its caller gave them.
struct Request {
  Collective collective{};
  ConstBuffer input{};
  Buffer output{};
  Scalar type{};
  Reduction reduction{};
  unsigned root = 0;
  bool has_counts = false;
  std::span<const std::uint64_t> send_counts{};
  std::span<const std::uint64_t> receive_counts{};
};

/// How a buffer falls into parts. All is in bytes.
class Cut {
 public:
  Cut() = default;
  /// The first parts have one element more, if they do not come out even.
  Cut(std::uint64_t count, unsigned parts, std::size_t element)
      : each_(count / parts * element), longer_(count % parts), element_(element) {}
  Cut(std::span<const std::uint64_t> counts, std::size_t element);

  [[nodiscard]] Range operator[](unsigned part) const {
    if (!starts_.empty()) return {starts_[part], starts_[part + 1] - starts_[part]};
    return {part * each_ + std::min(part, longer_) * element_,
            each_ + (part < longer_ ? element_ : 0)};
  }

 private:
  std::uint64_t each_ = 0;
  unsigned longer_ = 0;
  std::size_t element_ = 0;
  std::vector<std::uint64_t> starts_;
};

/// A request that has been checked.
struct Order {
  /// Throws invalid_argument, with the cause.
  Order(const Request& request, unsigned rank, unsigned size);

  /// Its number, algorithm, tag and device are the engine's to fill in.
  Signature call;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  /// Otherwise that buffer has only this rank's part.
  bool is_input_whole = true;
  bool is_output_whole = true;
  /// For all_reduce, reduce and broadcast they are set by `cut_into`.
  Cut input_parts;
  Cut output_parts;
  /// Of the larger buffer, which for gather and scatter is the root's.
  std::uint64_t bytes = 0;

  void cut_into(unsigned parts);
  [[nodiscard]] Shape shape() const;

  /// These give null for a buffer that this rank does not use.
  [[nodiscard]] const std::byte* input_at(unsigned part) const {
    return input + (is_input_whole && input != nullptr ? input_parts[part].offset : 0);
  }
  [[nodiscard]] std::byte* output_at(unsigned part) const {
    return output + (is_output_whole && output != nullptr ? output_parts[part].offset : 0);
  }
};

}  // namespace farspan::collective
