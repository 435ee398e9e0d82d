#include "cuda_double/sum.hpp"

#include "cuda_double/memory.hpp"
#include "cuda_double/platform.hpp"
#include "cuda_double/rdma.hpp"
#include "device/sum_kernel.hpp"

namespace farspan::cuda_double {
namespace {

namespace kernel = device::sum_kernel;

Span bytes_of(const kernel::Share& share) {
  return {address(share.data), std::size_t{share.blocks} * kernel::kBlockBytes};
}

void sum(const Block& block, kernel::Job job) {
  kernel::Share share = kernel::share_of(job, block.index.x);
  const Span bytes = bytes_of(share);
  {
    // Again, for a write that has been posted since the launch.
    const Lock lock = lock_all();
    require_landed(bytes);
  }
  share.data = block.on_host(share.data, bytes.size);
  share.sums = block.on_host(share.sums, share.blocks);
  kernel::Shared shared;
  std::memset(&shared, 0xa5, sizeof shared);  // A GPU does not clear it.
  // The direction changes, so that a step whose threads depend on each other goes wrong.
  const bool forwards = block.index.x % 2 == 0;
  static constexpr kernel::Tables kTables = kernel::make_tables();
  kernel::run(share, kTables, shared, [&](auto step) {
    for (unsigned i = 0; i < kernel::kThreads; ++i) step(forwards ? i : kernel::kThreads - 1 - i);
  });
}

}  // namespace

void add_sum_kernel(Registry& registry) { registry.add(kernel::kName, sum); }

void admit_sum(const Block& shape, const Arguments& arguments, Work& work) {
  kernel::Job job{};
  std::memcpy(&job, arguments.at(0).data(), sizeof job);
  require(shape.threads.x == kernel::kThreads && shape.grid.x == kernel::share_count(job),
          "the grid does not fit the checksum kernel's job");
  for (unsigned index = 0; index < shape.grid.x; ++index) {
    const Span bytes = bytes_of(kernel::share_of(job, index));
    require(bytes.start % alignof(kernel::Quad) == 0, "{:#x} is misaligned", bytes.start);
    require_landed(bytes);
    work.uses.push_back(bytes);
  }
  platform().events.emplace_back("sum");

  std::int64_t& left = platform().sums_before_corruption;
  if (left >= 0 && left-- == 0) {
    work.body = [first = backing({address(job.data), 1}), body = std::move(work.body)] {
      *first = ~*first;
      body();
    };
  }
}

}  // namespace farspan::cuda_double
