#include <memory>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "tools/bench_io/bench_io.hpp"

namespace farspan::cli {
namespace {

Mode parse_op(std::string_view text) {
  if (text == "read") return Mode::read;
  if (text == "write") return Mode::write;
  fail(ErrorCode::invalid_argument, "{} is neither read nor write", quote(text));
}

struct BenchIo : Client {
  bench_io::Options options;
  Duration duration = 3s;

  int run() {
    bench_io::check(options);
    if (duration <= 0s) fail(ErrorCode::invalid_argument, "--seconds must be more than 0");
    Pool pool = connect();

    std::optional<Progress> progress(std::in_place, "reserving");
    bench_io::Benchmark benchmark(pool, options);
    progress.emplace("preparing", 2 * benchmark.working_set());
    benchmark.prepare([&](std::uint64_t done) { progress->set(done); });
    progress.emplace(fmt::format("measuring for {}:", format_duration(duration)));
    const bench_io::Result result = benchmark.run(duration);
    progress.reset();

    explain_transport(pool);
    report(result, benchmark.working_set(), pool);
    return kFine;
  }

  void report(const bench_io::Result& result, std::uint64_t working_set, const Pool& pool) const {
    const std::vector<Path> paths = pool.paths();
    const std::string_view op = options.op == Mode::read ? "read" : "write";
    const double ops_per_s = static_cast<double>(result.operations) / to_seconds(result.elapsed);
    const double gb_per_s = ops_per_s * static_cast<double>(options.size) / 1e9;
    const auto microseconds = [](Duration time) {
      return std::chrono::duration<double, std::micro>(time).count();
    };
    if (json) {
      print_json({{"op", op},
                  {"size_bytes", options.size},
                  {"depth", options.depth},
                  {"working_set_bytes", working_set},
                  {"redundancy", options.placement.redundancy.name()},
                  {"device", options.device.name()},
                  {"operations", result.operations},
                  {"seconds", to_seconds(result.elapsed)},
                  {"gb_per_s", gb_per_s},
                  {"ops_per_s", ops_per_s},
                  {"p50_us", microseconds(result.p50)},
                  {"p99_us", microseconds(result.p99)},
                  {"transport", transports_used(paths)},
                  {"paths", paths_json(paths)},
                  {"routes", routes_json(pool.routes())}});
      return;
    }
    print(
        fmt::format("{}s of {} at depth {} over {}, buffers on {}, working set {}\n"
                    "{:.2f} GB/s, {:.0f} ops/s, latency p50 {}, p99 {}\n",
                    op, format_size(options.size), options.depth, transports_used(paths),
                    options.device.name(), format_size(working_set), gb_per_s, ops_per_s,
                    format_duration(result.p50), format_duration(result.p99)));
  }
};

void add_io_command(Command& parent) {
  auto bench = std::make_shared<BenchIo>();
  bench_io::Options& options = bench->options;
  Command& command =
      parent.add_command("io", "Measure reads or writes at random places of a region");
  command.details = "It uses a scratch region of its own, and leaves nothing in the pool.";
  command.examples = {"farspan bench io --op read --size 4KiB --depth 32 --pool embedded",
                      "farspan bench io --op write --size 1MiB --depth 4 --transport tcp --json",
                      "farspan bench io --op read --size 16MiB --depth 4 --device cuda:0"};
  command.add({.name = "--op",
               .placeholder = "read|write",
               .help = "What to measure",
               .fallback = "read",
               .assign = [&options](std::string_view text) { options.op = parse_op(text); }});
  command.add({.name = "--size",
               .placeholder = "SIZE",
               .help = "The bytes of one transfer",
               .fallback = "1MiB",
               .assign = size_into(options.size)});
  command.add({.name = "--depth",
               .placeholder = "N",
               .help = "How many transfers are under way at once",
               .fallback = std::to_string(options.depth),
               .assign = count_into(options.depth)});
  command.add({.name = "--seconds",
               .placeholder = "S",
               .help = "How long to measure",
               .fallback = fmt::format("{}", to_seconds(bench->duration)),
               .assign = duration_into(bench->duration)});
  command.add(
      {.name = "--working-set",
       .placeholder = "SIZE",
       .help = "The size of the region; by default 1GiB, or half the pool's free memory if less",
       .assign = [&options](std::string_view text) { options.working_set = parse_size(text); }});
  command.add({.name = "--device",
               .placeholder = "host|cuda:N",
               .help = "Where the buffers are",
               .fallback = options.device.name(),
               .assign = [&options](std::string_view text) { options.device = text; }});
  add_placement(command, options.placement);
  command.add(key_option(options.placement.key, "Encrypt the region with this key"));
  bench->declare(command);
  command.run = [bench] { return bench->run(); };
}

}  // namespace

void add_bench_command(Command& parent) {
  Command& command = parent.add_command("bench", "Measure a pool, or collectives");
  command.examples = {"farspan bench io --op read --size 1MiB --depth 4 --pool embedded"};
  add_io_command(command);
  add_paths_command(command);
  add_collective_command(command);
}

}  // namespace farspan::cli
