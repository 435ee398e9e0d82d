#include "device/host_shown.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "base/units.hpp"

namespace farspan::device {
namespace {

class HostShown final : public ShownMemory {
 public:
  HostShown(std::size_t frames, std::size_t frame_bytes, std::uint64_t range_bytes)
      : frame_bytes_(frame_bytes),
        file_("make a memfd for frames",
              [] { return memfd_create("farspan-frames", MFD_CLOEXEC); }),
        range_(Pages::reserved(round_up(range_bytes, frame_bytes))) {
    if (ftruncate(file_.get(), static_cast<off_t>(frames * frame_bytes)) != 0) {
      fail_errno("size a memfd for frames");
    }
    home_ = Pages::shared(file_.get(), frames * frame_bytes, true);
    madvise(home_.data(), home_.size(), MADV_HUGEPAGE);
    guards_[0].emplace(home_);
    guards_[1].emplace(range_);
  }

  [[nodiscard]] std::byte* data() const override { return home_.data(); }
  [[nodiscard]] std::byte* range() const override { return range_.data(); }

  void show(std::size_t frame, std::uint64_t offset) override {
    replace(offset, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file_.get(), frame);
  }
  void hide(std::uint64_t offset) override {
    replace(offset, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  }

 private:
  void replace(std::uint64_t offset, int protection, int flags, int fd, std::size_t frame) {
    if (mmap(range_.data() + offset, frame_bytes_, protection, flags | MAP_FIXED, fd,
             static_cast<off_t>(frame * frame_bytes_)) == MAP_FAILED) {
      fail_errno("map a frame (larger pages, or a higher vm.max_map_count, may help)");
    }
  }

  const std::size_t frame_bytes_;
  Descriptor file_;
  Pages range_;
  Pages home_;
  std::array<std::optional<ForkGuard>, 2> guards_;
};

}  // namespace

std::unique_ptr<ShownMemory> allocate_host_shown(std::size_t frames, std::size_t frame_bytes,
                                                 std::uint64_t range_bytes) {
  return std::make_unique<HostShown>(frames, frame_bytes, range_bytes);
}

}  // namespace farspan::device
