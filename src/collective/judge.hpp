#pragma once

#include <optional>

#include "collective/signature.hpp"

/// What follows from the ranks' states. They need not have been taken at one moment.
namespace farspan::collective {

struct Witness {
  enum class Presence { here, left, died } presence = Presence::here;
  std::string process{};
  /// The latest that it has told.
  protocol::RankState state{};
  /// For how long it has owed an answer.
  Duration silence{};
  /// Its place among the ranks that have gone, from 1; and how many had, before it told its state.
  unsigned loss = 0;
  unsigned losses_before = 0;
};

struct Verdict {
  ErrorCode code{};
  std::string text;
  /// Otherwise it holds, but a moment later more may be known.
  bool is_final = true;
};

/// Why the group cannot go on, if that is certain. `witnesses` are by rank.
std::optional<Verdict> judge(std::span<const Witness> witnesses);

bool has_dead_partner(std::span<const Witness> witnesses, const Signature& call);

/// Who holds up a call of `rank`.
std::string explain_wait(std::span<const Witness> witnesses, unsigned rank, const Signature& call);

/// "rank 3 (process 312 on gpu-7) has died", and the like.
std::string describe_absence(unsigned rank, const Witness& witness);
std::string describe_trouble(unsigned rank, const protocol::Trouble& trouble);

}  // namespace farspan::collective
