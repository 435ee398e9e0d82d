#include <memory>

#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "tools/files/copy.hpp"

namespace farspan::cli {
namespace {

struct Put : Client {
  std::string name;
  std::string file;
  CreateOptions placement;

  int run() {
    files::Input input(file);
    Pool pool = connect();
    const auto start = Clock::now();
    const std::uint64_t bytes = [&] {
      Progress progress("put", input.claimed_size());
      return files::put(pool, name, placement, input,
                        [&](std::uint64_t done) { progress.set(done); });
    }();
    const CopyReport report{name, bytes, Clock::now() - start};
    explain_transport(pool);
    print(report.format("put", pool, json));
    if (settings.pool == "embedded") note("the embedded pool ends now, and the region with it");
    return kFine;
  }
};

}  // namespace

void add_put_command(Command& parent) {
  auto put = std::make_shared<Put>();
  Command& command = parent.add_command("put", "Copy a file into a new region");
  command.details =
      "The region appears whole or not at all. The name must be free, and the file must not "
      "change meanwhile.";
  command.examples = {"farspan put weights model.safetensors --pool farspan://127.0.0.1:7411",
                      "farspan put weights model.safetensors --redundancy 4+2",
                      "zstd -dc vectors.zst | farspan put vectors -"};
  command.add(name_argument(put->name));
  command.add({.name = "FILE",
               .help = "What to read; - is standard input",
               .required = true,
               .assign = text_into(put->file)});
  add_placement(command, put->placement);
  command.add(key_option(put->placement.key,
                         "Encrypt it with this key: 32 random bytes, or 64 hexadecimal digits"));
  put->declare(command);
  command.run = [put] { return put->run(); };
}

}  // namespace farspan::cli
