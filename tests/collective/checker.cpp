#include "collective/checker.hpp"

#include <fmt/core.h>

#include <bit>
#include <unordered_map>

#include "collective/program.hpp"
#include "collective/signature.hpp"

namespace farspan::test {
namespace {

using namespace collective;
using Kind = Place::Kind;

/// Sets of ranks, which never change and are known by their numbers. Number R is rank R alone.
class RankSets {
 public:
  explicit RankSets(unsigned size)
      : words_((size + 63) / 64), bits_(size * words_), counts_(size, 1) {
    for (unsigned rank = 0; rank < size; ++rank)
      bits_[rank * words_ + rank / 64] = 1UL << rank % 64;
  }

  [[nodiscard]] unsigned count(unsigned set) const { return counts_[set]; }

  unsigned unite(unsigned a, unsigned b) {
    unsigned count = 0;
    for (std::size_t word = 0; word < words_; ++word) {
      bits_.push_back(bits_[a * words_ + word] | bits_[b * words_ + word]);
      count += std::popcount(bits_.back());
    }
    if (count == counts_[a] || count == counts_[b]) {
      bits_.resize(bits_.size() - words_);
      return count == counts_[a] ? a : b;
    }
    counts_.push_back(count);
    return counts_.size() - 1;
  }

 private:
  const std::size_t words_;
  std::vector<std::uint64_t> bits_;
  std::vector<unsigned> counts_;
};

struct Symbol {
  bool is_set = false;
  /// How often each of its terms has been divided.
  std::uint8_t divisions = 0;
  unsigned part = 0;
  unsigned ranks = 0;
  /// Of the expression, in which only the two operands of one addition commute.
  std::uint64_t digest = 0;
};

struct Wrong {
  std::string what;
};

class Checker {
 public:
  Checker(const Seating& seating, const Shape& shape, bool in_place, void (*tamper)(Schedule&))
      : shape_(shape), size_(seating.size()), in_place_(in_place), sets_(size_) {
    for (unsigned rank = 0; rank < size_; ++rank) {
      Schedule schedule = make_schedule(seating, shape, rank);
      if (tamper != nullptr && rank == size_ / 2) tamper(schedule);
      const Program program(std::move(schedule));
      Rank& own = ranks_.emplace_back(Rank{program.schedule.steps});
      for (const auto& needs : program.needs) {
        for (const Program::Need need : needs) {
          if (need.lag == 0) own.needs.push_back(need.step);
        }
        own.need_ends.push_back(own.needs.size());
      }
      parts_ = program.schedule.parts;
      own.places.resize(4 * std::size_t{parts_});
      for (unsigned part = 0; part < parts_; ++part) {
        if (has_input(rank, part)) at(own, {Kind::input}, part) = {true, 0, part, rank, rank + 1UL};
      }
    }
  }

  void run() {
    for (unsigned round = 0, busy = size_; busy != 0; ++round) {
      for (const bool sends : {true, false}) {
        for (unsigned rank = 0; rank < size_; ++rank) take_steps(rank, round, sends);
      }
      if (!lines_.empty()) throw Wrong{fmt::format("a message of round {} is not received", round)};
      busy = std::count_if(ranks_.begin(), ranks_.end(),
                           [](const Rank& rank) { return rank.heard.size() < rank.steps.size(); });
    }
    for (unsigned rank = 0; rank < size_; ++rank) check_end(rank);
  }

 private:
  struct Rank {
    std::vector<Step> steps;
    std::vector<unsigned> needs{};
    std::vector<unsigned> need_ends{};
    /// For each step so far, the ranks that have certainly made the call once it is done.
    std::vector<unsigned> heard{};
    std::vector<Symbol> places{};
  };
  struct Message {
    Symbol symbol;
    bool is_word = false;
    unsigned heard = 0;
  };

  [[nodiscard]] bool is(Collective collective) const { return shape_.collective == collective; }

  [[nodiscard]] bool has_input(unsigned rank, unsigned part) const {
    if (is(Collective::all_gather) || is(Collective::gather)) return part == rank;
    return (!is(Collective::broadcast) && !is(Collective::scatter)) || rank == shape_.root;
  }

  [[nodiscard]] bool has_output(unsigned rank, unsigned part) const {
    if (is(Collective::reduce_scatter) || is(Collective::scatter)) return part == rank;
    if (is(Collective::reduce) || is(Collective::gather)) return rank == shape_.root;
    return !is(Collective::barrier);
  }

  Symbol& at(Rank& rank, Place place, unsigned part) const {
    const bool is_shared = place.kind == Kind::output && (in_place_ || is(Collective::broadcast));
    return rank.places[4 * part + static_cast<unsigned>(is_shared ? Kind::input : place.kind) - 1];
  }

  void take_steps(unsigned rank, unsigned round, bool sends) {
    Rank& own = ranks_[rank];
    for (std::size_t index = own.heard.size(); index < own.steps.size(); ++index) {
      const Step& step = own.steps[index];
      if (step.round > round || (sends && !step.to.is_peer())) return;
      unsigned heard = rank;
      for (unsigned need = index == 0 ? 0 : own.need_ends[index - 1]; need < own.need_ends[index];
           ++need)
        heard = sets_.unite(heard, own.heard.at(own.needs[need]));
      take_step(rank, step, heard);
      own.heard.push_back(heard);
    }
  }

  void take_step(unsigned rank, const Step& step, unsigned& heard) {
    const auto refuse = [&](const char* what) {
      throw Wrong{fmt::format("rank {}, round {}, part {}: {}", rank, step.round, step.part, what)};
    };
    const auto read = [&](Place place) {
      const Symbol symbol = at(ranks_[rank], place, step.part);
      if (!symbol.is_set) refuse("it reads what is not there");
      return symbol;
    };
    Symbol symbol;
    if (step.from.is_peer()) {
      const auto line = lines_.find(std::uint64_t{step.from.peer} << 32U | rank);
      if (line == lines_.end()) refuse("nothing is sent for this receive");
      const Message message = line->second.second[line->second.first++];
      if (line->second.first == line->second.second.size()) lines_.erase(line);
      if (message.is_word != step.is_word()) refuse("it takes word for data, or the reverse");
      symbol = message.symbol;
      heard = sets_.unite(heard, message.heard);
    } else if (!step.is_word()) {
      symbol = read(step.from);
    }
    if (step.with.kind != Kind::none) {
      const Symbol other = read(step.with);
      const unsigned both = sets_.unite(symbol.ranks, other.ranks);
      if (sets_.count(both) != sets_.count(symbol.ranks) + sets_.count(other.ranks))
        refuse("it adds a contribution twice");
      if (other.part != symbol.part || other.divisions != symbol.divisions)
        refuse("it adds unlike things");
      symbol.ranks = both;
      symbol.digest = std::rotl((symbol.digest + other.digest) * 0x9E3779B97F4A7C15U, 23) + 1;
    }
    symbol.divisions += step.divides ? 1 : 0;
    if (step.to.is_peer()) {
      lines_[std::uint64_t{rank} << 32U | step.to.peer].second.push_back(
          {symbol, step.is_word(), heard});
    } else if (!step.is_word()) {
      if (step.to.kind == Kind::input ||
          (step.to.kind == Kind::output && !has_output(rank, step.part)))
        refuse("it writes where it may not");
      at(ranks_[rank], step.to, step.part) = symbol;
    }
  }

  void check_end(unsigned rank) {
    unsigned heard = rank;
    for (const unsigned each : ranks_[rank].heard) heard = sets_.unite(heard, each);
    if (sets_.count(heard) != size_) throw Wrong{fmt::format("rank {} lacks word of some", rank)};
    for (unsigned part = 0; part < parts_; ++part) {
      if (!has_output(rank, part)) continue;
      const Symbol& symbol = at(ranks_[rank], {Kind::output}, part);
      const bool is_rooted = is(Collective::broadcast) || is(Collective::scatter);
      const bool has_terms = reduces(shape_.collective)
                                 ? sets_.count(symbol.ranks) == size_
                                 : symbol.ranks == (is_rooted ? shape_.root : part);
      const bool is_like_first = !is(Collective::all_reduce) ||
                                 symbol.digest == at(ranks_[0], {Kind::output}, part).digest;
      if (!symbol.is_set || !has_terms || !is_like_first ||
          symbol.part != (is(Collective::all_to_all) ? rank : part) ||
          symbol.divisions != (shape_.divides == Shape::Divides::nothing ? 0 : 1))
        throw Wrong{fmt::format("part {} of rank {} is wrong at the end", part, rank)};
    }
  }

  const Shape shape_;
  const unsigned size_;
  const bool in_place_;
  unsigned parts_ = 0;
  RankSets sets_;
  std::vector<Rank> ranks_;
  /// By sender and receiver: how many messages of this round have been taken, and all of them.
  std::unordered_map<std::uint64_t, std::pair<std::size_t, std::vector<Message>>> lines_;
};

}  // namespace

Seating make_seating(unsigned size, unsigned per_host, unsigned per_socket, bool is_dealt,
                     unsigned rdma_mbit_per_s) {
  const unsigned hosts = (size + per_host - 1) / per_host;
  std::vector<protocol::RankCard> cards;
  for (unsigned rank = 0; rank < size; ++rank) {
    const unsigned host = is_dealt ? rank % hosts : rank / per_host;
    const unsigned socket = (is_dealt ? rank / hosts : rank % per_host) / per_socket;
    cards.push_back({.rank = rank,
                     .size = size,
                     .machine = host,
                     .place = {std::to_string(host), std::to_string(socket)},
                     .rdma_mbit_per_s = rdma_mbit_per_s});
  }
  return Seating(std::move(cards));
}

std::string check_schedules(const Seating& seating, const Shape& shape, bool in_place,
                            void (*tamper)(Schedule&)) {
  try {
    Checker(seating, shape, in_place, tamper).run();
    return {};
  } catch (const Wrong& wrong) {
    return wrong.what;
  }
}

}  // namespace farspan::test
