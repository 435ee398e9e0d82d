#pragma once

#include <algorithm>

#include "base/fail.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace farspan::python {

/// Names as flags have them, and values as users type them.
using Words = std::vector<std::pair<std::string, std::string>>;

template <class Settings>
Settings parse_settings(const Words& words, std::span<const Setting<Settings>> table) {
  Settings settings;
  for (const auto& word : words) {
    const auto row = std::find_if(table.begin(), table.end(),
                                  [&](const auto& each) { return each.name == word.first; });
    if (row == table.end()) {
      std::string known;
      for (const auto& each : table) known += (known.empty() ? "" : ", ") + std::string(each.name);
      std::replace(known.begin(), known.end(), '-', '_');
      fail(ErrorCode::invalid_argument, "{} is not a setting; they are {}", quote(word.first),
           known);
    }
    with_context([&] { return word.first; }, [&] { row->assign(settings, word.second); });
  }
  if (settings.log_level) log::set_level(*settings.log_level);
  return settings;
}

}  // namespace farspan::python
