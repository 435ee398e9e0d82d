#pragma once

#include <vector>

#include "base/pages.hpp"

namespace farspan::node {

/// A stack of cells of one size, which takes no more memory than they need and gives the rest back
/// to the system. Cells stay where they are. One thread at a time.
class Cells {
 public:
  explicit Cells(std::size_t cell_bytes)
      : cell_bytes_(cell_bytes), per_sheet_(kHugePageBytes / cell_bytes) {}

  [[nodiscard]] std::size_t cell_bytes() const { return cell_bytes_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// The memory that it takes, and what one more cell would add.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t growth() const {
    return std::max(bytes_for(size_ + 1), bytes_) - bytes_;
  }

  [[nodiscard]] std::byte* operator[](std::size_t index) const {
    return sheets_[index / per_sheet_].data() + index % per_sheet_ * cell_bytes_;
  }
  /// Its contents are unknown.
  std::byte* push();
  void pop();

 private:
  [[nodiscard]] std::size_t bytes_for(std::size_t cells) const;

  std::size_t cell_bytes_;
  std::size_t per_sheet_;
  std::vector<Pages> sheets_;
  std::size_t size_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace farspan::node
