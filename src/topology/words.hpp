#pragma once

// Numbers and lists, out of text and into it.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace farspan::topology {

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// What follows the first `marker`, or nothing.
std::optional<std::string_view> after(std::string_view text, std::string_view marker);

/// The number that follows the first `marker`, after any spaces.
std::optional<unsigned> number_after(std::string_view text, std::string_view marker, int base = 10);

/// The runs between any of `separators`.
std::vector<std::string_view> split_words(std::string_view text,
                                          std::string_view separators = " \t");

/// All of `text` as a finite number, or nothing.
std::optional<double> parse_real(std::string_view text);

/// The highest number of a CPU or NUMA node.
inline constexpr unsigned kMaxListed = 8191;

/// "0-3,8" as 0, 1, 2, 3, 8: ascending, with no repeats. Nothing if it is no such list, or has a
/// number above kMaxListed.
std::optional<std::vector<unsigned>> parse_ranges(std::string_view text);
std::string format_ranges(std::vector<unsigned> numbers);

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
/// "1 GPU", "2 GPUs".
std::string count_of(std::size_t count, std::string_view noun);
/// "GPU 3", "GPUs 0-1,4-5".
std::string name_gpus(const std::vector<unsigned>& gpus);
/// To about three digits: "352", "28.8".
std::string format_rate(double rate);

/// Appends `item` unless it is there.
template <class Item>
void add_once(std::vector<Item>& items, const std::type_identity_t<Item>& item) {
  if (std::find(items.begin(), items.end(), item) == items.end()) items.push_back(item);
}

}  // namespace farspan::topology
