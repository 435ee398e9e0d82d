#include <memory>
#include <nlohmann/json.hpp>

#include "cli/client.hpp"
#include "cli/commands.hpp"

namespace farspan::cli {
namespace {

struct Remove : Client {
  std::string name;
  bool is_store = false;

  int run() {
    is_store ? connect().remove_store(name) : connect().remove(name);
    if (json) print_json({{"removed", name}});
    return kFine;
  }
};

}  // namespace

void add_rm_command(Command& parent) {
  auto remove = std::make_shared<Remove>();
  Command& command = parent.add_command("rm", "Remove a region or a store, and free its memory");
  command.details = "Programs that have it open get errors from then on.";
  command.examples = {"farspan rm weights --pool farspan://127.0.0.1:7411"};
  command.add(name_argument(remove->name));
  command.add({.name = "--store",
               .help = "The name is a store's",
               .assign = switch_into(remove->is_store)});
  remove->declare(command);
  command.run = [remove] { return remove->run(); };
}

}  // namespace farspan::cli
