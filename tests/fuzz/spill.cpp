// Changes a spilled slab's file in any way, between reads, writes, repairs and moves. A block that
// passes for intact must be the one that was written last.

#include <sys/stat.h>
#include <unistd.h>

#include "base/units.hpp"
#include "fuzz/harness.hpp"
#include "node/slab.hpp"

namespace farspan::fuzz {
namespace {

using codec::kBlockBytes;
using codec::Trailer;
using node::Slab;
using protocol::kGroupBlocks;

constexpr codec::Place kPlace{7, 0, 0};
/// A whole group, and a part of one.
constexpr std::uint32_t kBlocks = kGroupBlocks + 3;

/// Each part of an input starts with one. `overwrite` takes the rest of the part.
struct Step {
  enum Action : std::uint8_t {
    // By the node.
    read,
    write,
    install,
    move,
    shrink,
    // By the disk. A copy is of pages, from the state that was remembered last.
    overwrite,
    cut,
    remember,
    copy,
    actions
  };

  std::uint8_t action = 0;
  std::uint8_t count = 0;
  std::uint16_t block = 0;
  std::uint16_t page = 0;
  std::uint16_t other = 0;
};

node::SpillDisk& the_disk() {
  static auto* const disk = [] {
    NodeSettings settings;
    settings.memory = 16_MiB;
    settings.spill_size = 16_MiB;
    settings.spill = temporary("");
    return new node::SpillDisk(settings);
  }();
  return *disk;
}

/// The descriptor of the spill file, which has no name. -1 if there is none.
int find_spill_file() {
  struct stat folder {};
  stat(temporary("").c_str(), &folder);
  for (int fd = 3; fd < 64; ++fd) {
    struct stat facts {};
    if (fstat(fd, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_nlink == 0 &&
        facts.st_dev == folder.st_dev)
      return fd;
  }
  return -1;
}

class Trial {
 public:
  void take_step(std::string_view part) {
    const auto step = take<Step>(part);
    const std::uint32_t block = step.block % kBlocks;
    const std::uint32_t count =
        std::min({step.count % 8U + 1, kGroupBlocks - block % kGroupBlocks, kBlocks - block});
    const auto action = static_cast<Step::Action>(step.action % Step::actions);
    switch (action) {
      case Step::read: return check(block, count);
      case Step::write:
      case Step::install: return write(block, count, action == Step::install);
      case Step::move:
        return slab_.is_spilled() ? slab_.bring_back([] {}) : static_cast<void>(slab_.spill([] {}));
      case Step::shrink: return slab_.shrink(block + 1);
      default:
        if (slab_.is_spilled()) damage(action, step, part);
    }
  }

  void check(std::uint32_t block, std::uint32_t count) {
    std::vector<std::byte> out(count * codec::kStoredBlockBytes);
    slab_.read(block, count, Slab::Part::all_verified, out.data());
    for (std::uint32_t i = 0; i < count; ++i) {
      Trailer trailer;
      std::memcpy(&trailer, &out[i * sizeof trailer], sizeof trailer);
      require(trailer.is_known() || is_damaged_, "a sound disk loses nothing");
      if (!trailer.is_known()) continue;
      const auto [least, most] = versions_.at(block + i);
      const std::vector expected(kBlockBytes, static_cast<std::byte>(trailer.counter));
      require(least <= trailer.counter && trailer.counter <= most &&
                  std::memcmp(&out[count * sizeof trailer + i * kBlockBytes], expected.data(),
                              kBlockBytes) == 0,
              "an intact block is the latest");
    }
  }

 private:
  /// Each byte of a block is the low one of its version.
  void write(std::uint32_t block, std::uint32_t count, bool installs) {
    const std::uint64_t version = ++latest_;
    std::vector<Trailer> trailers(count);
    const std::size_t lead = count * sizeof(Trailer);
    std::vector in(count * codec::kStoredBlockBytes, static_cast<std::byte>(version));
    codec::stamp(&in[lead], kPlace.advanced(block), {1, version}, trailers);
    std::memcpy(in.data(), trailers.data(), lead);
    for (std::uint32_t i = 0; i < count; ++i) versions_.at(block + i).second = version;
    if (installs) {
      slab_.install(1, block, trailers, &in[lead]);
    } else {
      slab_.write(1, block, count, in.data());
    }
    for (std::uint32_t i = 0; i < count; ++i) versions_.at(block + i).first = version;
  }

  void damage(Step::Action action, const Step& step, std::string_view bytes) {
    const int file = find_spill_file();
    require(file >= 0, "the spill file is found");
    const std::size_t pages = past_.size() / kBlockBytes;
    const auto at = static_cast<off_t>(step.page % pages * kBlockBytes);
    if (action == Step::remember) {
      return require(pread(file, past_.data(), past_.size(), 0) >= 0, "it can be read");
    }
    is_damaged_ = true;
    if (action == Step::cut) return require(ftruncate(file, at) == 0, "it can be cut");
    // Whole pages, in case the file is open for direct I/O.
    std::byte* page = scratch_.data();
    if (action == Step::copy) {
      std::memcpy(page, past_.data() + step.other % pages * kBlockBytes, kBlockBytes);
    } else {
      require(pread(file, page, kBlockBytes, at) >= 0, "it can be read");
      const std::size_t within = step.other % kBlockBytes;
      bytes.copy(reinterpret_cast<char*>(page) + within, kBlockBytes - within);
    }
    require(pwrite(file, page, kBlockBytes, at) >= 0, "it can be written");
  }

  Slab slab_{{.region = kPlace.region, .epoch = 1, .blocks = kBlocks},
             Slab::Start::unwritten,
             Slab::Tier::disk,
             {.numa_node = {}, .disk = &the_disk()},
             [](std::uint64_t /*to_come*/) {}};
  /// By block, the versions that it may have. They differ after a write that failed.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> versions_{kBlocks};
  std::uint64_t latest_ = 0;
  bool is_damaged_ = false;
  Pages past_ = Pages::anonymous(2 * node::DiskQueue::kTrailerBytes + kBlocks * kBlockBytes);
  Pages scratch_ = Pages::anonymous(kBlockBytes);
};

std::string steps(std::initializer_list<Step> list) {
  std::string text;
  for (const Step& step : list) {
    text.append(reinterpret_cast<const char*>(&step), sizeof step);
    text.append(step.action == Step::overwrite ? "junk" : "").append(kCut);
  }
  return text;
}

}  // namespace

std::vector<std::string> seeds() {
  const Step write{Step::write, 3};
  const Step read{Step::read, 7};
  // Pages 0 to 2 have the first group's trailers.
  return {steps({write, read, {Step::move}, read, write, {Step::move}, read}),
          steps({write, {Step::overwrite}, read, {Step::install, 3}, read}),
          steps({write, {Step::overwrite, 0, 0, 3, 100}, {Step::move}, read}),
          steps({write, {Step::remember}, write, {Step::copy}, {Step::copy, 0, 0, 3, 3}, read}),
          steps({write, {Step::remember}, {Step::copy, 0, 0, 3, 4}, read, write}),
          steps({{Step::write, 2, 256}, {Step::cut, 0, 0, 260}, {Step::read, 2, 256}}),
          steps({write, {Step::shrink, 0, 100}, {Step::move}, read})};
}

void run(std::string_view input) {
  Trial trial;
  for (int left = 24; !input.empty() && left > 0; --left)
    may_refuse([&] { trial.take_step(take_part(input)); });
  may_refuse([&] { trial.check(0, 8); });
  may_refuse([&] { trial.check(kGroupBlocks, 3); });
  the_disk().try_again();
}

}  // namespace farspan::fuzz
