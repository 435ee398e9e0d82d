#include "collective/judge.hpp"

#include <fmt/core.h>

#include <map>

#include "base/text.hpp"
#include "collective/card.hpp"

namespace farspan::collective {
namespace {

using Witnesses = std::span<const Witness>;
using Presence = Witness::Presence;

/// Joins clauses, and stops before a message grows beyond reading.
class Clauses {
 public:
  void add(const std::string& clause) {
    if (++count_ <= kMost) text_.append(text_.empty() ? "" : "; ").append(clause);
  }
  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] std::string text() const {
    return count_ > kMost ? fmt::format("{}; and {} more", text_, count_ - kMost) : text_;
  }

 private:
  static constexpr std::size_t kMost = 16;
  std::string text_;
  std::size_t count_ = 0;
};

const Signature* in_sequence(const std::vector<Signature>& calls, const Signature& like) {
  const auto found = std::find_if(calls.begin(), calls.end(), [&](const Signature& call) {
    return is_same_sequence(call, like);
  });
  return found == calls.end() ? nullptr : &*found;
}

bool has_made(const Witness& witness, const Signature& call) {
  const Signature* latest = in_sequence(witness.state.latest, call);
  return latest != nullptr && latest->number >= call.number;
}

/// The ranks that a call of `rank` cannot finish without.
std::pair<unsigned, unsigned> partners(Witnesses witnesses, const Signature& call) {
  if (is_pairwise(call.collective) && call.root < witnesses.size())
    return {call.root, call.root + 1};
  return {0, witnesses.size()};
}

/// No rank gets past a collective on which any two disagree, so it is the latest that is pending.
std::optional<Verdict> find_differing_collectives(Witnesses witnesses) {
  std::vector<const Signature*> calls;
  std::uint64_t number = 0;
  for (const Witness& witness : witnesses) {
    calls.push_back(in_sequence(witness.state.pending, {.collective = Collective::barrier}));
    if (calls.back() != nullptr) number = std::max(number, calls.back()->number);
  }
  std::vector<std::pair<Signature, std::vector<unsigned>>> camps;
  std::vector<unsigned> others;
  for (unsigned rank = 0; rank < calls.size(); ++rank) {
    if (calls[rank] == nullptr || calls[rank]->number != number) {
      others.push_back(rank);
      continue;
    }
    const auto camp = std::find_if(camps.begin(), camps.end(),
                                   [&](const auto& each) { return each.first == *calls[rank]; });
    (camp == camps.end() ? camps.emplace_back(*calls[rank], 0) : *camp).second.push_back(rank);
  }
  if (camps.size() < 2) return std::nullopt;
  // The cost model's choice differs whenever the rest does, and would only distract then.
  std::map<std::string, unsigned> spellings;
  for (const auto& camp : camps) ++spellings[describe(camp.first)];
  Clauses clauses;
  for (const auto& [call, ranks] : camps)
    clauses.add(name_ranks(ranks) + " called " + describe(call, spellings[describe(call)] > 1));
  if (!others.empty()) clauses.add("nothing is known yet of " + name_ranks(others));
  return Verdict{ErrorCode::mismatch,
                 fmt::format("the ranks disagree on collective {}: {}", number, clauses.text()),
                 others.empty()};
}

std::optional<Verdict> find_differing_pair(Witnesses witnesses) {
  for (unsigned rank = 0; rank < witnesses.size(); ++rank) {
    for (const Signature& call : witnesses[rank].state.pending) {
      if (call.collective != Collective::send || call.root >= witnesses.size()) continue;
      const Signature wanted = counterpart(call, rank);
      const Signature* other = in_sequence(witnesses[call.root].state.pending, wanted);
      if (other == nullptr || other->number != call.number || *other == wanted) continue;
      return Verdict{ErrorCode::mismatch,
                     fmt::format("two ranks disagree on their message {}: rank {} called {}; rank "
                                 "{} called {}",
                                 call.number, rank, describe(call), call.root, describe(*other))};
    }
  }
  return std::nullopt;
}

Verdict blame_absence(Witnesses witnesses, unsigned needed) {
  Clauses clauses;
  for (unsigned rank = 0; rank < witnesses.size(); ++rank) {
    if (rank == needed || witnesses[rank].presence == Presence::died)
      clauses.add(describe_absence(rank, witnesses[rank]));
  }
  return {ErrorCode::unavailable, clauses.text()};
}

/// A rank cannot have finished a collective that it, or any other, had not made when it went.
std::optional<Verdict> find_missing_rank(Witnesses witnesses) {
  Signature call{.collective = Collective::barrier};
  for (const Witness& witness : witnesses) {
    const Signature* pending = in_sequence(witness.state.pending, call);
    if (pending != nullptr && witness.presence == Presence::here)
      call.number = std::max(call.number, pending->number);
  }
  unsigned losses = 0;
  for (const Witness& witness : witnesses) {
    if (call.number != 0 && !has_made(witness, call))
      losses = std::max(losses, witness.losses_before);
  }
  for (unsigned rank = 0; call.number != 0 && rank < witnesses.size(); ++rank) {
    const Witness& witness = witnesses[rank];
    if (witness.presence == Presence::left ? !has_made(witness, call)
                                           : witness.loss != 0 && witness.loss <= losses)
      return blame_absence(witnesses, rank);
  }
  return std::nullopt;
}

std::optional<Verdict> find_trouble(Witnesses witnesses) {
  std::optional<Verdict> verdict;
  for (unsigned rank = 0; rank < witnesses.size(); ++rank) {
    for (const protocol::Trouble& trouble : witnesses[rank].state.troubles) {
      if (trouble.code == ErrorCode::unavailable && trouble.peer < witnesses.size() &&
          witnesses[trouble.peer].presence != Presence::here)
        return blame_absence(witnesses, trouble.peer);
      // One end's reason is often only that the other has given up.
      if (!verdict || verdict->code == ErrorCode::unavailable)
        verdict = Verdict{trouble.code, describe_trouble(rank, trouble), false};
    }
  }
  return verdict;
}

/// A blocked rank makes no call until another has made one. Those whose other is blocked too, and
/// so on without end, never will.
std::optional<Verdict> find_circle(Witnesses witnesses) {
  std::vector<bool> is_stuck;
  for (const Witness& witness : witnesses)
    is_stuck.push_back(witness.presence == Presence::here && !witness.state.blocked.empty());
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (unsigned rank = 0; rank < witnesses.size(); ++rank) {
      if (!is_stuck[rank]) continue;
      const Signature& call = witnesses[rank].state.blocked[0];
      auto [other, end] = partners(witnesses, call);
      while (other < end &&
             (!is_stuck[other] || has_made(witnesses[other], counterpart(call, rank))))
        ++other;
      is_stuck[rank] = other < end;
      has_changed |= other == end;
    }
  }
  std::map<std::string, std::vector<unsigned>> camps;
  for (unsigned rank = 0; rank < witnesses.size(); ++rank) {
    if (is_stuck[rank]) camps[describe(witnesses[rank].state.blocked[0])].push_back(rank);
  }
  if (camps.empty()) return std::nullopt;
  Clauses clauses;
  for (const auto& [call, ranks] : camps) clauses.add(name_ranks(ranks) + " called " + call);
  return Verdict{ErrorCode::mismatch, "the ranks wait for each other: " + clauses.text()};
}

}  // namespace

std::optional<Verdict> judge(Witnesses witnesses) {
  for (const auto find : {find_differing_collectives, find_differing_pair, find_missing_rank,
                          find_trouble, find_circle}) {
    if (auto verdict = find(witnesses)) return verdict;
  }
  return std::nullopt;
}

bool has_dead_partner(Witnesses witnesses, const Signature& call) {
  const auto [first, end] = partners(witnesses, call);
  return std::any_of(witnesses.begin() + first, witnesses.begin() + end,
                     [](const Witness& witness) { return witness.presence == Presence::died; });
}

std::string explain_wait(Witnesses witnesses, unsigned rank, const Signature& call) {
  const auto [first, end] = partners(witnesses, call);
  const Signature wanted = counterpart(call, rank);
  Duration longest{};
  for (unsigned other = first; other < end; ++other)
    longest = std::max(longest, witnesses[other].silence);
  Clauses clauses;
  std::vector<unsigned> late;
  for (unsigned other = first; other < end; ++other) {
    const Witness& witness = witnesses[other];
    // On a busy machine, a healthy rank is silent now and then.
    const bool is_silent = witness.silence > longest / 2;
    if (witness.presence == Presence::died || is_silent ||
        (witness.presence == Presence::left && !has_made(witness, wanted))) {
      clauses.add(describe_absence(other, witness));
    } else if (!has_made(witness, wanted)) {
      late.push_back(other);
    }
  }
  if (late.size() == 1) {
    const Witness& witness = witnesses[late[0]];
    const auto& waits =
        witness.state.blocked.empty() ? witness.state.pending : witness.state.blocked;
    clauses.add(fmt::format("{} has not made {}{}", name_rank(late[0], witness.process),
                            is_pairwise(call.collective) ? "the matching call" : "the call",
                            waits.empty() ? "" : ", and is still in " + describe(waits[0])));
  } else if (!late.empty()) {
    clauses.add(name_ranks(late) + " have not made the call");
  }
  return clauses.empty() ? "every rank has made it, and answers" : clauses.text();
}

std::string describe_absence(unsigned rank, const Witness& witness) {
  const std::string name = name_rank(rank, witness.process);
  if (witness.presence == Presence::here) return name + " does not answer: it is frozen or cut off";
  if (witness.presence == Presence::died)
    return name + " has died, or ended without closing the group";
  return name + " has left the group";
}

std::string describe_trouble(unsigned rank, const protocol::Trouble& trouble) {
  if (trouble.code == ErrorCode::mismatch)
    return fmt::format("rank {} finds that rank {} {}", rank, trouble.peer,
                       printable(trouble.text));
  return fmt::format("the line from rank {} to rank {} has failed: {}", rank, trouble.peer,
                     printable(trouble.text));
}

}  // namespace farspan::collective
