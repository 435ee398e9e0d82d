#include "collective/request.hpp"

#include <bit>

#include "base/fail.hpp"

namespace farspan::collective {
namespace {

template <class... Args>
void insist(bool holds, fmt::format_string<Args...> text, Args&&... args) {
  if (!holds) fail(ErrorCode::invalid_argument, text, std::forward<Args>(args)...);
}

std::uint64_t count_elements(ConstBuffer buffer, Scalar type, const char* name) {
  const std::size_t element = size_of(type);
  insist(buffer.data() != nullptr || buffer.size() == 0, "the {} is a null pointer", name);
  if ((buffer.size() & (element - 1)) != 0) {
    fail(ErrorCode::invalid_argument, "the {} has {} bytes, which are no whole number of {}", name,
         buffer.size(), to_string(type));
  }
  return buffer.size() >> std::countr_zero(element);
}

void check_counts(std::span<const std::uint64_t> counts, unsigned size, std::uint64_t elements,
                  const char* name) {
  insist(counts.size() == size, "the {} has {} counts for {} ranks", name, counts.size(), size);
  std::uint64_t sum = 0;
  for (const std::uint64_t count : counts) {
    if (__builtin_add_overflow(sum, count, &sum)) sum = UINT64_MAX;
  }
  insist(sum == elements, "the {} has {} elements, and its counts add up to {}", name, elements,
         sum);
}

void check_rank(const Request& request, unsigned rank, unsigned size) {
  insist(request.root < size, "there is no rank {} in a group of {}", request.root, size);
  insist(!is_pairwise(request.collective) || request.root != rank,
         "rank {} is this one; copy the buffer instead", rank);
}

bool overlap(ConstBuffer a, ConstBuffer b) {
  const auto start = [](ConstBuffer each) { return reinterpret_cast<std::uintptr_t>(each.data()); };
  return a.size() != 0 && b.size() != 0 && start(a) < start(b) + b.size() &&
         start(b) < start(a) + a.size();
}

}  // namespace

Cut::Cut(std::span<const std::uint64_t> counts, std::size_t element) : starts_{0} {
  for (const std::uint64_t count : counts) starts_.push_back(starts_.back() + count * element);
}

Order::Order(const Request& request, unsigned rank, unsigned size)
    : call{.collective = request.collective,
           .type = request.type,
           .reduction = request.reduction,
           .has_counts = request.has_counts,
           .root = request.root} {
  using enum Collective;
  const Collective kind = request.collective;
  if (kind == barrier) return;
  const std::size_t element = size_of(request.type);
  insist(element != 0, "the type is none of farspan::Scalar");
  insist(
      !reduces(kind) || (call.reduction >= Reduction::sum && call.reduction <= Reduction::average),
      "the reduction is none of farspan::Reduction");
  check_rank(request, rank, size);

  const bool is_root = rank == request.root;
  const bool has_input = kind != receive && (kind != scatter || is_root);
  const bool has_output = kind != send && ((kind != reduce && kind != gather) || is_root);
  const ConstBuffer from = has_input ? request.input : ConstBuffer();
  const Buffer to = has_output ? request.output : Buffer();
  input = from.data();
  output = to.data();
  const std::uint64_t inputs = count_elements(from, request.type, "input");
  const std::uint64_t outputs = count_elements(to, request.type, "output");
  is_input_whole = kind != all_gather && kind != gather;
  is_output_whole = kind != reduce_scatter && kind != scatter;
  call.count = kind == all_gather || kind == scatter || kind == receive ? outputs : inputs;
  const std::uint64_t whole = call.count * (kind == gather || kind == scatter ? size : 1);
  bytes = whole * element;

  std::uint64_t own = whole;
  if (!is_input_whole || !is_output_whole || kind == all_to_all) {
    input_parts = output_parts = Cut(whole, size, element);
    own = input_parts[rank].size / element;
  }
  if (request.has_counts) {
    check_counts(request.send_counts, size, inputs, "input");
    check_counts(request.receive_counts, size, outputs, "output");
    insist(request.send_counts[rank] == request.receive_counts[rank],
           "rank {} sends itself {} elements, and expects {}", rank, request.send_counts[rank],
           request.receive_counts[rank]);
    input_parts = Cut(request.send_counts, element);
    output_parts = Cut(request.receive_counts, element);
    call.count = 0;
  } else {
    const std::uint64_t wanted_inputs = is_input_whole ? whole : own;
    const std::uint64_t wanted_outputs = kind == all_to_all ? own * size
                                         : is_output_whole  ? whole
                                                            : own;
    constexpr auto kWrongSize =
        "the {} has {} elements, and rank {} of {} needs {} for an {} of {}";
    insist(!has_input || inputs == wanted_inputs, kWrongSize, "input", inputs, rank, size,
           wanted_inputs, "output", outputs);
    insist(!has_output || outputs == wanted_outputs, kWrongSize, "output", outputs, rank, size,
           wanted_outputs, "input", inputs);
    if (kind == all_to_all) output_parts = Cut(outputs, size, element);
  }

  if (!overlap(from, to)) return;
  bool is_in_place = input_at(rank) == output_at(rank);
  for (unsigned part = 0; kind == all_to_all && part < size; ++part)
    is_in_place &= input_parts[part] == output_parts[part];
  insist(is_in_place, "the input and output overlap, but not as working in place needs: {}",
         kind == all_to_all ? "one buffer, from which each rank gets as much as it gives"
                            : "the same buffer, or the smaller as this rank's part of the larger");
}

void Order::cut_into(unsigned parts) {
  if (!is_input_whole || !is_output_whole || call.collective == Collective::all_to_all) return;
  input_parts = output_parts = Cut(call.count, parts, size_of(call.type));
}

Shape Order::shape() const {
  using enum Shape::Divides;
  const auto divides = call.reduction != Reduction::average ? nothing
                       : call.type == Scalar::float16       ? inputs
                                                            : sum;
  return {call.collective, call.algorithm, call.root, divides, call.has_counts};
}

}  // namespace farspan::collective
