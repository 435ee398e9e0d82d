#include "faults/campaign.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "faults/faults.hpp"
#include "faults/history.hpp"

namespace farspan::faults {
namespace {

struct Kind {
  const char* name;
  unsigned (*strike)(Round&);
  /// The quick ones come more often.
  unsigned weight;
  enum { anywhere, in_namespaces, over_rdma } where = anywhere;
};

constexpr std::array kKinds{
    Kind{"kill", kill_node, 3},
    Kind{"restart", restart_node, 5},
    Kind{"kill-two", kill_two_nodes, 3},
    Kind{"kill-repairer", kill_repairer, 2},
    Kind{"flip", flip_bits, 5},
    Kind{"drain", drain_node, 3},
    Kind{"sigterm", stop_node, 3},
    Kind{"freeze", freeze_node, 2},
    Kind{"partition", partition_node, 3, Kind::in_namespaces},
    Kind{"packet-loss", lose_packets, 2, Kind::in_namespaces},
    Kind{"cut-rail", cut_rail, 3, Kind::over_rdma},
    Kind{"freeze-and-kill", freeze_one_kill_another, 1},
    Kind{"kill-writer", kill_writer, 3},
    Kind{"kill-writer-and-node", kill_writer_and_node, 1},
    Kind{"pause-writer", pause_writer, 1},
    Kind{"replace-writer", replace_frozen_writer, 1},
    Kind{"fail-writes", fail_writes, 1},
    Kind{"kill-leader", kill_leader, 1, Kind::in_namespaces},
    Kind{"freeze-leader", freeze_leader, 1, Kind::in_namespaces},
    Kind{"kill-leader-and-node", kill_leader_and_node, 1, Kind::in_namespaces},
};

/// A fault that misses this often in a row is not being tested.
constexpr unsigned kMostAttempts = 30;
constexpr unsigned kRoundsPerAudit = 20;

std::vector<Kind> deal(const std::vector<std::string>& names, bool by_weight, Dice& dice) {
  std::vector<Kind> deck;
  for (const Kind& kind : kKinds) {
    if (std::count(names.begin(), names.end(), kind.name) == 0) continue;
    deck.insert(deck.end(), by_weight ? kind.weight : 1, kind);
  }
  return dice.shuffled(deck);
}

/// Plays a fault, waits for the pool to recover, and checks all bytes.
unsigned play(const Kind& kind, Round round) {
  Stage& stage = round.stage;
  Board& board = stage.board;
  // Some regions have no writes, so that the pool must notice the fault by itself.
  for (unsigned region = 0; region < kRegions.size(); ++region) {
    board.orders[region].held = round.dice.one_in(6) ? stage.crew.latest(region) : 0;
  }
  const unsigned struck = kind.strike(round);
  // Writers move on, so that they do not cover up what was written during the fault.
  for (Orders& orders : board.orders)
    orders.quarter = (orders.quarter + 1 + round.dice.below(4)) % 5;
  stage.await_writes();
  stage.await_progress();
  stage.settle();
  board.election.end();
  board.steady_silence.end();
  for (Spell& exposure : board.exposures) exposure.end();
  stage.read_all_back();
  return struck;
}

}  // namespace

std::vector<std::string> fault_names() {
  std::vector<std::string> names;
  names.reserve(kKinds.size());
  for (const Kind& kind : kKinds) {
    if (kind.where != (is_over_rdma() ? Kind::in_namespaces : Kind::over_rdma))
      names.emplace_back(kind.name);
  }
  return names;
}

std::map<std::string, unsigned> run_campaign(Stage& stage, unsigned count,
                                             const std::vector<std::string>& names) {
  Budget budget(stage);
  Dice dealer{stage.board.seed};
  std::vector<Kind> deck;
  std::map<std::string, unsigned> tally;
  for (unsigned done = 0, round = 1; done < count; ++round, deck.pop_back()) {
    if (deck.empty()) deck = deal(names, round != 1, dealer);
    const Kind& kind = deck.back();
    unsigned struck = 0;
    for (unsigned attempt = 0; struck == 0; ++attempt) {
      if (attempt == kMostAttempts) {
        throw std::runtime_error(fmt::format("{} missed {} times in a row", kind.name, attempt));
      }
      say(fmt::format("fault {}: {}{}", done + 1, kind.name, attempt == 0 ? "" : ", again"));
      struck = play(kind, {stage, budget, {stage.board.seed, round, attempt}});
    }
    done += struck;
    tally[kind.name] += struck;
    if (round % kRoundsPerAudit == 0) stage.audit();
  }
  budget.await_all();
  return tally;
}

}  // namespace farspan::faults
