#pragma once

#include <utility>
#include <vector>

#include "cuda_double/gpu_support.hpp"

namespace farspan::test {

/// A reservation with one page mapped for each entry of `devices`, or a hole for -1. The first
/// `rdma_pages` are made RDMA capable.
class Segments {
 public:
  explicit Segments(std::vector<int> devices, std::size_t rdma_pages = 0)
      : devices_(std::move(devices)) {
    const auto& cu = cuda::driver();
    cuda::AllocationProperties properties;
    must(cu.mem_get_granularity(&page_, &properties, cuda::Granularity::minimum));
    must(cu.mem_address_reserve(&start_, devices_.size() * page_, 0, 0, 0));
    for (std::size_t i = 0; i < devices_.size(); ++i) {
      if (devices_[i] < 0) continue;
      properties.location.id = devices_[i];
      properties.rdma_capable = i < rdma_pages ? 1 : 0;
      const cuda::Access access{.location = properties.location};
      cuda::MemoryHandle handle = 0;
      must(cu.mem_create(&handle, page_, &properties, 0));
      must(cu.mem_map(start_ + i * page_, page_, 0, handle, 0));
      must(cu.mem_release(handle));
      must(cu.mem_set_access(start_ + i * page_, page_, &access, 1));
    }
  }
  Segments(const Segments&) = delete;
  Segments& operator=(const Segments&) = delete;

  ~Segments() {
    cuda::clean_up(0, [&](const cuda::Driver& cu) {
      for (std::size_t i = 0; i < devices_.size(); ++i) {
        if (devices_[i] >= 0) cu.mem_unmap(start_ + i * page_, page_);
      }
      cu.mem_address_free(start_, devices_.size() * page_);
    });
  }

  [[nodiscard]] std::byte* data() const { return cuda::pointer(start_); }
  [[nodiscard]] std::size_t page() const { return page_; }

 private:
  std::vector<int> devices_;
  cuda::Address start_ = 0;
  std::size_t page_ = 0;
};

}  // namespace farspan::test
