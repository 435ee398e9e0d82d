// The tuner, as each version of NCCL's interface calls it.

#include <memory>
#include <mutex>

#include "tuning.hpp"

namespace farspan::nccl {
namespace {

constexpr const char* kName = "farspan";

/// Read once, so that files which change while a job runs cannot set its ranks apart.
const Results& results_at(const std::string& paths, const Log& log) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, Results>;
  const std::lock_guard lock(mutex);
  if (!known.contains(paths)) {
    for (const std::string& refusal :
         known.emplace(paths, read_results(paths)).first->second.refusals)
      log.info("ignoring " + refusal, kLogInit | kLogTuning);
  }
  return known.at(paths);
}

/// A rank that went on without the results would choose unlike the others, and hang the job or
/// corrupt its data. So it fails the communicator instead.
Result init_v2(std::size_t ranks, std::size_t nodes, Logger logger, void** context) noexcept {
  const Log log("farspan tuner", logger);
  *context = nullptr;
  const bool is_ready = log.attempt(
      "every rank must read the same FARSPAN_NCCL_RESULTS, so this one stops here", [&] {
        const std::string paths = setting("FARSPAN_NCCL_RESULTS");
        if (paths.empty())
          return log.warn("FARSPAN_NCCL_RESULTS is not set", "every choice is left to NCCL");
        const Results& results = results_at(paths, log);
        if (results.runs.empty())
          log.warn("FARSPAN_NCCL_RESULTS has no run that can be used", "NCCL_DEBUG=INFO says why");
        *context = std::make_unique<Tuning>(results, ranks, nodes, log).release();
      });
  return is_ready ? Result::success : Result::invalid_usage;
}

Result init_v5(void** context, std::uint64_t /*id*/, std::size_t ranks, std::size_t nodes,
               Logger logger, void* /*domains*/, void* /*constants*/) noexcept {
  return init_v2(ranks, nodes, logger, context);
}

/// Version 2 has no table, and NCCL 2.21 runs whatever it is told. So this offers only what is
/// surely there, and never LL128, which corrupts data on some paths.
Result choose_v2(void* context, int collective, std::size_t bytes, int /*has_collnet*/,
                 int has_nvls, int pipelined, int* algorithm, int* protocol,
                 int* /*channels*/) noexcept {
  if (context == nullptr) return Result::success;
  Tuning& tuning = *static_cast<Tuning*>(context);
  constexpr int kAllReduce = 4;
  constexpr unsigned kTree = 0, kRing = 1, kNvls = 4, kNvlsTree = 5, kLl = 0, kSimple = 2;
  std::array<float, kAlgorithms.size() * kProtocols.size()> costs{};
  costs.fill(-1);
  const auto offer = [&](unsigned row, unsigned column) {
    costs[row * kProtocols.size() + column] = 1;
  };
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("NCCL_ALGO") == nullptr && std::getenv("NCCL_PROTO") == nullptr) {
    for (const unsigned column : {kLl, kSimple}) {
      offer(kRing, column);
      if (collective == kAllReduce) offer(kTree, column);
    }
    if (has_nvls != 0 && collective == kAllReduce)
      offer(tuning.nodes() == 1 ? kNvls : kNvlsTree, kSimple);
  }
  if (const auto method =
          tuning.choose(collective, bytes, pipelined, {costs, kProtocols.size(), false})) {
    *algorithm = static_cast<int>(*method->algorithm);
    *protocol = static_cast<int>(*method->protocol);
  }
  return Result::success;
}

Result choose_v3(void* context, int collective, std::size_t bytes, int pipelined, float* costs,
                 int algorithms, int protocols, int* /*channels*/) noexcept {
  if (context == nullptr || algorithms <= 0 || protocols <= 0) return Result::success;
  const Costs table{{costs, costs + algorithms * protocols}, static_cast<unsigned>(protocols)};
  if (const auto method =
          static_cast<Tuning*>(context)->choose(collective, bytes, pipelined, table))
    costs[*method->algorithm * protocols + *method->protocol] = 0;
  return Result::success;
}

/// Whether the buffers are registered may differ among ranks, so it must not count.
Result choose_v4(void* context, int collective, std::size_t bytes, int pipelined, float* costs,
                 int algorithms, int protocols, int /*is_registered*/, int* channels) noexcept {
  return choose_v3(context, collective, bytes, pipelined, costs, algorithms, protocols, channels);
}

Result destroy(void* context) noexcept {
  delete static_cast<Tuning*>(context);
  return Result::success;
}

}  // namespace

FARSPAN_NCCL_EXPORT const TunerV2 ncclTunerPlugin_v2{kName, init_v2, choose_v2, destroy};
FARSPAN_NCCL_EXPORT const TunerV3 ncclTunerPlugin_v3{kName, init_v2, choose_v3, destroy};
FARSPAN_NCCL_EXPORT const TunerV4 ncclTunerPlugin_v4{kName, init_v2, choose_v4, destroy};
FARSPAN_NCCL_EXPORT const TunerV5 ncclTunerPlugin_v5{kName, init_v5, choose_v4, destroy};
FARSPAN_NCCL_EXPORT const TunerV6 ncclTunerPlugin_v6{{kName, init_v5, choose_v4, destroy}, nullptr};

}  // namespace farspan::nccl
