#include "tools/demo/demo.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "farspan/pool.hpp"
#include "tools/demo/baseline.hpp"
#include "tools/demo/far_copy.hpp"
#include "tools/demo/gpu_search.hpp"
#include "tools/demo/host_search.hpp"
#include "tools/demo/nodes.hpp"
#include "tools/demo/plan.hpp"

namespace farspan::demo {
namespace {

using Unit = Observer::Unit;

constexpr std::uint64_t kMaxPasses = 1000;
/// What a process takes beside frames and a copy of the matrix.
constexpr std::uint64_t kProcessBytes = 64_MiB;
/// Device memory for the queries and workspaces of both searches.
constexpr std::uint64_t kGpuWorkBytes = 512_MiB;

void check_count(std::optional<std::uint64_t> count, std::uint64_t most, std::string_view what) {
  if (count && (*count < 1 || *count > most)) {
    fail(ErrorCode::invalid_argument, "the number of {} must be from 1 to {}", what, most);
  }
}

/// It has two ends, and so joins the demo to one node.
bool lays_memif(const Options& options) {
  return !options.pool && options.connect.transport == Transport::dpdk;
}

std::uint64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    std::uint64_t kib = 0;
    if (word == "VmHWM:" && status >> kib) return kib * 1_KiB;
  }
  // Some sandboxes leave the line out.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1_KiB;
}

/// Gives the calling thread its CPUs back.
class CpuKeeper {
 public:
  CpuKeeper() = default;
  CpuKeeper(const CpuKeeper&) = delete;
  CpuKeeper& operator=(const CpuKeeper&) = delete;
  ~CpuKeeper() { run_on(cpus_); }

 private:
  Cpus cpus_ = allowed_cpus();
};

class Demo {
 public:
  Demo(const Options& options, const Matrix& matrix, Observer& observer)
      : options_(options),
        matrix_(matrix),
        shape_(matrix.shape()),
        observer_(observer),
        report_{
            .shape = shape_,
            .tensor = matrix.tensor(),
            .redundancy = options.redundancy.value_or(
                options.pool || lays_memif(options) ? Redundancy() : erasure(2, 1)),
            .budget_bytes = choose_budget(shape_, options.budget),
            .cpus = split_cpus(allowed_cpus()),
            .neighbours = static_cast<std::uint32_t>(std::min(options.neighbours, shape_.rows))},
        baseline_(matrix, report_.neighbours, report_.cpus.computation) {}

  Report run() {
    const CpuKeeper keeper;
    // The nodes, and the threads of the pool and of the CUDA driver, inherit these CPUs.
    run_on(report_.cpus.transfer);
    choose_device();
    check_memory(memory_need(), memory_limits().available_bytes,
                 options_.file ? "use a smaller file" : "ask for less data with --size");
    baseline_.start_loading(report_.device, report_.local_memory);

    ConnectOptions connect_options = options_.connect;
    if (!options_.pool) start_nodes(connect_options);
    report_.pool = nodes_ ? nodes_->url() : *options_.pool;
    connect_options.transport = connect_options.transport.value_or(Transport::tcp);
    if (nodes_) {
      // They are its own, and have no secret.
      connect_options.token_file = connect_options.secret_file = "";
      connect_options.tls_data = false;
    }
    Pool pool = connect(report_.pool, connect_options);
    run_on(report_.cpus.computation);

    observer_.begin(fmt::format("reserving {} in the pool", format_size(shape_.bytes())), 0,
                    Unit::other);
    Region region = pool.create_scratch(shape_.bytes(), {.redundancy = report_.redundancy});
    observer_.begin("loading the matrix", shape_.bytes(), Unit::bytes);
    upload(matrix_, region, [&](std::uint64_t done) { observer_.advance(done); });
    baseline_.finish_loading();

    measure(pool, region);
    report_.paths = pool.paths();
    region.close();
    report_.peak_memory_bytes = peak_memory();
    return report_;
  }

 private:
  [[nodiscard]] std::uint64_t frame_bytes() const {
    return std::min(report_.budget_bytes, shape_.bytes());
  }

  void choose_device() {
    report_.processor = host_kernels().front().name;
    report_.device_reason = "as asked";
    if (options_.device) {
      if (!options_.device->is_host()) use_gpu(*options_.device);
      return;
    }
    try {
      use_gpu("cuda:0");
      report_.device_reason = "the first GPU";
    } catch (const Error& error) {
      report_.device_reason = error.what();
    }
  }

  void use_gpu(Device device) {
    // The child tries first, so that a driver that is of no use stays out of this process.
    baseline_.check_gpu(device);
    const Gpu gpu = open_gpu(device);
    if (gpu.free_bytes < frame_bytes()) {
      fail(ErrorCode::no_space, "{} has {} free, less than the budget of {}; lower the budget",
           device.name(), format_size(gpu.free_bytes), format_size(report_.budget_bytes));
    }
    report_.device = device;
    report_.processor = gpu.name;
    const bool fits = shape_.bytes() + frame_bytes() + kGpuWorkBytes <= gpu.free_bytes;
    report_.local_memory = fits ? device : Device();
  }

  [[nodiscard]] MemoryNeed memory_need() const {
    MemoryNeed need{.work = 2 * kProcessBytes};
    if (!options_.pool || options_.pool == "embedded") {
      need.nodes = node_need().memory_used();
    }
    if (report_.local_memory.is_host()) need.local_copy = shape_.bytes();
    if (report_.device.is_host()) need.work += frame_bytes();
    need.work += 2 * options_.queries.value_or(0) * bytes_per_query(shape_, report_.neighbours);
    return need;
  }

  [[nodiscard]] Nodes::Need node_need() const {
    return {shape_.bytes(), report_.redundancy, lays_memif(options_)};
  }

  void start_nodes(ConnectOptions& client) {
    const Nodes::Need need = node_need();
    observer_.begin(need.is_single ? "starting a node on memif"
                                   : fmt::format("starting {} nodes", need.count()),
                    0, Unit::other);
    std::vector<std::string> flags;
    if (need.is_single) flags = lay_memif(client);
    const bool over_rdma = client.transport == Transport::rdma;
    flags.insert(flags.end(),
                 {"--log-level", log::enabled(log::Level::debug) ? "debug" : "error",
                  "--rdma-devices", over_rdma ? client.rdma_devices.value_or("auto") : "off"});
    nodes_.emplace(need, flags);
  }

  void measure(const Pool& pool, const Region& region) {
    report_.chunk_bytes = choose_chunk_bytes(shape_, report_.budget_bytes, report_.device);
    const StreamOptions stream{.device = report_.device,
                               .budget = report_.budget_bytes,
                               .chunk_bytes = report_.chunk_bytes};
    Contenders contenders{.local = [&](std::uint32_t count) { return baseline_.search(count); },
                          .transfer = [&] { return drain_stream(region, stream); }};

    observer_.begin(options_.queries ? "warming up" : "calibrating", 0, Unit::other);
    contenders.transfer();  // The first opens connections and pins memory.
    const Duration transfer = typical_time(contenders.transfer);
    choose_queries(contenders, transfer);
    const Queries queries(matrix_, report_.queries);
    const auto search = make_search(report_.device, shape_, queries, report_.neighbours);
    contenders.streamed = [&] { return search_stream(region, shape_, stream, *search); };

    const std::uint64_t passes = options_.passes.value_or(choose_passes(transfer));
    observer_.begin(fmt::format("timing {} pass{}", passes, passes == 1 ? "" : "es"), passes,
                    Unit::other);
    Answers answers;
    while (report_.passes.size() < passes) {
      report_.passes.push_back(run_pass(contenders, report_.queries, answers));
      observer_.advance(report_.passes.size());
    }
    report_.summary = summarise(report_.passes);
    report_.first_query_row = queries.row(0);
    report_.first_answer.assign(answers.begin(), answers.begin() + report_.neighbours);
    if (!nodes_ || report_.redundancy.extra() == 0) return;

    const std::string victim = nodes_->busiest(pool.paths());
    observer_.begin("searching again, and killing node " + victim, shape_.bytes(), Unit::bytes);
    // Early enough that most of the data has yet to be asked for.
    const std::uint64_t moment = report_.budget_bytes < shape_.bytes() / 4 ? shape_.bytes() / 4 : 0;
    bool is_killed = false;
    const Turn turn = search_stream(region, shape_, stream, *search, [&](std::uint64_t done) {
      if (done >= moment && !std::exchange(is_killed, true)) nodes_->kill(victim);
      observer_.advance(done);
    });
    report_.loss = {victim, turn.time, turn.answers == answers};
  }

  void choose_queries(const Contenders& contenders, Duration transfer) {
    if (options_.queries) {
      report_.queries = *options_.queries;
      report_.queries_reason = "as asked";
      return;
    }
    const std::uint32_t most = most_queries(shape_, report_.neighbours, report_.device);
    report_.queries = calibrate(contenders, transfer, report_.device.is_host() ? 32 : 1024, most);
    if (report_.queries == most) {
      report_.queries_reason =
          most == shape_.rows ? "one for each row" : "as many as fit beside the budget";
    } else if (report_.queries == 1) {
      report_.queries_reason = "one takes about as long as transfer, or longer";
    } else {
      report_.queries_reason = fmt::format(
          "calibrated for computation to take {} times as long as transfer", kAimedRatio);
    }
  }

  const Options& options_;
  const Matrix& matrix_;
  const Shape shape_;
  Observer& observer_;
  Report report_;
  Baseline baseline_;
  std::optional<Nodes> nodes_;
};

}  // namespace

Report run(const Options& options, Observer& observer) {
  check_count(options.queries, kMaxQueries, "queries");
  check_count(options.neighbours, kMaxNeighbours, "neighbours");
  check_count(options.passes, kMaxPasses, "passes");
  if (lays_memif(options) &&
      (options.connect.dpdk_port || options.redundancy.value_or(Redundancy()).pieces() != 1)) {
    fail(ErrorCode::invalid_argument,
         "over DPDK the demo starts one node, on a memif of its own; for another port or for "
         "redundancy, give --pool");
  }
  const auto matrix = options.file ? open_matrix(*options.file) : generate_matrix(options.size);
  return Demo(options, *matrix, observer).run();
}

}  // namespace farspan::demo
