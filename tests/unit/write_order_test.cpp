#include "client/write_order.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <thread>

#include "base/units.hpp"

namespace farspan::client {
namespace {

constexpr std::uint64_t kSpace = 48_MiB;

/// The order only hands operations back, so this stands for one.
struct Write {
  Write(WriteOrder& order, std::mt19937_64& random, std::uint64_t space) {
    for (std::uint64_t at = random() % space; at < space && items.size() < 3;
         at = items.back().end() + random() % space) {
      items.push_back({at, nullptr, 1 + random() % (std::uint64_t{1} << random() % 26)});
    }
    order.enter(items, operation, ticket);
    if (!ticket.must_wait) may_run = true;
  }

  static Write& of(const std::shared_ptr<Operation>& operation) {
    return *reinterpret_cast<Write*>(operation.get());
  }

  [[nodiscard]] bool shares_a_block_with(const Write& other) const {
    return std::ranges::any_of(items, [&](const Item& a) {
      return std::ranges::any_of(other.items, [&](const Item& b) {
        return a.offset / 4_KiB < divide_up(b.end(), 4_KiB) &&
               b.offset / 4_KiB < divide_up(a.end(), 4_KiB);
      });
    });
  }

  void leave(WriteOrder& order) const {
    for (const auto& next : order.leave(ticket)) EXPECT_FALSE(of(next).may_run.exchange(true));
  }

  std::shared_ptr<Operation> operation{reinterpret_cast<Operation*>(this), [](auto* /*own*/) {}};
  std::vector<Item> items;
  WriteOrder::Ticket ticket;
  std::atomic<bool> may_run{false};
};

class Ordering : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Writes, Ordering, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "some_give_up" : "all_run"; });

TEST_P(Ordering, AWriteRunsOnceNoEarlierOneSharesABlockWithIt) {
  const bool some_give_up = GetParam();
  std::mt19937_64 random(1);
  WriteOrder order({});
  std::list<Write> live;
  for (int step = 0; step < 20'000 || !live.empty(); ++step) {
    if (step < 20'000 && live.size() <= random() % 24) {
      live.emplace_back(order, random, kSpace);
    } else if (auto chosen = std::next(live.begin(), static_cast<int>(random() % live.size()));
               chosen->may_run || some_give_up) {
      chosen->leave(order);
      live.erase(chosen);
    }
    for (auto write = live.begin(); write != live.end(); ++write) {
      const bool is_held = std::any_of(live.begin(), write, [&](const Write& other) {
        return write->shares_a_block_with(other);
      });
      // Behind one that gave up, a write also waits for what that one waited for.
      if (!is_held && some_give_up && write != live.begin()) continue;
      ASSERT_EQ(write->may_run, !is_held) << "at step " << step;
    }
    ASSERT_EQ(order.oldest(order.latest()), live.empty() ? nullptr : live.front().operation);
    ASSERT_EQ(order.oldest(live.empty() ? 0 : live.front().ticket.number - 1), nullptr);
  }
}

TEST(WriteOrder, ThreadsNeitherOverlapNorWaitInACircle) {
  constexpr std::uint64_t kSmallSpace = 6_MiB;
  WriteOrder order({});
  std::vector<std::atomic<std::uint64_t>> last_numbers(kSmallSpace / 4_KiB);
  const auto work = [&](unsigned seed) {
    std::mt19937_64 random(seed);
    for (int i = 0; i < 1000; ++i) {
      const Write write(order, random, kSmallSpace);
      while (!write.may_run) std::this_thread::yield();
      for (const Item& item : write.items) {
        for (auto at = item.offset; at < std::min(item.end(), kSmallSpace); at += 4_KiB)
          EXPECT_LE(last_numbers[at / 4_KiB].exchange(write.ticket.number), write.ticket.number);
      }
      write.leave(order);
    }
  };
  {
    std::deque<std::jthread> threads;
    for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(work, seed);
  }
  EXPECT_EQ(order.latest(), 4000);
  EXPECT_EQ(order.oldest(UINT64_MAX), nullptr);
}

}  // namespace
}  // namespace farspan::client
