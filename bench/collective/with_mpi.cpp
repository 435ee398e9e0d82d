// Usage: mpirun -n 2 bench-collective TURNS SECONDS SIZE...
//
// Times all-reduces of float32 by Farspan and by MPI in alternating turns, on the same buffers.
// Prints a line of JSON for each size, with each turn's microseconds for a call.

#include <fmt/format.h>
#include <mpi.h>

#include <cmath>
#include <cstdlib>
#include <functional>

#include "farspan/farspan.hpp"

namespace {

using Floats = std::unique_ptr<float, decltype(&std::free)>;

Floats allocate(std::size_t bytes) {
  return {static_cast<float*>(std::aligned_alloc(4096, (bytes + 4095) / 4096 * 4096)), std::free};
}

/// By the slower rank's clock.
double time_calls(const std::function<void()>& call, long calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (long made = 0; made < calls; ++made) call();
  double each = (MPI_Wtime() - start) * 1e6 / static_cast<double>(calls);
  MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return each;
}

void measure(farspan::Group& group, std::size_t bytes, long turns, double seconds) {
  const std::size_t count = bytes / sizeof(float);
  const Floats input = allocate(bytes);
  const Floats output = allocate(bytes);
  const auto value = [](std::size_t at) { return static_cast<float>(at % 1009); };
  for (std::size_t at = 0; at < count; ++at) input.get()[at] = value(at);
  const std::array<std::function<void()>, 2> contenders{
      [&] {
        group
            .all_reduce({input.get(), bytes}, {output.get(), bytes}, farspan::Scalar::float32,
                        farspan::Reduction::sum)
            .wait();
      },
      [&] {
        MPI_Allreduce(input.get(), output.get(), static_cast<int>(count), MPI_FLOAT, MPI_SUM,
                      MPI_COMM_WORLD);
      }};
  std::array<long, 2> calls{};
  for (std::size_t each = 0; each < 2; ++each) {
    std::fill_n(output.get(), count, -1);
    time_calls(contenders.at(each), 2);
    for (std::size_t at = 0; at < count; ++at) {
      if (output.get()[at] != value(at) * static_cast<float>(group.size()))
        throw std::runtime_error("a sum is wrong");
    }
    const double rough = time_calls(contenders.at(each), bytes < 65'536 ? 200 : 2);
    calls.at(each) = std::lround(std::max(seconds * 1e6 / rough, 2.0));
  }
  std::array<std::vector<double>, 2> times;
  for (long turn = 0; turn < 2 * turns; ++turn) {
    const std::size_t each = (turn + turn / 2) % 2;
    times.at(each).push_back(time_calls(contenders.at(each), calls.at(each)));
  }
  if (group.rank() == 0) {
    fmt::print("{{\"bytes\": {}, \"farspan\": [{}], \"peer\": [{}]}}\n", bytes,
               fmt::join(times[0], ", "), fmt::join(times[1], ", "));
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    const std::vector<std::string> words(argv, argv + argc);
    farspan::Group group = farspan::join();
    for (std::size_t at = 3; at < words.size(); ++at)
      measure(group, std::stoul(words[at]), std::stol(words[1]), std::stod(words[2]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "bench-collective: {}\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
