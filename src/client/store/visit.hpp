#pragma once

#include <functional>
#include <list>

#include "client/store/cutter.hpp"
#include "client/store/roll.hpp"
#include "protocol/values.hpp"

namespace farspan::client {

/// One thing to do with one entry.
struct Task {
  enum class Kind { ask, get, put };

  Kind kind = Kind::ask;
  /// Without its part. The seed is set for every kind.
  protocol::ValueRequest request{};
  /// The caller's memory, by offsets in what the entry holds of the value. For a put they are all
  /// of it.
  std::span<const Item> spans{};
};

/// How that has ended.
struct Verdict {
  /// Nothing for a miss.
  protocol::ValueFacts facts{};
  /// Of a get that has found an entry: it has not the size or the ranges that were asked for.
  bool is_misfit = false;
  unsigned copies = 0;
  std::optional<Error> error{};
};

/// Whether a visit is given up soon if its node falls silent.
struct Fallback {
  bool exists = false;
  /// If set, only once this is.
  const bool* has_answered = nullptr;

  [[nodiscard]] bool is_sure() const {
    return exists && (has_answered == nullptr || *has_answered);
  }
};

/// A task at one node. It is carried out in parts, and ends with the last that has been started.
struct Visit {
  Task task;
  Keeper* keeper = nullptr;
  Fallback fallback;
  std::function<void(Verdict&)> then;

  Verdict verdict{};
  std::optional<Cutter> cutter{};
  /// It needs no more parts.
  bool is_decided = false;
  bool is_queued = true;
  bool has_begun = false;
  std::size_t parts = 0;
  unsigned refusals = 0;
  std::list<Visit>::iterator self{};
};

}  // namespace farspan::client
