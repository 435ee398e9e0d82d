#include "topology/words.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace farspan::topology {

std::optional<std::string_view> after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  if (at == std::string_view::npos) return std::nullopt;
  return text.substr(at + marker.size());
}

std::optional<unsigned> number_after(std::string_view text, std::string_view marker, int base) {
  const std::string_view rest = trim(after(text, marker).value_or(""));
  unsigned number = 0;
  const auto result = std::from_chars(rest.data(), rest.data() + rest.size(), number, base);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::vector<std::string_view> split_words(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return words;
}

std::optional<double> parse_real(std::string_view text) {
  double number = 0;
  const auto result = std::from_chars(text.begin(), text.end(), number);
  if (result.ec != std::errc() || result.ptr != text.end() || !std::isfinite(number))
    return std::nullopt;
  return number;
}

std::optional<std::vector<unsigned>> parse_ranges(std::string_view text) {
  std::vector<std::pair<unsigned, unsigned>> ranges;
  for (const std::string& item : split_list(text)) {
    const std::size_t dash = item.find('-');
    const auto first = parse_unsigned(item.substr(0, dash));
    const auto last = dash == std::string::npos ? first : parse_unsigned(item.substr(dash + 1));
    if (!first || !last || *first > *last || *last > kMaxListed) return std::nullopt;
    ranges.emplace_back(*first, *last);
  }
  if (ranges.empty()) return std::nullopt;
  std::sort(ranges.begin(), ranges.end());
  std::vector<unsigned> numbers;
  for (const auto& [first, last] : ranges) {
    for (unsigned n = numbers.empty() ? first : std::max(first, numbers.back() + 1); n <= last; ++n)
      numbers.push_back(n);
  }
  return numbers;
}

std::string format_ranges(std::vector<unsigned> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::vector<std::string> items;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] <= numbers[last] + 1) ++last;
    items.push_back(numbers[first] == numbers[last]
                        ? std::to_string(numbers[first])
                        : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return join(items, ",");
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (const std::string& item : items) {
    if (&item != &items.front()) text += separator;
    text += item;
  }
  return text;
}

std::string count_of(std::size_t count, std::string_view noun) {
  const char* ending = noun.ends_with("ch") || noun.ends_with("ss") ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : ending);
}

std::string name_gpus(const std::vector<unsigned>& gpus) {
  return (gpus.size() == 1 ? "GPU " : "GPUs ") + format_ranges(gpus);
}

std::string format_rate(double rate) {
  return fmt::format("{:.{}f}", rate, rate >= 99.95 || rate == std::round(rate) ? 0 : 1);
}

}  // namespace farspan::topology
