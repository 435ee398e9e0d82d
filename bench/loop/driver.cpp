#include "loop/driver.hpp"

#include <iostream>

#include "loop/loop.hpp"

namespace farspan::bench {
namespace {

using std::chrono::nanoseconds;

Cell parse_cell(Words& words) {
  return {.op = words.either("read", "write") ? Op::read : Op::write,
          .size = words.next<std::size_t>("a block size"),
          .depth = words.next<unsigned>("a depth"),
          .items = words.next<unsigned>("a number of items"),
          .group = words.next<unsigned>("a group size")};
}

Turn parse_turn(Words& words) {
  return {.cell = parse_cell(words),
          .latency = words.either("latency", "throughput"),
          .warm_up = nanoseconds(words.next<std::int64_t>("the warm-up in nanoseconds")),
          .length = nanoseconds(words.next<std::int64_t>("the length in nanoseconds")),
          .seed = words.next<std::uint64_t>("a seed")};
}

void obey(Loop& loop, Words command) {
  if (command.either("prepare", "run")) {
    loop.prepare(parse_cell(command));
    answer("done:");
  } else {
    const Measurement result = loop.run(parse_turn(command));
    answer(fmt::format("done: {} {} {}", result.blocks, nanoseconds(result.elapsed).count(),
                       nanoseconds(result.median_latency).count()));
  }
}

}  // namespace

bool Words::either(std::string_view yes, std::string_view no) {
  const std::string choice = fmt::format("{} or {}", yes, no);
  const std::string word = next(choice);
  if (word != yes && word != no) {
    fail(ErrorCode::invalid_argument, "expected {}, not {}", choice, word);
  }
  return word == yes;
}

int run_program(int argc, char** argv, const std::function<void(Words&)>& body) {
  std::string line;
  for (int i = 1; i < argc; ++i) line.append(argv[i]).append(" ");
  try {
    Words arguments(line);
    body(arguments);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}

void answer(std::string_view line) { std::cout << line << '\n' << std::flush; }

void announce(std::string_view text) { answer(fmt::format("ready {}", text)); }

void take_turns(Contender& contender, std::uint64_t working_set) {
  Loop loop(contender, working_set);
  announce(contender.version());
  for (std::string line; std::getline(std::cin, line);) obey(loop, Words(line));
}

}  // namespace farspan::bench
