#pragma once

#include "faults/budget.hpp"
#include "faults/dice.hpp"
#include "faults/stage.hpp"

/// Each fault strikes a settled pool and lifts what it did, so that the pool can settle again. It
/// returns how many faults it was: 0 if it found no victim, or missed.
namespace farspan::faults {

struct Round {
  Stage& stage;
  Budget& budget;
  Dice dice;
};

// Nodes that lose their memory.
unsigned kill_node(Round& round);
unsigned restart_node(Round& round);
unsigned kill_two_nodes(Round& round);
unsigned kill_repairer(Round& round);
unsigned flip_bits(Round& round);

// Nodes that give it back.
unsigned drain_node(Round& round);
unsigned stop_node(Round& round);

// Nodes that fall silent.
unsigned freeze_node(Round& round);
unsigned partition_node(Round& round);
unsigned lose_packets(Round& round);
unsigned cut_rail(Round& round);
unsigned freeze_one_kill_another(Round& round);

// Writers.
unsigned kill_writer(Round& round);
unsigned kill_writer_and_node(Round& round);
unsigned pause_writer(Round& round);
unsigned replace_frozen_writer(Round& round);
unsigned fail_writes(Round& round);

// etcd.
unsigned kill_leader(Round& round);
unsigned freeze_leader(Round& round);
unsigned kill_leader_and_node(Round& round);

// Steps that several of them take.
void kill(Stage& stage, unsigned node);
void restart(Stage& stage, unsigned node);
/// How long a silence lasts: too short to be noticed, or until a write gives up, or a lease ends.
Duration draw_silence(Round& round);

}  // namespace farspan::faults
