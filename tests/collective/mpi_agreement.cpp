// Under mpirun: makes each call with Farspan and with MPI, and compares the bytes.

#include <fmt/core.h>
#include <mpi.h>

#include <bit>
#include <cstring>
#include <random>

#include "farspan/farspan.hpp"

namespace {

using namespace farspan;
using Bytes = std::vector<std::byte>;

/// MPI has no 16-bit floats, so it gets those as float32. The numbers are exact in all of them.
Scalar type_for_mpi(Scalar type) { return type <= Scalar::bfloat16 ? Scalar::float32 : type; }

MPI_Datatype mpi_name(Scalar type) {
  const std::array names{MPI_FLOAT,   MPI_FLOAT,    MPI_FLOAT,   MPI_DOUBLE,
                         MPI_INT8_T,  MPI_UINT8_T,  MPI_INT16_T, MPI_UINT16_T,
                         MPI_INT32_T, MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T};
  return names.at(static_cast<std::size_t>(type) - 1);
}

Bytes encode(const std::vector<int>& numbers, Scalar type) {
  Bytes bytes(numbers.size() * size_of(type));
  for (std::size_t at = 0; const int number : numbers) {
    const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(number));
    std::uint64_t bits = static_cast<std::int64_t>(number);
    if (type == Scalar::float64) bits = std::bit_cast<std::uint64_t>(static_cast<double>(number));
    if (type == Scalar::float32) bits = single;
    if (type == Scalar::bfloat16) bits = single >> 16U;
    if (type == Scalar::float16 && number != 0)
      bits = (single >> 16U & 0x8000U) | (((single & 0x7FFFFFFFU) >> 13U) - (112U << 10U));
    std::memcpy(&bytes[at++ * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

std::vector<int> decode(const Bytes& bytes, Scalar type) {
  std::vector<int> numbers;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(type)) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[at], size_of(type));
    numbers.push_back(type == Scalar::float64 ? static_cast<int>(std::bit_cast<double>(bits))
                      : type == Scalar::float32
                          ? static_cast<int>(std::bit_cast<float>(static_cast<std::uint32_t>(bits)))
                          : static_cast<std::int8_t>(bits));
  }
  return numbers;
}

class Comparison {
 public:
  explicit Comparison(Group& group)
      : group_(group),
        rank_(static_cast<int>(group.rank())),
        size_(static_cast<int>(group.size())) {}

  void reductions(Scalar type, Reduction reduction, int count) {
    const std::vector<int> own = numbers(count, type, reduction);
    const Bytes input = encode(own, type);
    const Bytes theirs = encode(own, type_for_mpi(type));
    MPI_Op op = std::array{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_SUM}.at(
        static_cast<int>(reduction) - 1);
    const auto compare_reduced = [&](const char* name, int elements, auto ours, auto mpi) {
      Bytes output(elements * size_of(type));
      Bytes wanted(elements * size_of(type_for_mpi(type)));
      ours(output).wait();
      mpi(wanted.data());
      std::vector<int> result = decode(wanted, type_for_mpi(type));
      for (int& number : result) number /= reduction == Reduction::average ? size_ : 1;
      note(output == encode(result, type),
           fmt::format("{}({} {}, {})", name, count, to_string(type), to_string(reduction)));
    };
    const int root = next_root();
    compare_reduced(
        "all_reduce", count,
        [&](Bytes& out) {
          return group_.all_reduce(input, out, type, reduction, next(Collective::all_reduce));
        },
        [&](void* out) {
          MPI_Allreduce(theirs.data(), out, count, mpi_name(type), op, MPI_COMM_WORLD);
        });
    compare_reduced(
        "reduce", rank_ == root ? count : 0,
        [&](Bytes& out) {
          return group_.reduce(input, out, type, reduction, root, next(Collective::reduce));
        },
        [&](void* out) {
          MPI_Reduce(theirs.data(), out, count, mpi_name(type), op, root, MPI_COMM_WORLD);
        });
    const auto [counts, starts] = shares(count);
    compare_reduced(
        "reduce_scatter", counts[rank_],
        [&](Bytes& out) {
          return group_.reduce_scatter(input, out, type, reduction,
                                       next(Collective::reduce_scatter));
        },
        [&, each = counts.data()](void* out) {
          MPI_Reduce_scatter(theirs.data(), out, each, mpi_name(type), op, MPI_COMM_WORLD);
        });
  }

  void movements(int count) {
    MPI_Comm all = MPI_COMM_WORLD;
    constexpr Scalar kType = Scalar::int32;
    std::vector<int> input(std::size_t{1} * count * size_);
    for (int& number : input) number = static_cast<int>(dice_());
    const auto first = [&](int elements) { return std::span(input).first(elements); };
    const auto compare = [&](const char* name, std::vector<int> output, auto ours, auto mpi) {
      std::vector<int> wanted = output;
      ours(output).wait();
      mpi(wanted.data());
      note(output == wanted, fmt::format("{} of {}", name, count));
    };
    const auto room = [](int elements) { return std::vector<int>(elements); };
    const int root = next_root();
    const auto layout = shares(count);
    const int* const counts = layout.first.data();
    const int* const starts = layout.second.data();
    const int own = counts[rank_];

    compare(
        "broadcast", input,
        [&](auto& out) { return group_.broadcast(out, kType, root, next(Collective::broadcast)); },
        [&](int* out) { MPI_Bcast(out, count * size_, MPI_INT, root, all); });
    compare(
        "all_gather", room(count),
        [&](auto& out) {
          return group_.all_gather(first(own), out, kType, next(Collective::all_gather));
        },
        [&](int* out) {
          MPI_Allgatherv(input.data(), own, MPI_INT, out, counts, starts, MPI_INT, all);
        });
    compare(
        "all_to_all", input, [&](auto& out) { return group_.all_to_all(out, out, kType); },
        [&](int* out) { MPI_Alltoall(input.data(), count, MPI_INT, out, count, MPI_INT, all); });
    const auto even = shares(own * size_);
    compare(
        "uneven all_to_all", room(own * size_),
        [&](auto& out) { return group_.all_to_all(first(count), out, kType); },
        [&](int* out) {
          MPI_Alltoallv(input.data(), counts, starts, MPI_INT, out, even.first.data(),
                        even.second.data(), MPI_INT, all);
        });
    compare(
        "gather", room(count * size_),
        [&](auto& out) { return group_.gather(first(count), out, kType, root); },
        [&](int* out) {
          MPI_Gather(input.data(), count, MPI_INT, out, count, MPI_INT, root, all);
        });
    compare(
        "scatter", room(count), [&](auto& out) { return group_.scatter(input, out, kType, root); },
        [&](int* out) {
          MPI_Scatter(input.data(), count, MPI_INT, out, count, MPI_INT, root, all);
        });
    const int to = (rank_ + 1) % size_;
    const int from = (rank_ + size_ - 1) % size_;
    const Call sending = group_.send(first(count), kType, to);
    compare(
        "send", room(count), [&](auto& out) { return group_.receive(out, kType, from); },
        [&](int* out) {
          MPI_Sendrecv(input.data(), count, MPI_INT, to, 0, out, count, MPI_INT, from, 0, all,
                       MPI_STATUS_IGNORE);
        });
    sending.wait();
    group_.barrier().wait();
  }

  unsigned compared = 0;
  unsigned differing = 0;

 private:
  /// No result leaves the range of int8, and an average is whole at every step.
  std::vector<int> numbers(int count, Scalar type, Reduction reduction) {
    const bool is_signed = !to_string(type).starts_with("uint");
    std::vector<int> all(count);
    for (int& number : all) {
      const int sign = is_signed && dice_() % 2 == 0 ? -1 : 1;
      number = sign * static_cast<int>(dice_() % 15);
      if (reduction == Reduction::product)
        number = sign * (rank_ < 4 ? 1 + static_cast<int>(dice_() % 3) : 1);
      if (reduction == Reduction::average) number = sign * size_ * static_cast<int>(dice_() % 2);
    }
    return all;
  }

  [[nodiscard]] std::pair<std::vector<int>, std::vector<int>> shares(int count) const {
    std::vector<int> counts;
    std::vector<int> starts;
    for (int rank = 0; rank < size_; ++rank) {
      starts.push_back(rank == 0 ? 0 : starts.back() + counts.back());
      counts.push_back(count / size_ + (rank < count % size_ ? 1 : 0));
    }
    return {counts, starts};
  }

  int next_root() { return static_cast<int>(turns_[0]++ % size_); }

  /// Each of the collective's algorithms in turn, and the model's own choice.
  CallOptions next(Collective collective) {
    const auto estimates = group_.explain(collective, 0).estimates;
    const std::size_t turn =
        turns_.at(static_cast<std::size_t>(collective))++ % (estimates.size() + 1);
    return {.algorithm =
                turn < estimates.size() ? estimates[turn].algorithm : Algorithm::automatic};
  }

  void note(bool agrees, const std::string& call) {
    ++compared;
    if (!agrees && ++differing <= 5) fmt::print(stderr, "rank {} differs in {}\n", rank_, call);
  }

  Group& group_;
  const int rank_;
  const int size_;
  std::mt19937 dice_{static_cast<unsigned>(rank_)};
  std::array<unsigned, 8> turns_{};
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // With places of their own, the hierarchical algorithm is no ring.
  Group group = join({.place = std::to_string(rank % 3)});
  Comparison comparison(group);
  for (const int count : {0, 1, 5, 64, 1031, 1032, 70'001}) {
    for (int type = 1; type <= static_cast<int>(Scalar::uint64); ++type) {
      for (int reduction = 1; reduction <= static_cast<int>(Reduction::average); ++reduction) {
        if (count < 2000 || (type + reduction) % 5 == 0)
          comparison.reductions(static_cast<Scalar>(type), static_cast<Reduction>(reduction),
                                count);
      }
    }
    for (int turn = 0; turn < (count < 2000 ? 5 : 2); ++turn) comparison.movements(count);
  }
  std::array tally{comparison.compared, comparison.differing + (group.rank() == 1U * rank ? 0 : 1)};
  MPI_Allreduce(MPI_IN_PLACE, tally.data(), 2, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0)
    fmt::print("{} ranks compared {} results, and {} differed\n", group.size(), tally[0], tally[1]);
  MPI_Finalize();
  return tally[1] == 0 ? 0 : 1;
}
