#include <fmt/core.h>

#include "faults/faults.hpp"
#include "faults/history.hpp"

namespace farspan::faults {
namespace {

/// Notes that the node is about to fall silent.
void announce(Stage& stage, unsigned node, std::string_view what) {
  if (node < kSteadyNodes) stage.board.steady_silence.begin();
  say(fmt::format("  node {} ({}) {}", node, stage.nodes.address(node), what));
}

void freeze(Stage& stage, unsigned node) {
  announce(stage, node, "freezes");
  stage.nodes.process(node).freeze();
}

void resume(Round& round, unsigned node) {
  say(fmt::format("  node {} resumes", node));
  round.stage.nodes.process(node).resume();
  round.budget.suspect({node});
}

unsigned drop_packets(Round& round, Cut cut, unsigned percent) {
  constexpr std::array kCutNames{"to and from everyone", "to and from clients", "to and from etcd",
                                 "to and from nodes", "outward"};
  const NodeList victims = round.budget.choose(Nodes::far(), 1, round.dice);
  if (victims.empty()) return 0;
  const unsigned node = victims[0];
  const Host& host = round.stage.nodes.host(node);
  announce(round.stage, node,
           fmt::format("loses {}% of its packets {}", percent,
                       kCutNames.at(static_cast<std::size_t>(cut))));
  host.drop(cut, percent);
  round.stage.pause(draw_silence(round));
  const std::uint64_t dropped = host.mend();
  say(fmt::format("  node {} is whole again, after {} lost packets", node, dropped));
  round.budget.suspect(victims);
  return dropped != 0 ? 1 : 0;
}

}  // namespace

Duration draw_silence(Round& round) {
  const Timing& timing = round.stage.board.timing;
  const std::array<Duration, 4> marks{20ms, timing.failover(), timing.lease(),
                                      timing.expiry() + timing.failover()};
  const std::size_t kind = round.dice.below(marks.size() - 1);
  return round.dice.between(marks[kind], marks[kind + 1]);
}

unsigned freeze_node(Round& round) {
  const NodeList victims = round.budget.choose(Nodes::all(), 1, round.dice);
  if (victims.empty()) return 0;
  freeze(round.stage, victims[0]);
  round.stage.pause(draw_silence(round));
  resume(round, victims[0]);
  return 1;
}

unsigned partition_node(Round& round) {
  constexpr std::array kCuts{Cut::everyone, Cut::everyone, Cut::clients,
                             Cut::catalog,  Cut::nodes,    Cut::outward};
  return drop_packets(round, round.dice.pick(kCuts), 100);
}

unsigned lose_packets(Round& round) {
  return drop_packets(round, Cut::everyone, 5 + round.dice.below(36));
}

unsigned cut_rail(Round& round) {
  const unsigned rail = round.dice.below(2);
  const unsigned percent = round.dice.one_in(3) ? 5 + round.dice.below(36) : 100;
  say(fmt::format("  rail {} loses {}% of its packets", rail, percent));
  drop_on_rail(rail, percent);
  round.stage.pause(draw_silence(round));
  const std::uint64_t dropped = mend_rail(rail);
  say(fmt::format("  rail {} is whole again, after {} lost packets", rail, dropped));
  return dropped != 0 ? 1 : 0;
}

unsigned freeze_one_kill_another(Round& round) {
  const NodeList victims = round.budget.choose(Nodes::mortal(), 2, round.dice);
  if (victims.empty()) return 0;
  freeze(round.stage, victims[0]);
  kill(round.stage, victims[1]);
  round.stage.pause(draw_silence(round));
  resume(round, victims[0]);
  restart(round.stage, victims[1]);
  return 2;
}

}  // namespace farspan::faults
