// Stands in for libnvidia-ml.so.1. $NVML_DOUBLE is the machine, as JSON; the tests write it.

#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>

#include "topology/nvml.hpp"

namespace farspan::nvml {

#define NVML_DOUBLE_EXPORT(name, symbol, parameters) \
  extern "C" __attribute__((visibility("default"))) Result symbol parameters;
FARSPAN_NVML_FUNCTIONS(NVML_DOUBLE_EXPORT)
#undef NVML_DOUBLE_EXPORT

namespace {

using Json = nlohmann::json;

constexpr Result kInvalidArgument = 2;
constexpr Result kNotSupported = 3;
constexpr Result kNotFound = 6;
constexpr Result kTooSmall = 7;
constexpr Result kLost = 15;

Json& machine() {
  static Json parsed = Json::parse(std::getenv("NVML_DOUBLE"));  // NOLINT(concurrency-mt-unsafe)
  return parsed;
}

Json& entry(Device device) { return *reinterpret_cast<Json*>(device); }

template <class Value>
Result answer(const Json& object, const char* key, Value* value) {
  if (!object.contains(key)) return kNotSupported;
  *value = object[key].get<Value>();
  return 0;
}

Result answer_text(Device device, const char* key, char* text, unsigned room) {
  const std::string value = entry(device).at(key);
  if (value.size() >= room) return kTooSmall;
  text[value.copy(text, room)] = '\0';
  return 0;
}

Result place(unsigned bus, PciInfo* pci) {
  *pci = {.short_bus_id = {},
          .domain = 0,
          .bus = bus,
          .device = 0,
          .device_id = 0,
          .subsystem_id = 0,
          .bus_id = {}};
  std::snprintf(pci->bus_id.data(), pci->bus_id.size(), "00000000:%02X:00.0", bus);
  return 0;
}

/// A peer's bus, "switch" or "down". Null beyond the GPU's links.
Json far_end(Device device, unsigned link) {
  const Json links = entry(device).value("links", Json::array());
  return link < links.size() ? links[link] : Json();
}

}  // namespace

Result nvmlInit_v2() { return machine().value("init", 0); }
Result nvmlShutdown() { return 0; }

Result nvmlDeviceGetCount_v2(unsigned* count) {
  *count = machine()["gpus"].size();
  return 0;
}

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* device) {
  *device = reinterpret_cast<Device>(&machine()["gpus"].at(index));
  return entry(*device).contains("lost") ? kLost : 0;
}

Result nvmlDeviceGetName(Device device, char* text, unsigned room) {
  return answer_text(device, "name", text, room);
}
Result nvmlDeviceGetUUID(Device device, char* text, unsigned room) {
  return answer_text(device, "uuid", text, room);
}
Result nvmlDeviceGetPciInfo_v3(Device device, PciInfo* pci) {
  return place(entry(device).at("bus"), pci);
}
Result nvmlDeviceGetMemoryInfo(Device device, MemoryInfo* memory) {
  return answer(entry(device), "memory", &memory->total);
}
Result nvmlDeviceGetBAR1MemoryInfo(Device device, MemoryInfo* bar1) {
  answer(entry(device), "bar1_free", &bar1->free);
  return answer(entry(device), "bar1", &bar1->total);
}
Result nvmlDeviceGetCurrPcieLinkWidth(Device device, unsigned* width) {
  return answer(entry(device), "width", width);
}
Result nvmlDeviceGetMaxPcieLinkGeneration(Device device, unsigned* generation) {
  return answer(entry(device), "generation", generation);
}

Result nvmlDeviceGetCudaComputeCapability(Device device, int* major, int* minor) {
  *minor = 0;
  return answer(entry(device), "major", major);
}

Result nvmlDeviceGetNvLinkState(Device device, unsigned link, int* is_active) {
  *is_active = far_end(device, link) != "down" ? 1 : 0;
  return far_end(device, link).is_null() ? kInvalidArgument : 0;
}

Result nvmlDeviceGetNvLinkRemoteDeviceType(Device device, unsigned link, Remote* kind) {
  *kind = far_end(device, link) == "switch" ? Remote::nvswitch : Remote::gpu;
  return 0;
}

Result nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, unsigned link, PciInfo* pci) {
  const Json end = far_end(device, link);
  return end.is_number() ? place(end, pci) : kNotSupported;
}

Result nvmlDeviceGetP2PStatus(Device /*from*/, Device /*to*/, Ability ability, int* status) {
  *status = machine().value(ability == Ability::read ? "read" : "write", 0);
  return 0;
}

Result nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned* count) {
  *count = 7;
  return entry(device).contains("mig") ? 0 : kNotSupported;
}

Result nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned slot, Device* instance) {
  Json& instances = entry(device)["mig"];
  if (slot >= instances.size()) return kNotFound;
  *instance = reinterpret_cast<Device>(&instances[slot]);
  return 0;
}

}  // namespace farspan::nvml
