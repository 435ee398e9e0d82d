#pragma once

#include <functional>
#include <string>

#include "farspan/pool.hpp"
#include "faults/board.hpp"
#include "faults/census.hpp"
#include "faults/crew.hpp"
#include "faults/nodes.hpp"
#include "support/etcd.hpp"

namespace farspan::faults {

/// Ends a run that has failed. The board says why.
struct Convicted {};

/// A pool under load, and the ways to wait for it. Every wait looks for crashes, and throws
/// Convicted once any process has failed the run. For one thread.
class Stage {
 public:
  Stage(const SharedBoard& shared, const std::string& server, const std::filesystem::path& logs);

  /// Creates the regions and starts the workers.
  void open();
  /// Stops the workers, checks all bytes, removes the regions, and stops the nodes.
  void close();

  /// Waits until `obstacle` returns "". If it does not in time, that is the evidence.
  void outlast(Verdict verdict, const std::function<std::string()>& obstacle);
  void await(const std::string& what, const std::function<bool()>& condition);
  void pause(Duration time);

  /// Waits for the writes that are under way, which may yet report a node that failed them.
  void await_writes();
  /// Waits until the region's latest writer has opened it.
  void await_writer(unsigned region);
  /// Waits until each region whose writer is not held has had a write acknowledged.
  void await_progress();
  /// Waits until every region has its full redundancy again and no slab is left over. Returns the
  /// status that said so.
  PoolStatus settle();
  /// Waits until also the nodes' reports match what they hold.
  void audit();
  void read_all_back();

  /// Tries until the pool answers.
  Census census();
  /// Whether `settle` has nothing to wait for.
  bool is_settled();

  Board& board;
  /// The emulator is too slow for it, and has a node for the catalog instead.
  std::unique_ptr<test::Etcd> etcd;
  Nodes nodes;
  Crew crew;
  Pool pool;

 private:
  void check();

  /// What the regions took when they were new. No repair changes it.
  Usage wanted_;
};

}  // namespace farspan::faults
