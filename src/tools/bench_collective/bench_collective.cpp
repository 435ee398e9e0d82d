#include "tools/bench_collective/bench_collective.hpp"

#include <array>
#include <cstring>
#include <numeric>

#include "base/units.hpp"
#include "device/backend.hpp"
#include "tools/bench_collective/numbers.hpp"

namespace farspan::bench_collective {
namespace {

using enum Collective;

bool is_any(Collective collective, std::initializer_list<Collective> these) {
  return std::find(these.begin(), these.end(), collective) != these.end();
}

bool has_parts(Collective collective) {
  return is_any(collective, {all_gather, reduce_scatter, all_to_all, gather, scatter});
}

/// One rank's buffers, and its calls on them.
class Bench {
 public:
  Bench(Group& group, const Options& options, Device device)
      : group_(group),
        options_(options),
        kind_(options.collective),
        call_options_{.device = device, .algorithm = options.algorithm},
        backend_(device::backend(device)) {
    const std::size_t most = *std::max_element(options.sizes.begin(), options.sizes.end()) + 1;
    for (auto& memory : memory_) memory = backend_.allocate(most);
    for (auto& memory : memory_) backend_.clear({memory->data(), most});
    if (!device.is_host()) staging_ = backend_.allocate_staging(most);
  }

  Figures measure(const Row& row, bool in_place) {
    lay_out(row, in_place);
    repeat(row, options_.warm_ups);
    group_.barrier().wait();
    const Clock::time_point start = Clock::now();
    repeat(row, options_.iterations);
    Figures figures{agree_on(to_seconds(Clock::now() - start) * 1e6 / options_.iterations)};
    figures.algbw = static_cast<double>(row.bytes) / figures.microseconds / 1e3;
    const double others = 1 - 1.0 / group_.size();
    figures.busbw = figures.algbw * (kind_ == all_reduce ? 2 * others
                                     : has_parts(kind_)  ? others
                                                         : 1);
    if (options_.checks == 0 || (in_place && kind_ == send)) return figures;
    std::array<std::uint64_t, 1> wrong{};
    for (std::uint64_t turn = 0; turn < options_.checks; ++turn) wrong[0] += check(row);
    group_.all_reduce(wrong, wrong, Scalar::uint64, Reduction::sum).wait();
    figures.wrong = wrong[0];
    return figures;
  }

 private:
  void lay_out(const Row& row, bool in_place) {
    const std::size_t part = row.count * size_of(row.type);
    const auto lay = [&](std::size_t index, bool is_part) {
      std::byte* const start = memory_.at(index)->data();
      return is_part ? Buffer(start + (in_place ? group_.rank() * part : 0), part)
                     : Buffer(start, row.bytes);
    };
    input_ = lay(0, is_any(kind_, {all_gather, gather}));
    const bool shares = kind_ == broadcast || (in_place && kind_ != send);
    output_ = lay(shares ? 0 : 1, is_any(kind_, {reduce_scatter, scatter}));
  }

  void start(const Row& row, std::vector<Call>& calls) {
    const Reduction reduction = row.reduction.value_or(Reduction::sum);
    const unsigned root = row.root.value_or(0);
    const CallOptions& options = call_options_;
    const auto add = [&](Call call) { calls.push_back(std::move(call)); };
    switch (kind_) {
      case all_reduce: return add(group_.all_reduce(input_, output_, row.type, reduction, options));
      case reduce: return add(group_.reduce(input_, output_, row.type, reduction, root, options));
      case broadcast: return add(group_.broadcast(output_, row.type, root, options));
      case all_gather: return add(group_.all_gather(input_, output_, row.type, options));
      case reduce_scatter:
        return add(group_.reduce_scatter(input_, output_, row.type, reduction, options));
      case all_to_all: return add(group_.all_to_all(input_, output_, row.type, options));
      case gather: return add(group_.gather(input_, output_, row.type, root, options));
      case scatter: return add(group_.scatter(input_, output_, row.type, root, options));
      default: break;
    }
    // On a GPU each of the two waits for its match, so neighbours take them in opposite orders.
    for (const bool sends : {group_.rank() % 2 == 0, group_.rank() % 2 != 0}) {
      add(sends ? group_.send(input_, row.type, (group_.rank() + 1) % group_.size(), options)
                : group_.receive(output_, row.type, previous(), options));
    }
  }

  [[nodiscard]] unsigned previous() const {
    return (group_.rank() + group_.size() - 1) % group_.size();
  }

  void repeat(const Row& row, std::uint64_t times) {
    constexpr std::size_t kMostUnderWay = 64;
    std::vector<Call> calls;
    for (std::uint64_t turn = 1; turn <= times; ++turn) {
      start(row, calls);
      if (!options_.blocks && turn != times && calls.size() < kMostUnderWay) continue;
      for (const Call& call : calls) call.wait();
      calls.clear();
    }
  }

  double agree_on(double own) {
    std::vector<double> all(group_.size());
    group_.all_gather({&own, sizeof own}, all, Scalar::float64).wait();
    switch (options_.timing) {
      case Options::Timing::first_rank: return all[0];
      case Options::Timing::least: return *std::min_element(all.begin(), all.end());
      case Options::Timing::most: return *std::max_element(all.begin(), all.end());
      default: return std::accumulate(all.begin(), all.end(), 0.0) / group_.size();
    }
  }

  /// Where the host finds the bytes of `buffer`.
  [[nodiscard]] Buffer on_host(Buffer buffer) const {
    return staging_ ? Buffer(staging_->data(), buffer.size()) : buffer;
  }

  void copy(Buffer to, Buffer from, device::Direction direction) const {
    if (staging_ && to.size() != 0)
      backend_.make_copier(direction)->copy(to.data(), from.data(), to.size());
  }

  std::uint64_t check(const Row& row) {
    const Numbers numbers(row.type, row.reduction, group_.size());
    std::memset(on_host(output_).data(), 0xEE, output_.size());
    copy(output_, on_host(output_), device::Direction::to_device);
    numbers.fill(on_host(input_), group_.rank());
    copy(input_, on_host(input_), device::Direction::to_device);
    repeat(row, 1);
    if (is_any(kind_, {reduce, gather}) && row.root != group_.rank()) return 0;
    const Buffer output = on_host(output_);
    copy(output, output_, device::Direction::to_host);
    const bool is_own_part = is_any(kind_, {reduce_scatter, scatter, all_to_all});
    const std::uint64_t first = is_own_part ? group_.rank() * row.count : 0;
    if (row.reduction) return numbers.count_wrong(output, std::nullopt, first);
    if (!is_any(kind_, {all_gather, gather, all_to_all}))
      return numbers.count_wrong(output, row.root.value_or(previous()), first);
    const std::size_t part = row.count * size_of(row.type);
    std::uint64_t wrong = 0;
    for (unsigned rank = 0; rank < group_.size(); ++rank)
      wrong += numbers.count_wrong({output.data() + rank * part, part}, rank, first);
    return wrong;
  }

  Group& group_;
  const Options& options_;
  const Collective kind_;
  const CallOptions call_options_;
  device::Backend& backend_;
  std::array<std::unique_ptr<device::Memory>, 2> memory_;
  std::unique_ptr<device::Memory> staging_;
  Buffer input_;
  Buffer output_;
};

}  // namespace

void run(Group& group, const Options& options, Device device,
         const std::function<void(const Row&)>& on_row) {
  const Collective kind = options.collective;
  std::vector<std::optional<Reduction>> reductions(1);
  if (is_any(kind, {all_reduce, reduce, reduce_scatter}))
    reductions.assign(options.reductions.begin(), options.reductions.end());
  std::vector<std::optional<unsigned>> roots;
  if (!is_any(kind, {reduce, broadcast, gather, scatter})) roots.emplace_back();
  for (unsigned root = 0; (roots.empty() || roots[0]) && root < (options.root ? 1 : group.size());
       ++root)
    roots.emplace_back(options.root.value_or(root));
  const unsigned parts = has_parts(kind) ? group.size() : 1;

  Bench bench(group, options, device);
  for (const Scalar type : options.types) {
    for (const auto reduction : reductions) {
      for (const auto root : roots) {
        for (const std::uint64_t size : options.sizes) {
          const std::uint64_t count = size / size_of(type) / parts;
          Row row{count * size_of(type) * parts, count, type, reduction, root};
          row.out_of_place = bench.measure(row, false);
          row.in_place = bench.measure(row, true);
          on_row(row);
        }
      }
    }
  }
}

}  // namespace farspan::bench_collective
