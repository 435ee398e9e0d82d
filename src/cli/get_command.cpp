#include <memory>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "tools/files/copy.hpp"

namespace farspan::cli {
namespace {

struct Get : Client {
  std::string name;
  std::string file;
  OpenOptions options;

  int run() {
    Pool pool = connect();
    const Region region = pool.open(name, options);
    files::Output output(file, region.size());
    const auto start = Clock::now();
    {
      Progress progress("get", region.size());
      files::get(region, output, [&](std::uint64_t done) { progress.set(done); });
    }
    const std::string report =
        CopyReport{name, region.size(), Clock::now() - start}.format("got", pool, json);
    explain_transport(pool);
    if (output.is_standard_output()) {
      note(trim(report));
    } else {
      print(report);
    }
    return kFine;
  }
};

}  // namespace

void add_get_command(Command& parent) {
  auto get = std::make_shared<Get>();
  Command& command = parent.add_command("get", "Copy a region into a file");
  command.details =
      "The file appears whole or not at all, and an older one is kept until then. If the bytes go "
      "to standard output, the report goes to standard error.";
  command.examples = {"farspan get weights model.safetensors --pool farspan://127.0.0.1:7411",
                      "farspan get vectors - | sha256sum"};
  command.add(name_argument(get->name));
  command.add({.name = "FILE",
               .help = "Where to write; - is standard output",
               .required = true,
               .assign = text_into(get->file)});
  command.add({.name = "--owner",
               .placeholder = "TENANT",
               .help = "The region is this tenant's, who has shared it",
               .assign = text_into(get->options.owner)});
  command.add(key_option(get->options.key, "The key that it was encrypted with"));
  get->declare(command);
  command.run = [get] { return get->run(); };
}

}  // namespace farspan::cli
