#include <fmt/core.h>

#include "faults/faults.hpp"
#include "faults/history.hpp"

namespace farspan::faults {
namespace {

std::size_t announce(Stage& stage, std::string_view what) {
  const std::size_t leader = stage.etcd->leader();
  stage.board.election.begin();
  say(fmt::format("  etcd's leader {} {}", stage.etcd->url(leader), what));
  return leader;
}

void await_successor(Round& round) {
  say(fmt::format("  {} leads etcd", round.stage.etcd->url(round.stage.etcd->leader())));
  // Any node may have missed heartbeats.
  round.budget.suspect(Nodes::all());
}

unsigned kill_leader_with(Round& round, const NodeList& victims) {
  Stage& stage = round.stage;
  const std::size_t leader = announce(stage, "is killed");
  stage.etcd->member(leader).kill();
  for (const unsigned node : victims) kill(stage, node);
  await_successor(round);
  stage.etcd->restart(leader);
  for (const unsigned node : victims) restart(stage, node);
  return 1 + victims.size();
}

}  // namespace

unsigned kill_leader(Round& round) { return kill_leader_with(round, {}); }

unsigned kill_leader_and_node(Round& round) {
  const NodeList victims = round.budget.choose(Nodes::mortal(), 1, round.dice);
  return victims.empty() ? 0 : kill_leader_with(round, victims);
}

unsigned freeze_leader(Round& round) {
  Stage& stage = round.stage;
  const std::size_t leader = announce(stage, "freezes");
  stage.etcd->member(leader).freeze();
  await_successor(round);
  stage.pause(draw_silence(round));
  say("  the old leader resumes");
  stage.etcd->member(leader).resume();
  round.budget.suspect(Nodes::all());
  return 1;
}

}  // namespace farspan::faults
