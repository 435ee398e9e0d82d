#pragma once

#include <map>

#include "collective/card.hpp"
#include "collective/seating.hpp"
#include "collective/talk.hpp"
#include "transport/line/rdma_line.hpp"

namespace farspan::collective {

/// A rank's lines, each set up when it is first needed. Every message has two ends, so both ranks
/// come to need it, and the higher one dials. All calls are made on the loop.
class Switchboard {
 public:
  struct Surroundings {
    transport::Loop& loop;
    const GroupSettings& settings;
    const Ports& ports;
    const Seating& seating;
    const protocol::Secret& secret;
  };

  /// A pair has one line for collectives, and one for the sends of each of its ranks.
  static constexpr unsigned kLanes = 3;

  /// `on_wake` is called when a line that was tried in vain may be worth another try.
  Switchboard(const Surroundings& surroundings, std::function<void()> on_wake);
  ~Switchboard();

  /// Null while it is being set up. Throws if that has failed.
  transport::Line* line(unsigned peer, unsigned lane);
  /// Takes a talk whose first message has `terms`.
  void answer(std::shared_ptr<Talk> talk, const protocol::LineTerms& terms);
  /// No line will come from this rank any more.
  void forget(unsigned peer);
  /// Closes all lines, for good.
  void close();

  [[nodiscard]] std::vector<Path> paths() const;

 private:
  class Setup;

  Setup& setup(unsigned peer, unsigned lane);

  const Surroundings around_;
  const std::function<void()> on_wake_;
  const unsigned rank_;
  std::optional<transport::rdma::Completions> completions_;
  std::map<std::pair<unsigned, unsigned>, std::unique_ptr<Setup>> setups_;
  std::vector<bool> is_gone_;
  std::map<unsigned, Path> paths_;
  bool has_warned_ = false;
};

}  // namespace farspan::collective
