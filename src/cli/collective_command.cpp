#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/launcher.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/collective_report.hpp"
#include "cli/commands.hpp"

namespace farspan::cli {
namespace {

/// By nccl-tests' name or by ours. If it `may_be_all`, "all" is each of them.
template <class Enum>
std::vector<Enum> parse_nccl_names(std::string_view text, Enum first, Enum last, bool may_be_all) {
  std::vector<Enum> all;
  std::string names;
  for (auto number = static_cast<int>(first); number <= static_cast<int>(last); ++number) {
    const Enum each = all.emplace_back(static_cast<Enum>(number));
    if (text == nccl_name(each) || text == to_string(each)) return {each};
    names.append(names.empty() ? "" : ", ").append(nccl_name(each));
  }
  if (may_be_all && text == "all") return all;
  fail(ErrorCode::invalid_argument, "{} is none of {}{}", quote(text), names,
       may_be_all ? ", all" : "");
}

struct BenchCollective {
  bench_collective::Options options;
  GroupSettings settings;
  std::uint64_t least = 32_MiB;
  std::uint64_t most = 32_MiB;
  std::uint64_t step = 1_MiB;
  std::uint64_t factor = 1;
  std::uint64_t gpus = 0;
  std::uint64_t threads = 1;
  std::uint64_t batch = 1;
  std::uint64_t cycles = 1;
  std::uint64_t timing = 1;
  std::uint64_t blocking = 0;
  std::uint64_t parallel = 1;
  bool is_on_gpu = false;
  bool explains = false;
  bool json = false;
  std::string file;

  int run() {
    const std::optional<Launcher> launch = find_launcher();
    if (gpus == 0) gpus = launch || threads > 1 ? 1 : 2;
    check();
    settings = resolve(settings);
    const unsigned own = gpus * threads;
    settings.size = own * (launch ? launch->size : 1);
    if (options.root >= settings.size)
      fail(ErrorCode::invalid_argument, "-r: there is no rank {} in a group of {}", *options.root,
           *settings.size);
    if (options.collective == Collective::send && settings.size == 1U)
      fail(ErrorCode::invalid_argument, "sendrecv takes two ranks or more; give -g 2");
    if (!launch) settings.name = fmt::format("bench-{:x}", random_id());
    std::vector<GroupOptions> joiners;
    for (unsigned index = 0; index < own; ++index) {
      GroupOptions each = settings;
      each.rank = own * (launch ? launch->rank : 0) + index;
      if (is_on_gpu)
        each.device = fmt::format("cuda:{}", own * (launch ? launch->local_rank : 0) + index);
      // A GPU that is missing is told of now, before others wait for its rank.
      (void)describe_rank(*each.rank, each.device);
      joiners.push_back(std::move(each));
    }
    std::vector<std::future<int>> ranks;
    ranks.reserve(own);
    for (const GroupOptions& each : joiners)
      ranks.push_back(std::async(std::launch::async, [&] { return run_rank(each); }));
    int status = kFine;
    for (auto& rank : ranks) status = std::max(status, rank.get());
    return status;
  }

  void check() {
    const auto require = [](bool holds, std::string_view rule) {
      if (!holds) fail(ErrorCode::invalid_argument, "{}", rule);
    };
    require(least <= most, "-b must not be above -e");
    require(factor > 1 || step > 0, "give -f above 1, or -i above 0");
    require(gpus <= 1024 && threads >= 1 && threads <= 1024 / gpus,
            "-t times -g must be from 1 to 1024");
    require(options.iterations >= 1 && batch >= 1 && cycles >= 1,
            "-n, -m and -N must be at least 1");
    require(timing <= 3, "-a must be from 0 to 3");
    for (std::uint64_t size = least; size <= most;) {
      options.sizes.push_back(size);
      require(options.sizes.size() <= 100'000,
              "that is over 100,000 sizes; give -f, or a larger -i");
      const bool overflows = factor > 1 ? __builtin_mul_overflow(size, factor, &size)
                                        : __builtin_add_overflow(size, step, &size);
      if (overflows) break;
      size = std::max<std::uint64_t>(size, 1);
    }
    options.iterations *= batch;
    options.blocks = blocking != 0;
    options.timing = static_cast<bench_collective::Options::Timing>(timing);
  }

  int run_rank(const GroupOptions& own) const {
    Group group = join(own);
    const bool prints = group.rank() == 0 && !json;
    std::vector<RankLine> lines(group.size());
    group.all_gather(std::array{describe_rank(group.rank(), own.device)}, lines, Scalar::uint8)
        .wait();
    if (prints) print(settings_lines() + table_heading(lines));
    std::vector<bench_collective::Row> rows;
    for (std::uint64_t cycle = 0; cycle < cycles; ++cycle) {
      bench_collective::run(group, options, own.device, [&](const bench_collective::Row& row) {
        rows.push_back(row);
        if (prints) print(table_row(row));
        if (group.rank() == 0 && explains) explain(group.explain(options.collective, row.bytes));
      });
    }
    if (group.rank() == 0) report(group, rows);
    return count_wrong(rows) == 0 ? kFine : kFailed;
  }

  [[nodiscard]] std::string settings_lines() const {
    return fmt::format(
        "# farspan bench collective: {}_perf\n# nThread {} nGpus {} minBytes {} maxBytes {} step: "
        "{}({}) warmup iters: {} iters: {} agg iters: {} validation: {} graph: 0\n",
        nccl_name(options.collective), threads, gpus, least, most, factor > 1 ? factor : step,
        factor > 1 ? "factor" : "bytes", options.warm_ups, options.iterations / batch, batch,
        options.checks);
  }

  static void explain(const Choice& choice) {
    note(choice.reason);
    for (const Choice::Estimate& each : choice.estimates)
      note(fmt::format("  {}, {:.1f} us: {}", to_string(each.algorithm), each.microseconds,
                       each.basis));
  }

  void report(const Group& group, const std::vector<bench_collective::Row>& rows) const {
    const std::vector<Path> paths = group.paths();
    const Json all{{"collective", nccl_name(options.collective)},
                   {"ranks", group.size()},
                   {"device", is_on_gpu ? "cuda" : "host"},
                   {"transport", transports_used(paths)},
                   {"rows", rows_json(rows)}};
    print(json ? format_json(all) : table_ending(rows));
    if (!file.empty() && !(std::ofstream(file) << format_json(all) << std::flush))
      fail_errno("write " + quote(file));
    if (settings.transport != Transport::automatic) return;
    std::map<std::string, unsigned> counts;
    for (const Path& path : paths)
      ++counts[fmt::format("{}, since {}", to_string(path.transport), path.reason)];
    for (const auto& [text, count] : counts)
      note(fmt::format("rank 0 reached {} other{} by {}", count, count == 1 ? "" : "s", text));
  }
};

}  // namespace

void add_collective_command(Command& parent) {
  auto bench = std::make_shared<BenchCollective>();
  bench_collective::Options& options = bench->options;
  Command& command = parent.add_command("collective", "Measure a collective, as nccl-tests does");
  command.details =
      "Start it with torchrun --no-python, mpirun or srun, or by itself. Each process has -t times "
      "-g ranks. `farspan doctor` reads its table. The exit status is 1 if a result was wrong.";
  command.examples = {
      "farspan bench collective -b 8 -e 64M -f 2",
      "mpirun -n 8 farspan bench collective all_gather -b 1M -e 1G -f 4 -d bfloat16",
      "srun -N 2 --ntasks-per-node 8 farspan bench collective --device cuda"};
  const auto add = [&](const char* name, const char* placeholder, const char* fallback,
                       const char* help, Assign assign) {
    command.add({.name = name,
                 .placeholder = placeholder,
                 .help = help,
                 .fallback = fallback,
                 .assign = std::move(assign)});
  };
  add("COLLECTIVE", "", "all_reduce",
      "all_reduce, reduce, broadcast, all_gather, reduce_scatter, alltoall, gather, scatter or "
      "sendrecv",
      [&options](std::string_view text) {
        if (text.ends_with("_perf")) text.remove_suffix(5);
        options.collective =
            parse_nccl_names(text, Collective::all_reduce, Collective::send, false)[0];
      });
  add("-b,--minbytes", "SIZE", "32M", "The first size", size_into(bench->least));
  add("-e,--maxbytes", "SIZE", "32M", "The last size", size_into(bench->most));
  add("-i,--stepbytes", "SIZE", "1M", "What each size adds", size_into(bench->step));
  add("-f,--stepfactor", "N", "", "What each size multiplies by, instead",
      count_into(bench->factor));
  add("-g,--ngpus", "N", "", "Ranks for each thread; by default 1 under a launcher, and else 2",
      count_into(bench->gpus));
  add("-t,--nthreads", "N", "1", "Threads; every rank gets one anyway", count_into(bench->threads));
  add("-n,--iters", "N", "20", "Calls that are timed", count_into(options.iterations));
  add("-m,--agg_iters", "N", "1", "A factor on that", count_into(bench->batch));
  add("-w,--warmup_iters", "N", "1", "Calls before them", count_into(options.warm_ups));
  add("-c,--check", "N", "1", "Calls whose results are checked", count_into(options.checks));
  add("-N,--run_cycles", "N", "1", "How often to go through it all", count_into(bench->cycles));
  add("-d,--datatype", "TYPE|all", "float", "Such as half, bfloat16, double or int64",
      [&options](std::string_view text) {
        options.types = parse_nccl_names(text, Scalar::float32, Scalar::uint64, true);
      });
  add("-o,--op", "OP|all", "sum", "sum, prod, min, max or avg", [&options](std::string_view text) {
    options.reductions = parse_nccl_names(text, Reduction::sum, Reduction::average, true);
  });
  add("-r,--root", "RANK|all", "0", "The root", [&options](std::string_view text) {
    std::uint64_t root = 0;
    if (text != "all") count_into(root)(text);
    options.root = std::min<std::uint64_t>(root, UINT32_MAX);
    if (text == "all") options.root.reset();
  });
  add("-a,--average", "0|1|2|3", "1", "Report rank 0's time, the mean, the least or the most",
      count_into(bench->timing));
  add("-z,--blocking", "0|1", "0", "Wait for each call before the next",
      count_into(bench->blocking));
  add("-p,--parallel_init", "0|1", "", "Either way, ranks start in parallel",
      count_into(bench->parallel));
  add("-T,--timeout", "TIME", "", "The same as --group-timeout",
      [&settings = bench->settings](std::string_view text) {
        settings.timeout = parse_duration(text);
      });
  add("-G,--cudagraph", "0", "", "Graphs are not supported", [](std::string_view text) {
    if (text != "0")
      fail(ErrorCode::invalid_argument, "a graph's replay would skip the ranks' agreement");
  });
  for (const char* name : {"-R,--local_register", "-C,--report_cputime"}) {
    add(name, "0", "", "Not supported", [](std::string_view text) {
      if (text != "0") fail(ErrorCode::invalid_argument, "only 0 is supported");
    });
  }
  add("-J,--output_file", "FILE", "", "Also write what --json prints there",
      text_into(bench->file));
  add("--device", "host|cuda", "host", "Where the buffers are; with cuda each rank takes a GPU",
      [&is_on_gpu = bench->is_on_gpu](std::string_view text) {
        if (text != "host" && text != "cuda")
          fail(ErrorCode::invalid_argument, "{} is neither host nor cuda", quote(text));
        is_on_gpu = text == "cuda";
      });
  add("--algorithm", "NAME", "auto", "auto, direct, ring, tree, pat or hierarchical",
      [&options](std::string_view text) {
        options.algorithm = parse_name(text, Algorithm::automatic, Algorithm::hierarchical);
      });
  add("--explain", "", "", "Say on standard error what the cost model expects of each algorithm",
      switch_into(bench->explains));
  command.add_json(bench->json);
  command.add_settings(bench->settings);
  command.run = [bench] { return bench->run(); };
}

}  // namespace farspan::cli
