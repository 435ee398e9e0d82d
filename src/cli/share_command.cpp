#include <memory>
#include <nlohmann/json.hpp>

#include "cli/client.hpp"
#include "cli/commands.hpp"

namespace farspan::cli {
namespace {

struct Share : Client {
  std::string name;
  std::string tenant;
  bool undoes = false;

  int run() {
    undoes ? connect().unshare(name, tenant) : connect().share(name, tenant);
    if (json) print_json({{"name", name}, {"tenant", tenant}, {"shared", !undoes}});
    return kFine;
  }
};

}  // namespace

void add_share_command(Command& parent) {
  auto share = std::make_shared<Share>();
  Command& command = parent.add_command("share", "Let another tenant read a region");
  command.details =
      "That tenant finds it in `farspan status`, and opens it by its name and its owner's.";
  command.examples = {"farspan share weights serving --token-file training.token",
                      "farspan get weights - --owner training --token-file serving.token"};
  command.add(name_argument(share->name));
  command.add({.name = "TENANT",
               .help = "Who may read it",
               .required = true,
               .assign = text_into(share->tenant)});
  command.add(
      {.name = "--undo", .help = "Take that right back", .assign = switch_into(share->undoes)});
  share->declare(command);
  command.run = [share] { return share->run(); };
}

}  // namespace farspan::cli
