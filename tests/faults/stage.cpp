#include "faults/stage.hpp"

#include <fmt/core.h>

#include <thread>

#include "codec/block.hpp"
#include "faults/history.hpp"
#include "faults/workers.hpp"

namespace farspan::faults {
namespace {

constexpr Duration kTick = 2ms;
/// Each census is work for etcd.
constexpr Duration kCensusInterval = 20ms;

/// The bytes that the regions need with their redundancy and trailers, if padded to whole rows.
std::uint64_t needed_bytes() {
  std::uint64_t blocks = 0;
  for (const RegionPlan& plan : kRegions) {
    const Redundancy redundancy(plan.name);
    blocks += round_up(plan.size, plan.row) / kBlock / redundancy.data() * redundancy.pieces();
  }
  return blocks * codec::kStoredBlockBytes;
}

}  // namespace

Stage::Stage(const SharedBoard& shared, const std::string& server,
             const std::filesystem::path& logs)
    : board(*shared),
      etcd(is_over_rdma() ? nullptr : new test::Etcd({.members = 3, .host = kEtcdHost})),
      nodes(board, server, etcd ? etcd->urls() : "", logs),
      crew(shared, nodes, logs),
      pool(connect_to(nodes.url(0), board.timing, Transport::automatic)) {}

void Stage::open() {
  if (!etcd) pool.drain(Nodes::catalog_address());
  settle();
  for (unsigned region = 0; region < kRegions.size(); ++region) {
    const Board::Watch watch(board, Call::other);
    const RegionPlan& plan = kRegions[region];
    pool.create(plan.name, plan.size,
                {.redundancy = plan.name, .label = region == kUnprotected ? kSteadyLabel : ""})
        .close();
  }
  outlast(Verdict::leak, [&] {
    wanted_ = census().total();
    // Each slab is rounded up to a block.
    const bool fits =
        wanted_.bytes >= needed_bytes() && wanted_.bytes < needed_bytes() + wanted_.slabs * kBlock;
    return fits ? ""
                : fmt::format("new regions that need {} bytes take {}", needed_bytes(),
                              wanted_.bytes);
  });
  // One at a time, which spares a slow machine a storm of connections.
  for (unsigned region = 0; region < kRegions.size(); ++region) {
    crew.start_writer(region);
    await_writer(region);
  }
  crew.start_readers();
  await_progress();
  audit();
  say(fmt::format("{} regions in {} slabs on {} nodes", kRegions.size(), wanted_.slabs, kNodes));
}

void Stage::close() {
  crew.retire_all();
  await("the workers to end", [&] { return crew.is_empty(); });
  audit();
  read_all_back();
  for (const RegionPlan& plan : kRegions) {
    const Board::Watch watch(board, Call::other);
    pool.remove(plan.name);
  }
  wanted_ = {};
  audit();
  for (const unsigned node : Nodes::all()) nodes.process(node).stop();
  for (const unsigned node : Nodes::all()) {
    await(fmt::format("node {} to stop", node), [&] { return !nodes.process(node).runs(); });
  }
}

void Stage::check() {
  nodes.check();
  crew.check();
  if (board.has_failed()) throw Convicted();
}

void Stage::outlast(Verdict verdict, const std::function<std::string()>& obstacle) {
  const Duration patience = board.timing.patience();
  for (const auto end = Clock::now() + patience;; std::this_thread::sleep_for(kTick)) {
    check();
    const std::string problem = obstacle();
    if (problem.empty()) return;
    if (Clock::now() < end) continue;
    board.convict(verdict, fmt::format("after {}, {}", format_duration(patience), problem));
  }
}

void Stage::await(const std::string& what, const std::function<bool()>& condition) {
  outlast(Verdict::hang, [&] { return condition() ? "" : "still waiting for " + what; });
}

void Stage::pause(Duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end; check()) {
    std::this_thread::sleep_for(std::min<Duration>(10 * kTick, end - Clock::now()));
  }
}

void Stage::await_writes() {
  const Clock::time_point now = Clock::now();
  await("the writes under way", [&] {
    const auto oldest = board.oldest_call(Call::write);
    return !oldest || oldest->started > now;
  });
}

void Stage::await_writer(unsigned region) {
  await(fmt::format("writer {} to open region {}", crew.latest(region), kRegions[region].name),
        [&] { return board.journals[region].holder() == crew.latest(region); });
}

void Stage::await_progress() {
  std::array<unsigned, kRegions.size()> before{};
  for (unsigned i = 0; i < kRegions.size(); ++i) before[i] = board.orders[i].acknowledged;
  for (unsigned i = 0; i < kRegions.size(); ++i) {
    const Orders& orders = board.orders[i];
    await(fmt::format("a write to region {} to succeed", kRegions[i].name),
          [&] { return orders.held == crew.latest(i) || orders.acknowledged != before[i]; });
  }
}

bool Stage::is_settled() { return census().is_settled(wanted_); }

PoolStatus Stage::settle() {
  for (const auto end = Clock::now() + board.timing.patience();;
       pause(board.timing.slowdown * kCensusInterval)) {
    const Census now = census();
    if (now.is_settled(wanted_)) return now.status;
    if (Clock::now() < end) continue;
    if (const std::string unrest = now.unrest(wanted_); !unrest.empty()) {
      board.convict(Verdict::hang, "the pool does not recover: " + unrest);
    } else {
      board.convict(Verdict::leak, now.leak(wanted_));
    }
  }
}

void Stage::audit() {
  settle();
  outlast(Verdict::leak, [&] {
    pause(board.timing.slowdown * kCensusInterval);
    return census().leak(wanted_);
  });
}

void Stage::read_all_back() {
  for (unsigned region = 0; region < kRegions.size(); ++region) read_back(board, pool, region);
  check();
}

Census Stage::census() {
  Census found;
  outlast(Verdict::hang, [&]() -> std::string {
    found.holders.clear();
    for (const unsigned node : Nodes::all()) {
      Usage usage;
      for (const SlabFile& slab : nodes.slabs(node)) {
        ++usage.slabs;
        usage.bytes += slab.bytes;
      }
      found.holders.push_back({nodes.address(node), nodes.process(node).runs(), usage});
    }
    const Board::Watch watch(board, Call::status);
    try {
      found.status = pool.status();
      return "";
    } catch (const Error& error) {
      board.count_error(Call::status, error, is_due_to(board.election, error, watch.started()),
                        "the harness");
      return error.what();
    }
  });
  return found;
}

}  // namespace farspan::faults
