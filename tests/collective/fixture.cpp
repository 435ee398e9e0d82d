#include "collective/fixture.hpp"

#include <thread>

#include "base/system.hpp"
#include "collective/signature.hpp"

namespace farspan::test {

GroupOptions fresh_group(unsigned size, Transport transport) {
  return {.size = size,
          .name = "test-" + std::to_string(random_id()),
          .timeout = 60s,
          .transport = transport};
}

GroupOptions as_rank(GroupOptions options, unsigned rank) {
  options.rank = rank;
  if (rank % 2 == 1 && !options.rdma_devices) options.rdma_devices = node_rdma_devices();
  return options;
}

void on_threads(unsigned count, const std::function<void(unsigned)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        body(index);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "number " << index << ": " << error.what();
      }
    });
  }
}

void run_ranks(const GroupOptions& options, const std::function<void(Group&)>& body) {
  on_threads(*options.size, [&](unsigned rank) {
    Group group = join(as_rank(options, rank));
    body(group);
  });
}

std::vector<std::pair<Collective, Algorithm>> every_algorithm() {
  std::vector<std::pair<Collective, Algorithm>> all;
  for (int number = 1; number <= static_cast<int>(Collective::barrier); ++number) {
    const auto each = static_cast<Collective>(number);
    for (const Algorithm algorithm : collective::algorithms_of(each)) {
      if (!collective::is_pairwise(each)) all.emplace_back(each, algorithm);
    }
  }
  return all;
}

Case::Case(Collective own_collective, std::uint64_t count, unsigned own_root, bool in_place,
           unsigned rank, unsigned size, Reduction own_reduction)
    : collective(own_collective), root(own_root), reduction(own_reduction) {
  using enum Collective;
  const auto is = [&](auto... these) { return ((collective == these) || ...); };
  if (is(gather, scatter) || (is(all_to_all) && in_place)) count -= count % size;
  const auto share = [&](unsigned of) {
    return Range{of * (count / size) + std::min<std::uint64_t>(of, count % size),
                 count / size + (of < count % size ? 1 : 0)};
  };
  const auto value = [](unsigned of, std::uint64_t index) {
    return ((index + 1) * 0x9E3779B97F4A7C15U >> 20U) * (2 * of + 1) + of;
  };
  const Range own = share(rank);
  const Range all{0, count};
  const Range from = is(all_gather, gather) ? own : all;
  Range to = is(reduce_scatter, scatter) ? own : is(all_to_all) ? Range{0, own.size * size} : all;
  const std::uint64_t first = is(reduce_scatter, scatter) ? own.offset : 0;
  if (!in_place && !is(broadcast)) to.offset += count + 1;
  // What lies around the buffers must not change either.
  memory.assign(2 * count + size + 3, 0xEEEE);
  input = std::span(memory).subspan(1 + from.offset, from.size);
  output = std::span(memory).subspan(1 + to.offset, to.size);
  for (std::uint64_t index = 0; index < from.size; ++index)
    input[index] = value(rank, from.offset + index);

  wanted = memory;
  if (is(barrier) || (is(reduce, gather) && rank != root)) return;
  unsigned owner = 0;
  for (std::uint64_t index = 0; index < to.size; ++index) {
    std::uint64_t& result = wanted[1 + to.offset + index] = 0;
    if (collective::reduces(collective)) {
      for (unsigned of = 0; of < size; ++of) result += value(of, first + index);
      if (reduction == Reduction::average) result /= size;
    } else if (is(all_to_all)) {
      result = value(index / own.size, own.offset + index % own.size);
    } else if (is(all_gather, gather)) {
      while (index >= share(owner).offset + share(owner).size) ++owner;
      result = value(owner, index);
    } else {
      result = value(root, first + index);
    }
  }
}

Call Case::start(Group& group, const CallOptions& options) const {
  constexpr Scalar kType = Scalar::uint64;
  switch (collective) {
    case Collective::all_reduce: return group.all_reduce(input, output, kType, reduction, options);
    case Collective::reduce: return group.reduce(input, output, kType, reduction, root, options);
    case Collective::broadcast: return group.broadcast(output, kType, root, options);
    case Collective::all_gather: return group.all_gather(input, output, kType, options);
    case Collective::reduce_scatter:
      return group.reduce_scatter(input, output, kType, reduction, options);
    case Collective::all_to_all: return group.all_to_all(input, output, kType, options);
    case Collective::gather: return group.gather(input, output, kType, root, options);
    case Collective::scatter: return group.scatter(input, output, kType, root, options);
    default: return group.barrier(options);
  }
}

::testing::AssertionResult Case::is_right() const {
  if (memory == wanted) return ::testing::AssertionSuccess();
  const auto wrong = std::mismatch(memory.begin(), memory.end(), wanted.begin()).first;
  return ::testing::AssertionFailure()
         << to_string(collective) << " of " << input.size() << " with the root " << root
         << ": element " << &*wrong - output.data() << " of the output is wrong";
}

}  // namespace farspan::test
