#include "faults/slabs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "codec/block.hpp"

namespace farspan::faults {
namespace {

constexpr std::uint64_t kTrailerBytes = sizeof(codec::Trailer);

bool is_slab(const std::filesystem::path& link) {
  std::error_code closed;
  return read_symlink(link, closed).string().find("farspan-slab") != std::string::npos;
}

}  // namespace

std::vector<SlabFile> slabs_of(pid_t node) {
  std::vector<SlabFile> slabs;
  std::error_code ended;
  for (std::filesystem::directory_iterator entry("/proc/" + std::to_string(node) + "/fd", ended);
       entry != std::filesystem::directory_iterator(); entry.increment(ended)) {
    struct stat facts {};
    if (!is_slab(*entry) || stat(entry->path().c_str(), &facts) != 0) continue;
    // A slab that is on its way to a client has a second descriptor.
    const auto is_same = [&](const SlabFile& slab) { return slab.identity == facts.st_ino; };
    if (facts.st_blocks == 0 || std::any_of(slabs.begin(), slabs.end(), is_same)) continue;
    slabs.push_back({*entry, facts.st_ino, static_cast<std::uint64_t>(facts.st_size)});
  }
  return slabs;
}

std::optional<FlippedBit> FlippedBit::in(const SlabFile& slab, Dice& dice) {
  // Pinned first, since the node may close the descriptor and use its number again.
  const Descriptor pinned(open(slab.path.c_str(), O_PATH | O_CLOEXEC));
  const std::string path = "/proc/self/fd/" + std::to_string(pinned.get());
  if (!pinned || !is_slab(path) || chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0) return std::nullopt;
  return FlippedBit({"open a slab", [&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); }}, dice);
}

FlippedBit::FlippedBit(Descriptor slab, Dice& dice) : slab_(std::move(slab)) {
  static_assert(sizeof damaged_ == kTrailerBytes);
  const Pages memory = Pages::shared(slab_.get(), lseek(slab_.get(), 0, SEEK_END), true);
  const std::uint64_t blocks = memory.size() / codec::kStoredBlockBytes;
  const std::uint64_t trailers = blocks * codec::kBlockBytes;
  offset_ = dice.one_in(3) ? trailers + dice.below(blocks) * kTrailerBytes
                           : dice.below(trailers / kTrailerBytes) * kTrailerBytes;
  const std::size_t word = dice.below(damaged_.size());
  const std::uint64_t bit = std::uint64_t{1} << dice.below(64);
  damaged_ = look();
  auto* words = reinterpret_cast<std::uint64_t*>(memory.data() + offset_);
  damaged_[word] = std::atomic_ref(words[word]).fetch_xor(bit) ^ bit;
}

bool FlippedBit::remains() const {
  struct stat facts {};
  return fstat(slab_.get(), &facts) == 0 && facts.st_blocks != 0 && look() == damaged_;
}

std::string FlippedBit::describe() const {
  return fmt::format("byte {} of a slab of {}", offset_, lseek(slab_.get(), 0, SEEK_END));
}

FlippedBit::Surroundings FlippedBit::look() const {
  // Not through a mapping, which would give a freed slab memory again.
  Surroundings found{};
  if (pread(slab_.get(), found.data(), sizeof found, static_cast<off_t>(offset_)) < 0) {
    fail_errno("read a slab");
  }
  return found;
}

}  // namespace farspan::faults
