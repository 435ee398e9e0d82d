#include "stores/loop.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <numeric>
#include <random>

#include "base/units.hpp"
#include "loop/driver.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

/// Off the clock, a batch has at most this many keys.
constexpr std::size_t kUntimedBatch = 256;

StoreTurn parse_turn(Words& words) {
  const std::string verb = words.next("get, put or exists");
  if (verb != "get" && verb != "put" && verb != "exists") {
    fail(ErrorCode::invalid_argument, "expected get, put or exists, not {}", verb);
  }
  const Verb lookup = verb == "get" ? Verb::get : Verb::exists;
  return {.verb = verb == "put" ? Verb::put : lookup,
          .keys = words.next<std::uint64_t>("a number of keys"),
          .batch = words.next<unsigned>("a batch size"),
          .depth = words.next<unsigned>("a depth"),
          .seed = words.next<std::uint64_t>("a seed"),
          .keep = words.either("keep", "remove")};
}

void check(std::span<const std::byte> value, std::uint64_t position, std::string_view key) {
  if (!has_pattern(value, position)) fail(ErrorCode::corrupt, "key {} has the wrong bytes", key);
}

}  // namespace

StoreLoop::StoreLoop(StoreClient& client, std::span<std::byte> arena)
    : client_(client), arena_(arena) {}

std::size_t StoreLoop::places(unsigned batch) const {
  return arena_.size() / value_bytes_ / batch * batch;
}

std::span<std::byte> StoreLoop::place(std::size_t index) const {
  return arena_.subspan(index * value_bytes_, value_bytes_);
}

void StoreLoop::name_keys() {
  names_.resize(numbers_.size() * kKeyBytes);
  keys_.clear();
  char* name = names_.data();
  for (const std::uint64_t number : numbers_) {
    fmt::format_to(name, "{:016x}{:016x}", (number + 1) * 0x9E37'79B9'7F4A'7C15U, number);
    keys_.emplace_back(name, kKeyBytes);
    name += kKeyBytes;
  }
}

void StoreLoop::choose_range(std::uint64_t first, std::uint64_t count) {
  numbers_.resize(count);
  std::iota(numbers_.begin(), numbers_.end(), first);
  name_keys();
}

void StoreLoop::choose_at_random(std::uint64_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<bool> taken(stored_);
  numbers_.clear();
  while (numbers_.size() < count) {
    const std::uint64_t number = random() % stored_;
    if (!taken[number]) numbers_.push_back(number);
    taken[number] = true;
  }
  name_keys();
}

Duration StoreLoop::pass(Verb verb, std::size_t first, unsigned batch, unsigned depth) {
  const std::size_t batches = divide_up(keys_.size() - first, batch);
  const std::size_t room = places(batch);
  std::array<Request, kMaxDepth> ring{};
  const auto began = Clock::now();
  for (std::size_t step = 0; step < batches + depth; ++step) {
    const unsigned slot = step % depth;
    if (step >= depth) client_.wait(slot, ring[slot]);
    if (step >= batches) continue;
    const std::size_t at = first + step * batch;
    ring[slot] = {verb,
                  std::span(keys_).subspan(at, std::min<std::size_t>(batch, keys_.size() - at)),
                  place(at % room).data(), value_bytes_};
    client_.start(slot, ring[slot]);
  }
  return Clock::now() - began;
}

void StoreLoop::sweep(Verb verb) {
  if (stored_ == 0) return;
  const unsigned batch = std::min(kUntimedBatch, places(1));
  for (std::uint64_t first = 0; first < stored_; first += places(batch)) {
    choose_range(first, std::min<std::uint64_t>(places(batch), stored_ - first));
    if (verb == Verb::put) {
      fill_pattern(arena_.first(keys_.size() * value_bytes_), first * value_bytes_);
    }
    pass(verb, 0, batch, 1);
  }
}

void StoreLoop::fill(std::size_t value_bytes, std::uint64_t keys) {
  if (value_bytes_ != 0 || value_bytes == 0 || value_bytes % 8 != 0 ||
      value_bytes > arena_.size()) {
    fail(ErrorCode::invalid_argument, "fill once, with values of a multiple of 8 bytes, up to {}",
         format_size(arena_.size()));
  }
  value_bytes_ = value_bytes;
  stored_ = next_fresh_ = keys;
  sweep(Verb::put);
}

Duration StoreLoop::look_up(const StoreTurn& turn) {
  if (turn.keys > stored_) {
    fail(ErrorCode::invalid_argument, "cannot look up {} of {} keys", turn.keys, stored_);
  }
  choose_at_random(turn.keys, turn.seed);
  if (turn.verb == Verb::exists) return pass(turn.verb, 0, turn.batch, turn.depth);

  const std::size_t room = places(turn.batch);
  const std::size_t used = std::min(room, keys_.size());
  std::memset(arena_.data(), 0, used * value_bytes_);
  const Duration elapsed = pass(turn.verb, 0, turn.batch, turn.depth);
  for (std::size_t i = keys_.size() - used; i < keys_.size(); ++i) {
    check(place(i % room), numbers_[i] * value_bytes_, keys_[i]);
  }
  return elapsed;
}

Duration StoreLoop::put(const StoreTurn& turn) {
  sweep(Verb::remove);
  stored_ = 0;
  choose_range(next_fresh_, turn.keys);
  const std::uint64_t position = next_fresh_ * value_bytes_;
  next_fresh_ += turn.keys;
  const std::size_t room = places(turn.batch);
  const auto used = arena_.first(std::min(room, keys_.size()) * value_bytes_);
  fill_pattern(used, position);
  const Duration elapsed = pass(Verb::put, 0, turn.batch, turn.depth);

  std::memset(used.data(), 0, used.size());
  const std::size_t first = round_up(keys_.size() - used.size() / value_bytes_, turn.batch);
  pass(Verb::get, first, turn.batch, 1);
  for (std::size_t i = first; i < keys_.size(); ++i) {
    check(place(i % room), position + i % room * value_bytes_, keys_[i]);
  }
  if (!turn.keep) pass(Verb::remove, 0, std::min(kUntimedBatch, places(1)), 1);
  return elapsed;
}

Duration StoreLoop::run(const StoreTurn& turn) {
  if (value_bytes_ == 0 || turn.batch == 0 || turn.depth == 0 || turn.depth > kMaxDepth ||
      std::uint64_t{turn.batch} * turn.depth > places(1)) {
    fail(ErrorCode::invalid_argument, "a turn follows a fill, with 1 to {} batches that fit in {}",
         kMaxDepth, format_size(arena_.size()));
  }
  const auto measure = turn.verb == Verb::put ? &StoreLoop::put : &StoreLoop::look_up;
  StoreTurn warm_up = turn;
  warm_up.keys = std::min<std::uint64_t>(turn.keys, std::uint64_t{turn.batch} * turn.depth);
  warm_up.seed = ~turn.seed;
  (this->*measure)(warm_up);
  return (this->*measure)(turn);
}

void take_turns(StoreClient& client, std::span<std::byte> arena) {
  StoreLoop loop(client, arena);
  announce(client.version());
  for (std::string line; std::getline(std::cin, line);) {
    Words command(line);
    if (line == "count") {
      loop.require_all();
      answer("done:");
    } else if (command.either("fill", "run")) {
      const auto value_bytes = command.next<std::size_t>("a value's size");
      loop.fill(value_bytes, command.next<std::uint64_t>("a number of keys"));
      answer("done:");
    } else {
      const std::chrono::nanoseconds elapsed = loop.run(parse_turn(command));
      answer(fmt::format("done: {}", elapsed.count()));
    }
  }
}

}  // namespace farspan::bench
