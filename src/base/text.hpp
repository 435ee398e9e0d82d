#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/error.hpp"

namespace farspan {

bool is_utf8(std::string_view text);

/// `text` with control characters, backslashes and bytes that are not UTF-8 escaped, so that it
/// is safe to show on a terminal or in a log.
std::string printable(std::string_view text);

/// `printable(text)` in double quotes, shortened if it is very long.
std::string quote(std::string_view text);

std::string_view trim(std::string_view text);

/// ASCII letters in lower case.
std::string lowercase(std::string_view text);

/// All of `text`, or nothing.
std::optional<unsigned> parse_unsigned(std::string_view text, int base = 10);

/// The items between commas, trimmed. Empty text has none.
std::vector<std::string> split_list(std::string_view text);

/// The enumerator from `first` to `last` that `to_string` spells so. Throws invalid_argument, and
/// lists them.
template <class Enum>
Enum parse_name(std::string_view text, Enum first, Enum last) {
  std::string names;
  for (auto number = static_cast<int>(first); number <= static_cast<int>(last); ++number) {
    const std::string_view name = to_string(static_cast<Enum>(number));
    if (name == text) return static_cast<Enum>(number);
    names.append(names.empty() ? "" : ", ").append(name);
  }
  throw Error(ErrorCode::invalid_argument, quote(text) + " is none of " + names);
}

/// Whether `text` can be a node's zone or label, and the rule in words.
bool is_label(std::string_view text);
inline constexpr std::string_view kLabelRule = "1 to 63 letters, digits or any of . _ - / =";

}  // namespace farspan
