// The machine graph, plans and the doctor. Results go to Python as their JSON.

#include <nanobind/stl/tuple.h>

#include <nlohmann/json.hpp>

#include "bindings.hpp"
#include "topology/json.hpp"

namespace farspan::python {
namespace {

/// A name and content. Without content, the name is a path.
using Source = std::pair<nb::bytes, std::optional<nb::bytes>>;
using Hints = std::tuple<std::string, double, std::uint64_t>;
using Numbers = std::vector<unsigned>;
/// The config, dtype, KV dtype, context, concurrency, mode of training and MIG profile.
using WorkloadFields =
    std::tuple<Source, std::string, std::string, unsigned, unsigned, unsigned, std::string>;

MachineOptions to_options(const Hints& hints) {
  const auto& [gpu_type, nic_gbit_per_s, gpu_memory_bytes] = hints;
  return {gpu_type, nic_gbit_per_s, gpu_memory_bytes};
}

using Reader = InputFile (*)(const std::string& path);

InputFile to_file(const Source& source, Reader reader = read_input) {
  if (source.second) return {to_text(source.first), to_text(*source.second)};
  return run_interruptibly([path = to_text(source.first), reader] { return reader(path); });
}

std::vector<InputFile> to_files(const std::vector<Source>& sources, Reader reader = read_input) {
  std::vector<InputFile> files;
  files.reserve(sources.size());
  for (const Source& source : sources) files.push_back(to_file(source, reader));
  return files;
}

std::string json_text(const Bandwidth& bandwidth) {
  return topology::dump(topology::bandwidth_json(bandwidth));
}

JobPlan plan(const Machine& machine, unsigned gpus, const Numbers& use, const Numbers& busy,
             unsigned nodes, const std::optional<WorkloadFields>& fields) {
  PlanOptions options{gpus, use, busy, nodes};
  if (fields) {
    const auto& [config, dtype, kv_dtype, context, concurrency, training, mig] = *fields;
    options.workload = {to_file(config),
                        dtype,
                        kv_dtype,
                        context,
                        concurrency,
                        static_cast<Training>(training),
                        mig};
  }
  const Unlocked unlocked;
  return plan_job(machine, options);
}

}  // namespace

void bind_machine(nb::module_& module) {
  nb::class_<JobPlan>(module, "JobPlan").def("json", [](const JobPlan& self) {
    return to_json(self);
  });
  nb::class_<Machine>(module, "Machine")
      .def("json", [](const Machine& self) { return to_json(self); })
      .def("svg", &to_svg)
      .def("all_reduce_busbw",
           [](const Machine& self, const Numbers& gpus, unsigned nodes) {
             return json_text(all_reduce_busbw(self, gpus, nodes));
           })
      .def("copy_bandwidth", [](const Machine& self, unsigned from,
                                unsigned to) { return json_text(copy_bandwidth(self, from, to)); })
      .def("nearest_nics", &nearest_nics)
      .def("plan", &plan, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("emit", [](const Machine& self, const JobPlan& job, const std::string& target,
                      const std::string& nic_class) {
        const std::string text = emit(self, job, {target, nic_class});
        return nb::bytes(text.data(), text.size());
      });
  module.def("discover_machine", [](const Hints& hints) {
    return run_interruptibly([hints] { return discover_machine(to_options(hints)); });
  });
  module.def("read_machine", [](const std::vector<Source>& sources, const Hints& hints) {
    return run_interruptibly(
        [files = to_files(sources), hints] { return read_machine(files, to_options(hints)); });
  });
  module.def("diagnose", [](const std::vector<Source>& sources, const Hints& hints,
                            const std::string& expect, bool measure) {
    const DoctorOptions options{to_options(hints), expect, measure};
    return run_interruptibly([files = to_files(sources, read_doctor_input), options] {
      return to_json(diagnose(files, options));
    });
  });
}

}  // namespace farspan::python
