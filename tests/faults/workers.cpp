#include "faults/workers.hpp"

#include <fmt/core.h>

#include <memory>
#include <thread>
#include <vector>

#include "faults/network.hpp"
#include "faults/traffic.hpp"

namespace farspan::faults {
namespace {

constexpr unsigned kWriterThreads = 3;
constexpr unsigned kReaderThreadsPerRegion = 2;

/// An emulated machine carries only one busy region. The others get a thread of a writer.
bool is_busy(unsigned region) {
  return !is_over_rdma() || kRegions.at(region).name == std::string_view("2+1");
}

/// Tries until it opens, or the run has failed. A new writer waits for the old one's lease to end.
std::shared_ptr<CheckedRegion> open(Board& board, Pool& pool, unsigned region, unsigned writer,
                                    const std::string& who) {
  const Board::Watch watch(board, Call::open);
  do {
    const Clock::time_point started = Clock::now();
    try {
      return std::make_shared<CheckedRegion>(board, pool, region, writer, who);
    } catch (const Error& error) {
      const bool is_held = writer != 0 && error.code() == ErrorCode::busy;
      board.count_error(Call::open, error, is_held || is_due_to(board.election, error, started),
                        fmt::format("{} of region {}", who, kRegions.at(region).name));
    }
    std::this_thread::sleep_for(100ms);
  } while (!board.has_failed());
  return nullptr;
}

std::vector<Range> draw_ranges_in(unsigned quarter, Dice& dice, std::uint64_t region_size) {
  while (true) {
    std::vector<Range> ranges = draw_ranges(dice, region_size);
    std::erase_if(ranges, [&](Range range) {
      return quarter != 0 && range.offset * 4 / region_size + 1 != quarter;
    });
    if (!ranges.empty()) return ranges;
  }
}

/// The handle that a reader's threads share.
class SharedHandle {
 public:
  std::shared_ptr<CheckedRegion> get() {
    const std::lock_guard lock(mutex_);
    return handle_;
  }
  void set(std::shared_ptr<CheckedRegion> handle) {
    const std::lock_guard lock(mutex_);
    if (handle) handle_.swap(handle);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<CheckedRegion> handle_;
};

}  // namespace

Pool connect_to(const std::string& url, const Timing& timing, Transport transport) {
  return connect(url, {.transport = is_over_rdma() ? Transport::rdma : transport,
                       .timeout = timing.timeout(),
                       .failover = timing.failover(),
                       .threads = is_over_rdma() ? 1 : 2,
                       .spin = 0s});
}

void run_writer(Board& board, const std::string& url, unsigned region, unsigned writer) {
  Pool pool = connect_to(url, board.timing,
                         (region + writer) % 2 == 0 ? Transport::tcp : Transport::automatic);
  const auto handle = open(board, pool, region, writer, fmt::format("writer {}", writer));
  if (!handle) return;
  board.journals.at(region).take_over(writer);

  Orders& orders = board.orders.at(region);
  const auto work = [&](unsigned thread) {
    Dice dice{board.seed, region, writer, thread};
    while (writer > orders.retired) {
      if (orders.held != writer) {
        if (thread == 0 && orders.wants_rewrite) {
          const Range all{0, handle->size()};
          if (handle->write({&all, 1}, dice)) orders.wants_rewrite = false;
        } else if (dice.one_in(4)) {
          handle->read(draw_ranges(dice, handle->size()));
        } else {
          handle->write(draw_ranges_in(orders.quarter, dice, handle->size()), dice);
        }
        if (orders.hurries) continue;
      }
      dice.sleep(0ms, board.timing.pause());
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kWriterThreads);
  for (unsigned i = 0; i < (is_busy(region) ? kWriterThreads : 1); ++i)
    threads.emplace_back(work, i);
  threads.clear();
  handle->close();
}

void run_reader(Board& board, const std::string& url, unsigned reader) {
  Pool pool = connect_to(url, board.timing, reader == 1 ? Transport::tcp : Transport::automatic);
  const std::string who = fmt::format("reader {}", reader);
  std::array<SharedHandle, kRegions.size()> handles;

  const auto work = [&](unsigned region, unsigned thread) {
    Dice dice{board.seed, region, reader, thread, 0};
    for (; !board.readers_retire; dice.sleep(0ms, 2 * board.timing.pause())) {
      if (!handles[region].get() || (reader != 0 && dice.one_in(300))) {
        handles[region].set(open(board, pool, region, 0, who));
      }
      const auto handle = handles[region].get();
      if (!handle) return;
      if (dice.one_in(reader == 0 ? 500 : 10)) handle->refresh();
      handle->read(draw_ranges(dice, handle->size()));
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kReaderThreadsPerRegion * kRegions.size());
  for (unsigned i = 0; i < kReaderThreadsPerRegion * kRegions.size(); ++i) {
    if (is_busy(i % kRegions.size())) threads.emplace_back(work, i % kRegions.size(), i);
  }
}

void read_back(Board& board, Pool& pool, unsigned region) {
  const auto handle = open(board, pool, region, 0, "the read-back");
  for (std::uint64_t at = 0; handle && at < handle->size(); at += 256_KiB) {
    const Range range{at, std::min(256_KiB, handle->size() - at)};
    handle->read({&range, 1});
  }
}

}  // namespace farspan::faults
