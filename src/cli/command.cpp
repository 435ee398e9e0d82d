#include "cli/command.hpp"

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::cli {
namespace {

template <class Settings>
void add_rows(Command& command, std::span<const Setting<Settings>> table, Settings& target) {
  for (const auto& row : table) {
    const std::string flag = fmt::format("--{}", row.name);
    if (std::any_of(command.options.begin(), command.options.end(),
                    [&](const Option& option) { return option.name == flag; })) {
      continue;
    }
    command.add({.name = flag,
                 .placeholder = std::string(row.placeholder),
                 .help = std::string(row.help),
                 .fallback = std::string(row.fallback),
                 .variable = variable_name(row.name),
                 .assign = [&row, &target](std::string_view text) { row.assign(target, text); }});
  }
}

}  // namespace

Assign text_into(std::string& target) {
  return [&target](std::string_view text) { target = text; };
}

Assign size_into(std::uint64_t& target) {
  return [&target](std::string_view text) { target = parse_size(text); };
}

Assign count_into(std::uint64_t& target) {
  return [&target](std::string_view text) {
    text = trim(text);
    const auto result = std::from_chars(text.begin(), text.end(), target);
    if (result.ec != std::errc() || result.ptr != text.end()) {
      fail(ErrorCode::invalid_argument, "{} is not a whole number", quote(text));
    }
  };
}

Assign duration_into(Duration& target) {
  return [&target](std::string_view text) { target = parse_duration(text); };
}

Assign switch_into(bool& target) {
  return [&target](std::string_view text) { target = text == "true"; };
}

Command& Command::add_command(std::string command_name, std::string command_summary) {
  commands.push_back({.name = std::move(command_name), .summary = std::move(command_summary)});
  return commands.back();
}

void Command::add(Option option) { options.push_back(std::move(option)); }

void Command::add_json(bool& target) {
  add({.name = "--json", .help = "Print the result as JSON", .assign = switch_into(target)});
}

void Command::add_settings(ClientSettings& target) { add_rows(*this, client_settings(), target); }

void Command::add_settings(NodeSettings& target) { add_rows(*this, node_settings(), target); }

void Command::add_settings(GroupSettings& target) { add_rows(*this, group_settings(), target); }

}  // namespace farspan::cli
