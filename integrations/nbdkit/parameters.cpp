#include "parameters.hpp"

#include <nbdkit-plugin.h>

#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::nbdkit {
namespace {

struct Key {
  std::string_view name;
  std::string_view placeholder;
  std::string_view help;
  void (*assign)(Parameters&, const std::string& value);
};

template <bool Parameters::*Field>
void assign_switch(Parameters& parameters, const std::string& value) {
  const int parsed = nbdkit_parse_bool(value.c_str());
  if (parsed < 0) fail(ErrorCode::invalid_argument, "{} is neither true nor false", quote(value));
  parameters.*Field = parsed != 0;
}

constexpr std::array kKeys{
    Key{"region", "NAME",
        "The region to export, created if it is absent and a size is given; by default a scratch "
        "one",
        [](Parameters& to, const std::string& value) { to.region = value; }},
    Key{"size", "SIZE", "The size of a new region",
        [](Parameters& to, const std::string& value) { to.size = parse_size(value); }},
    Key{"redundancy", "none|2x|3x|K+R",
        "Whole copies, or a code of K data and R parity pieces, on different nodes",
        [](Parameters& to, const std::string& value) { to.redundancy = Redundancy(value); }},
    Key{"label", "NAME", "Use only the nodes with this label, zone or address",
        [](Parameters& to, const std::string& value) { to.label = value; }},
    Key{"ignore-domains", "BOOL",
        "Accept redundancy that would not survive the loss of one host or zone",
        assign_switch<&Parameters::ignore_domains>},
    Key{"readonly", "BOOL", "Refuse writes, and leave the lease to others",
        assign_switch<&Parameters::readonly>},
    Key{"swap", "BOOL", "Make nbdkit fit to serve this machine's swap; needs root",
        assign_switch<&Parameters::swap>},
};

void require(bool condition, std::string_view complaint) {
  if (!condition) fail(ErrorCode::invalid_argument, "{}", complaint);
}

}  // namespace

void Parameters::assign(std::string_view key, const std::string& value) {
  const auto context = [&] { return key; };
  for (const Key& own : kKeys) {
    if (own.name == key) return with_context(context, [&] { own.assign(*this, value); });
  }
  for (const auto& setting : client_settings()) {
    if (setting.name == key) return with_context(context, [&] { setting.assign(settings, value); });
  }
  fail(ErrorCode::invalid_argument, "{} is not a parameter; `nbdkit farspan --help` lists them",
       quote(key));
}

void Parameters::complete() {
  settings = resolve(settings);
  require(!settings.pool.value_or("").empty(),
          "no pool is given: pass pool=farspan://HOST:PORT or set FARSPAN_POOL to what "
          "`farspan serve` printed");
  require(region || size,
          "nothing to export: pass size=SIZE for a scratch region, or region=NAME for a named one");
  require(!size || *size >= 4_KiB || readonly,
          "size must be at least 4 KiB (a bare number is bytes)");
  require(!readonly || region, "readonly=true needs region=NAME: a scratch region holds nothing");
  require(!swap || !readonly, "swap has to be written; leave out swap=true or readonly=true");
  require(!swap || settings.pool != "embedded",
          "an embedded pool is this machine's own memory, so swapping to it frees none; pass "
          "pool=farspan://HOST:PORT");
}

std::string describe_parameters() {
  std::string text;
  const auto add = [&](const auto& key, std::string_view fallback) {
    text += fmt::format("{}={}\n    {}{}\n", key.name,
                        key.placeholder.empty() ? "BOOL" : key.placeholder, key.help,
                        fallback.empty() ? "" : fmt::format(" (default: {})", fallback));
  };
  for (const Key& key : kKeys) add(key, "");
  text += "\nThe settings of every client, which are also read from FARSPAN_* variables:\n";
  for (const auto& setting : client_settings()) add(setting, setting.fallback);
  return text;
}

}  // namespace farspan::nbdkit
