#include "base/text.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cstdint>

namespace farspan {
namespace {

struct Character {
  std::uint32_t code = 0;
  std::size_t bytes = 0;  // 0 if the text does not start with valid UTF-8.
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC0 || lead >= 0xF8) return {};
  const std::size_t bytes = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (text.size() < bytes) return {};
  std::uint32_t code = lead & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0U) != 0x80) return {};
    code = code << 6U | (next & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kSmallest.at(bytes) || code > 0x10FFFF || surrogate) return {};
  return {code, bytes};
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t bytes = first_character(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    auto [code, bytes] = first_character(text);
    if (bytes == 0 || code < 0x20 || code == 0x7F) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      bytes = 1;
    } else if (code >= 0x80 && code < 0xA0) {
      result += fmt::format("\\u{:04x}", code);
    } else if (code == '\\') {
      result += "\\\\";
    } else {
      result += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return result;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  if (text.size() <= kLongest) return fmt::format("\"{}\"", printable(text));
  std::size_t cut = kLongest;
  while (cut > kLongest - 3 && (static_cast<unsigned char>(text[cut]) & 0xC0U) == 0x80) --cut;
  return fmt::format("\"{}...\"", printable(text.substr(0, cut)));
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::optional<unsigned> parse_unsigned(std::string_view text, int base) {
  if (base == 16 && text.starts_with("0x")) text.remove_prefix(2);
  unsigned number = 0;
  const auto result = std::from_chars(text.begin(), text.end(), number, base);
  return result.ec == std::errc() && result.ptr == text.end() ? std::optional(number)
                                                              : std::nullopt;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (bool goes_on = !trim(text).empty(); goes_on;) {
    const std::size_t comma = text.find(',');
    items.emplace_back(trim(text.substr(0, comma)));
    goes_on = comma != std::string_view::npos;
    if (goes_on) text.remove_prefix(comma + 1);
  }
  return items;
}

bool is_label(std::string_view text) {
  return !text.empty() && text.size() <= 63 &&
         lowercase(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-/=") ==
             std::string::npos;
}

}  // namespace farspan
