#include "cli/collective_report.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "device/cuda_driver.hpp"

namespace farspan::cli {

using bench_collective::Figures;
using bench_collective::Row;

std::string_view nccl_name(Collective collective) {
  if (collective == Collective::send) return "sendrecv";
  return collective == Collective::all_to_all ? "alltoall" : to_string(collective);
}

std::string_view nccl_name(Scalar type) {
  if (type == Scalar::float16) return "half";
  return type == Scalar::float32 ? "float" : type == Scalar::float64 ? "double" : to_string(type);
}

std::string_view nccl_name(Reduction reduction) {
  if (reduction == Reduction::product) return "prod";
  return reduction == Reduction::average ? "avg" : to_string(reduction);
}

RankLine describe_rank(unsigned rank, Device device) {
  utsname system{};
  uname(&system);
  const std::string what =
      device.is_host() ? "[host] host"
                       : fmt::format("[{}] {}", cuda::device_bus_id(device.ordinal()).substr(0, 10),
                                     cuda::device_name(device.ordinal()));
  RankLine line;
  fmt::format_to_n(line.text.data(), line.text.size() - 1,
                   "#  Rank {:2} Group  0 Pid {:6} on {} device {:2} {}", rank, getpid(),
                   system.nodename, std::max(device.ordinal(), 0), what);
  return line;
}

std::string table_heading(std::span<const RankLine> ranks) {
  std::string text = "#\n# Using devices\n";
  for (const RankLine& line : ranks) text += fmt::format("{}\n", line.text.data());
  constexpr auto kColumns =
      "#{:>11}{:>14}{:>10}{:>8}{:>8}{:>9}{:>8}{:>8}{:>7}{:>9}{:>8}{:>8}{:>7}\n";
  return text + fmt::format("#\n#{:>74}{:>31}\n", "out-of-place", "in-place") +
         fmt::format(kColumns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw",
                     "#wrong", "time", "algbw", "busbw", "#wrong") +
         fmt::format(kColumns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "",
                     "(us)", "(GB/s)", "(GB/s)", "");
}

std::string table_row(const Row& row) {
  std::string text =
      fmt::format("{:12}{:14}{:>10}{:>8}{:8}", row.bytes, row.count, nccl_name(row.type),
                  row.reduction ? nccl_name(*row.reduction) : "none",
                  row.root ? static_cast<int>(*row.root) : -1);
  for (const Figures& figures : {row.out_of_place, row.in_place}) {
    const int decimals = figures.microseconds >= 10'000 ? 0 : figures.microseconds >= 100 ? 1 : 2;
    text += fmt::format(" {:8.{}f} {:7.2f} {:7.2f} {:>6}", figures.microseconds, decimals,
                        figures.algbw, figures.busbw,
                        figures.wrong ? std::to_string(*figures.wrong) : "N/A");
  }
  return text + '\n';
}

std::uint64_t count_wrong(std::span<const Row> rows) {
  std::uint64_t wrong = 0;
  for (const Row& row : rows)
    wrong += row.out_of_place.wrong.value_or(0) + row.in_place.wrong.value_or(0);
  return wrong;
}

std::string table_ending(std::span<const Row> rows) {
  double sum = 0;
  for (const Row& row : rows) sum += row.out_of_place.busbw + row.in_place.busbw;
  const std::uint64_t wrong = count_wrong(rows);
  return fmt::format("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#\n", wrong,
                     wrong == 0 ? "OK" : "FAILED", sum / 2 / static_cast<double>(rows.size()));
}

Json rows_json(std::span<const Row> rows) {
  const auto figures_json = [](const Figures& figures) {
    return Json{{"time_us", figures.microseconds},
                {"algbw", figures.algbw},
                {"busbw", figures.busbw},
                {"wrong", figures.wrong ? Json(*figures.wrong) : Json()}};
  };
  Json list = Json::array();
  for (const Row& row : rows) {
    list.push_back({{"size_bytes", row.bytes},
                    {"count", row.count},
                    {"type", to_string(row.type)},
                    {"reduction", row.reduction ? Json(to_string(*row.reduction)) : Json()},
                    {"root", row.root ? Json(*row.root) : Json()},
                    {"out_of_place", figures_json(row.out_of_place)},
                    {"in_place", figures_json(row.in_place)}});
  }
  return list;
}

}  // namespace farspan::cli
