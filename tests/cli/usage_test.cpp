#include <fmt/core.h>

#include "base/settings.hpp"
#include "cli/shell.hpp"
#include "farspan/farspan.hpp"

namespace farspan::test {
namespace {

using Usage = Shell;

const std::vector<std::string> kClientCommands{
    "put a /dev/null", "get a b", "ls", "rm a", "status", "bench io --op read --size 4k --depth 1"};

TEST_F(Usage, PrintsTheVersion) {
  EXPECT_EQ(output_of("farspan --version"), fmt::format("farspan {}\n", version()));
}

TEST_F(Usage, EveryCommandHasHelpWithExamplesAndIsInTheManual) {
  const std::string overview = output_of("farspan --help");
  const std::string manual = read_file(FARSPAN_DOCS "/cli.md");
  for (const std::string command : {"serve", "put", "get", "ls", "rm", "status", "topo", "plan",
                                    "doctor", "bench", "tenant", "share", "top"}) {
    EXPECT_THAT(overview, HasSubstr("\n  " + command + ' '));
    EXPECT_THAT(manual, HasSubstr("farspan " + command));
    const std::string help = output_of("farspan $1 --help", {command});
    EXPECT_THAT(help, HasSubstr("Usage: farspan " + command));
    EXPECT_THAT(help, HasSubstr("Examples:\n  farspan " + command));
  }
  EXPECT_THAT(output_of("farspan run -h"), HasSubstr("Usage: farspan run --budget SIZE"));
}

TEST_F(Usage, HelpShowsEachSettingWithItsVariableAndDefault) {
  const auto check = [this](const std::string& command, auto table) {
    const std::string help = output_of("farspan $1 --help | tr -s ' \n' ' '", {command});
    for (const auto& row : table) {
      EXPECT_THAT(help, HasSubstr(fmt::format(" --{} ", row.name)));
      const auto fallback = row.fallback.empty() ? "" : fmt::format(" (default: {})", row.fallback);
      EXPECT_THAT(
          help, HasSubstr(fmt::format("{}{} [${}]", row.help, fallback, variable_name(row.name))));
    }
  };
  check("ls", client_settings());
  check("serve", node_settings());
}

template <class Settings>
std::string markdown(std::span<const Setting<Settings>> table) {
  std::string text = "| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n";
  for (const auto& row : table) {
    std::string flag(row.name);
    if (!row.placeholder.empty()) flag += ' ';
    for (const char letter : row.placeholder) flag += letter == '|' ? "\\|" : std::string{letter};
    text += fmt::format("| `--{}` | `{}` | {} | {} |\n", flag, variable_name(row.name),
                        row.fallback, row.help);
  }
  return text + '\n';
}

TEST(SettingsPage, HoldsTheSettingsTable) {
  const std::string page = read_file(FARSPAN_DOCS "/settings.md");
  for (const std::string& table :
       {markdown(client_settings()), markdown(node_settings()), markdown(group_settings())}) {
    EXPECT_NE(page.find(table), std::string::npos) << "docs/settings.md should hold:\n" << table;
  }
}

TEST_F(Usage, MistakesExitWithTwo) {
  EXPECT_TRUE(fails(run("farspan"), 2, "Commands:"));
  EXPECT_TRUE(fails(run("farspan bench"), 2, "Usage: farspan bench COMMAND"));
  EXPECT_TRUE(fails(run("farspan list"), 2, "list; see farspan --help"));
  EXPECT_TRUE(fails(run("farspan ls --jsno"), 2, "--jsno; see farspan ls --help"));
  EXPECT_TRUE(fails(run("farspan put a"), 2, "FILE is required"));
  EXPECT_TRUE(fails(run("farspan rm a surplus"), 2, "surplus"));
  EXPECT_TRUE(fails(run("farspan ls --pool"), 2, "--pool"));
}

TEST_F(Usage, ABadValueNamesItsFlag) {
  for (const std::string size : {"lots", "-1", "1.5", "8 GiBs", "1e9", "99999999999999999999"}) {
    EXPECT_TRUE(fails(run(R"(farspan serve --listen 127.0.0.1:0 --memory "$1")", {size}), 2,
                      "--memory: \"" + size + "\" is not a size"));
  }
  EXPECT_TRUE(fails(run("farspan ls --pool embedded --timeout soon"), 2, "--timeout: \"soon\""));
  EXPECT_TRUE(fails(run("farspan ls --pool embedded --transport udp"), 2, "--transport: \"udp\""));
  EXPECT_TRUE(fails(run("farspan ls --pool embedded --threads 0"), 2, "threads"));
  EXPECT_TRUE(fails(run("farspan ls --pool 'not a url'"), 2, "not a url"));
}

TEST_F(Usage, ABadVariableIsNamedUnlessAFlagOverridesIt) {
  EXPECT_TRUE(fails(run("FARSPAN_TIMEOUT=soon farspan ls --pool embedded"), 2,
                    "FARSPAN_TIMEOUT: \"soon\""));
  EXPECT_TRUE(fails(run("FARSPAN_MEMORY=lots farspan serve --listen 127.0.0.1:0"), 2,
                    "FARSPAN_MEMORY: \"lots\""));
  EXPECT_EQ(output_of("FARSPAN_TIMEOUT=soon farspan ls --pool embedded --timeout 20s"), "");
}

TEST_F(Usage, WithoutAPoolTheMessageSaysHowToGiveOne) {
  for (const std::string& command : kClientCommands) {
    const Outcome outcome = run("farspan " + command);
    EXPECT_TRUE(fails(outcome, 2, "--pool farspan://HOST:PORT or set FARSPAN_POOL")) << command;
    EXPECT_THAT(outcome.err, HasSubstr("--pool embedded"));
  }
}

TEST_F(Usage, AnUnreachablePoolIsNamed) {
  const ClosedPort port;
  for (const std::string& command : kClientCommands) {
    EXPECT_TRUE(
        fails(run("farspan " + command + " --timeout 1s --pool farspan://" + port.address()), 1,
              port.address()))
        << command;
  }
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(Usage, AResultThatCannotBePrintedIsAnError) {
  EXPECT_TRUE(fails(run("farspan --version >/dev/full"), 1, "No space left"));
  EXPECT_TRUE(fails(run("farspan status --pool embedded >&-"), 1, "standard output"));
}

}  // namespace
}  // namespace farspan::test
