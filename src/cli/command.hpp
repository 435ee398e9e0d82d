#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.hpp"

namespace farspan::cli {

/// The exit statuses.
inline constexpr int kFine = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

/// Takes the text that the user gave. Throws Error if it is wrong; the message gains the flag's
/// name.
using Assign = std::function<void(std::string_view text)>;

/// Each returns an Assign that parses into `target`, which must outlive the command.
Assign text_into(std::string& target);
Assign size_into(std::uint64_t& target);
Assign count_into(std::uint64_t& target);
Assign duration_into(Duration& target);
/// For a switch.
Assign switch_into(bool& target);

struct Option {
  /// "--size" or "-b,--minbytes" for a flag, "FILE" for a positional argument.
  std::string name{};
  /// What a flag's value looks like in help, such as "SIZE". Empty for a switch or an argument.
  std::string placeholder{};
  std::string help{};
  /// The default and the variable, for help only.
  std::string fallback{};
  std::string variable{};
  bool required = false;
  /// It takes any number of values, and `assign` is called for each.
  bool repeats = false;
  /// Called only if the option is given. A switch gets "true" or "false".
  Assign assign{};
};

/// What a command takes and does. What its options assign to is best kept in a shared_ptr that
/// `run` captures:
///
///     auto state = std::make_shared<State>();
///     Command& command = parent.add_command("rm", "Remove a region");
///     command.add({.name = "NAME", .required = true, .assign = text_into(state->name)});
///     command.add_settings(state->settings);
///     command.run = [state] { ...; return kFine; };
struct Command {
  std::string name{};
  /// One line, shown in the parent's help too.
  std::string summary{};
  /// More for its own help, wrapped to fit.
  std::string details{};
  /// Whole command lines.
  std::vector<std::string> examples{};
  std::vector<Option> options{};
  std::list<Command> commands{};
  /// If set, it is called for each word after "--", which is not parsed.
  Assign tail{};
  /// Returns the exit status. If it throws, the message is printed, and the status is kBadUsage
  /// for ErrorCode::invalid_argument and kFailed for anything else.
  std::function<int()> run{};

  Command& add_command(std::string command_name, std::string command_summary);
  void add(Option option);
  /// Adds --json.
  void add_json(bool& target);
  /// Adds a flag for each row of the settings table. Fields that get no flag stay empty until
  /// `resolve`. An option of the same name that was added earlier replaces the row.
  void add_settings(ClientSettings& target);
  void add_settings(NodeSettings& target);
  void add_settings(GroupSettings& target);
};

/// Parses the command line, runs the command that it names, and returns the exit status.
int dispatch(const Command& root, int argc, const char* const* argv);

/// `lead`, then `text` wrapped between column `indent` and the right edge.
std::string paragraph(const std::string& lead, std::size_t indent, std::string_view text);

/// What --help prints. `path` is the words that lead to the command, such as "farspan bench io".
std::string help_text(const Command& command, std::string_view path);

}  // namespace farspan::cli
