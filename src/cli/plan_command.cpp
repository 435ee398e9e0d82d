#include <cstdlib>
#include <filesystem>
#include <memory>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/machine.hpp"
#include "cli/output.hpp"
#include "cli/plan_report.hpp"
#include "cli/process.hpp"
#include "topology/numa.hpp"
#include "topology/words.hpp"

namespace farspan::cli {
namespace {

struct PlanArguments {
  MachineArguments machine;
  PlanOptions options;
  std::string model;
  Workload workload;
  bool describes_workload = false;
  EmitOptions emit;
  bool executes = false;
  std::vector<std::string> command;
  bool json = false;
};

Assign positive_into(unsigned& target) {
  return [&target](std::string_view text) {
    target = parse_unsigned(trim(text)).value_or(0);
    if (target == 0)
      fail(ErrorCode::invalid_argument, "{} is not a whole number above 0", quote(text));
  };
}

/// In the order given, since that is the order of ranks.
Assign gpus_into(std::vector<unsigned>& target) {
  return [&target](std::string_view text) {
    for (const std::string& item : split_list(text)) {
      const auto range = topology::parse_ranges(item);
      if (!range)
        fail(ErrorCode::invalid_argument, "{} is not a list of GPUs, such as 0,1,4-5", quote(text));
      target.insert(target.end(), range->begin(), range->end());
    }
  };
}

Training parse_training(std::string_view text) {
  const std::string mode = lowercase(text);
  if (mode != "full" && mode != "lora" && mode != "qlora")
    fail(ErrorCode::invalid_argument, "{} is not full, lora or qlora", quote(text));
  return mode == "full" ? Training::full : mode == "lora" ? Training::lora : Training::qlora;
}

void check_usage(const PlanArguments& arguments) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) fail(ErrorCode::invalid_argument, "{}; see farspan plan --help", rule);
  };
  const bool emits = !arguments.emit.target.empty();
  require(arguments.executes != arguments.command.empty(), "a command goes after --exec --");
  require(int{arguments.executes} + int{emits} + int{arguments.json} <= 1,
          "give only one of --exec, --emit and --json");
  require(!arguments.describes_workload || !arguments.model.empty(),
          "--dtype, --context and the like need --model");
  require(arguments.executes || arguments.emit.target == "nfd" || arguments.options.gpus != 0 ||
              !arguments.options.use.empty() || !arguments.model.empty(),
          "give --gpus, --use or --model");
}

int execute(const Machine& machine, const PlanArguments& arguments) {
  const Launch launch = plan_launch(machine, arguments.options);
  for (const std::string& warning : launch.warnings) note("farspan: warning: " + warning);
  std::vector<std::string> changes;
  for (const auto& [name, value] : launch.environment) {
    setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    changes.push_back(name + '=' + printable(value));
  }
  if (!launch.cpus.empty()) {
    if (!topology::set_thread_cpus(launch.cpus))
      note("farspan: warning: the kernel refuses to change the job's CPUs");
    changes.push_back("CPUs " + topology::format_ranges(topology::thread_cpus()));
  }
  if (!changes.empty())
    note(fmt::format("farspan: {}: {}", topology::name_gpus(launch.gpus), topology::join(changes)));
  return replace_process(arguments.command);
}

int run_plan(PlanArguments& arguments) {
  check_usage(arguments);
  if (!arguments.model.empty()) {
    std::error_code ignored;
    arguments.workload.config =
        read_input(arguments.model +
                   (std::filesystem::is_directory(arguments.model, ignored) ? "/config.json" : ""));
    arguments.options.workload = arguments.workload;
  }
  const Machine machine = arguments.machine.machine();
  if (arguments.executes) return execute(machine, arguments);
  const JobPlan plan = plan_job(machine, arguments.options);
  print(!arguments.emit.target.empty() ? emit(machine, plan, arguments.emit)
        : arguments.json               ? to_json(plan)
                                       : describe_plan(plan));
  return kFine;
}

void add_workload_options(Command& command, PlanArguments& arguments) {
  const auto add = [&](const char* name, const char* placeholder, const char* help,
                       const Assign& assign) {
    command.add({.name = name,
                 .placeholder = placeholder,
                 .help = help,
                 .assign = [&arguments, assign](std::string_view text) {
                   arguments.describes_workload = true;
                   assign(text);
                 }});
  };
  Workload& workload = arguments.workload;
  add("--dtype", "TYPE",
      "Of the weights: fp32, bf16, fp16, fp8, int8 or int4; by default the config's",
      text_into(workload.dtype));
  add("--kv-dtype", "TYPE", "Of the KV cache; by default 16 bits", text_into(workload.kv_dtype));
  add("--context", "N", "The tokens of one sequence (default: 4096)",
      positive_into(workload.context));
  add("--concurrency", "N", "The sequences served at once, or in one training step (default: 16)",
      positive_into(workload.concurrency));
  add("--train", "full|lora|qlora", "Size it for fine-tuning instead of serving",
      [&workload](std::string_view text) { workload.training = parse_training(text); });
  add("--mig", "PROFILE", "Size it for MIG instances, such as 3g.40gb",
      text_into(workload.mig_profile));
}

}  // namespace

void add_plan_command(Command& parent) {
  auto state = std::make_shared<PlanArguments>();
  Command& command =
      parent.add_command("plan", "Choose GPUs, NICs and CPUs for a job, and lay out a model");
  command.details =
      "Chooses GPUs or rates a choice, with the bandwidth that an all-reduce should reach. With "
      "--model it ranks layouts of tensor, pipeline and data parallelism, on all free GPUs unless "
      "--gpus or --use says otherwise.";
  command.examples = {"farspan plan --gpus 4 --busy 0",
                      "farspan plan --topo matrix.txt --gpu-type \"H200 NVL\" --use 0,1,4,5",
                      "farspan plan --model config.json --dtype fp8 --emit vllm",
                      "farspan plan --exec -- torchrun --nproc-per-node 4 train.py"};
  state->machine.declare(
      command, "--topo",
      "Plan for the machine in these files, which are as for farspan topo, instead of this one");
  PlanOptions& options = state->options;
  command.add({.name = "--gpus",
               .placeholder = "N",
               .help = "How many GPUs to choose on each node",
               .assign = positive_into(options.gpus)});
  command.add({.name = "--use",
               .placeholder = "LIST",
               .help = "Rate these GPUs instead, by nvidia-smi's numbers",
               .assign = gpus_into(options.use)});
  command.add({.name = "--busy",
               .placeholder = "LIST",
               .help = "GPUs that are taken",
               .assign = gpus_into(options.busy)});
  command.add({.name = "--nodes",
               .placeholder = "N",
               .help = "How many such machines (default: 1)",
               .assign = positive_into(options.nodes)});
  command.add({.name = "--model",
               .placeholder = "FILE",
               .help = "A model's config.json, or its folder",
               .assign = text_into(state->model)});
  add_workload_options(command, *state);
  command.add({.name = "--emit",
               .placeholder = "TARGET",
               .help = "Print what to run: env, vllm, torchrun, slurm, k8s or nfd",
               .assign = text_into(state->emit.target)});
  command.add({.name = "--nic-class",
               .placeholder = "NAME",
               .help = "For k8s, the NICs' DeviceClass (default: dra.net)",
               .assign = text_into(state->emit.nic_class)});
  command.add({.name = "--exec",
               .help = "Run the command after -- near the GPUs and NICs that this job was given",
               .assign = switch_into(state->executes)});
  command.add_json(state->json);
  command.tail = [&words = state->command](std::string_view word) { words.emplace_back(word); };
  command.run = [state] { return run_plan(*state); };
}

}  // namespace farspan::cli
