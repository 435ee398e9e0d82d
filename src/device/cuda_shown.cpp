#include "device/cuda_shown.hpp"

#include <set>
#include <vector>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "device/cuda_driver.hpp"
#include "device/cuda_memory.hpp"

namespace farspan::device {
namespace {

/// Device addresses, and the frames that are mapped there.
class Reservation {
 public:
  Reservation(int ordinal, std::uint64_t size, std::size_t frame_bytes)
      : ordinal_(ordinal),
        size_(round_up(std::max<std::uint64_t>(size, 1), frame_bytes)),
        frame_bytes_(frame_bytes) {
    cuda::check(cuda::driver().mem_address_reserve(&address_, size_, 0, 0, 0),
                fmt::format("reserve {} of device addresses", format_size(size)));
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    cuda::clean_up(ordinal_, [&](const cuda::Driver& driver) {
      for (const std::uint64_t offset : mapped_) driver.mem_unmap(address_ + offset, frame_bytes_);
      driver.mem_address_free(address_, size_);
    });
  }

  [[nodiscard]] std::byte* data() const { return cuda::pointer(address_); }

  void map(cuda::MemoryHandle handle, std::uint64_t offset) {
    const auto& driver = cuda::driver();
    cuda::check(driver.mem_map(address_ + offset, frame_bytes_, 0, handle, 0), "map device memory");
    mapped_.insert(offset);
    const cuda::Access access{.location = {.id = ordinal_}};
    const cuda::Result result = driver.mem_set_access(address_ + offset, frame_bytes_, &access, 1);
    if (result != cuda::Result::success) unmap(offset);
    cuda::check(result, "enable device memory");
  }

  void unmap(std::uint64_t offset) {
    cuda::check(cuda::driver().mem_unmap(address_ + offset, frame_bytes_), "unmap device memory");
    mapped_.erase(offset);
  }

 private:
  const int ordinal_;
  const std::uint64_t size_;
  const std::size_t frame_bytes_;
  cuda::Address address_ = 0;
  std::set<std::uint64_t> mapped_;
};

class CudaShown final : public ShownMemory {
 public:
  CudaShown(int ordinal, std::size_t frames, std::size_t frame_bytes, std::uint64_t range_bytes)
      : ordinal_(ordinal),
        home_(ordinal, frames * frame_bytes, frame_bytes),
        range_(ordinal, range_bytes, frame_bytes) {}
  // The mappings keep the memory until they end.
  ~CudaShown() override {
    cuda::clean_up(ordinal_, [&](const cuda::Driver& driver) {
      for (const cuda::MemoryHandle handle : handles_) driver.mem_release(handle);
    });
  }

  /// Apart from the constructor, so that the destructor undoes a failure.
  void fill(std::size_t frames, std::size_t frame_bytes) {
    const cuda::AllocationProperties properties = cuda_frame_properties(ordinal_);
    handles_.reserve(frames);
    for (std::size_t frame = 0; frame < frames; ++frame) {
      cuda::MemoryHandle handle = 0;
      cuda::check(cuda::driver().mem_create(&handle, frame_bytes, &properties, 0),
                  "allocate device memory");
      home_.map(handles_.emplace_back(handle), frame * frame_bytes);
    }
  }

  [[nodiscard]] std::byte* data() const override { return home_.data(); }
  [[nodiscard]] std::byte* range() const override { return range_.data(); }
  void show(std::size_t frame, std::uint64_t offset) override {
    const cuda::ContextScope scope(ordinal_);
    range_.map(handles_[frame], offset);
  }
  void hide(std::uint64_t offset) override {
    const cuda::ContextScope scope(ordinal_);
    range_.unmap(offset);
  }

 private:
  const int ordinal_;
  Reservation home_;
  Reservation range_;
  std::vector<cuda::MemoryHandle> handles_;
};

}  // namespace

std::unique_ptr<ShownMemory> allocate_cuda_shown(int ordinal, std::size_t frames,
                                                 std::size_t frame_bytes,
                                                 std::uint64_t range_bytes) {
  const cuda::ContextScope scope(ordinal);
  const std::size_t size = frames * frame_bytes;
  if (size > 16_TiB) fail_for_lack_of_cuda_memory(ordinal, size);
  auto shown = std::make_unique<CudaShown>(ordinal, frames, frame_bytes, range_bytes);
  try {
    shown->fill(frames, frame_bytes);
    return shown;
  } catch (const Error& error) {
    shown.reset();  // So that the frames made so far count as free.
    if (error.code() == ErrorCode::no_space) fail_for_lack_of_cuda_memory(ordinal, size);
    throw;
  }
}

}  // namespace farspan::device
