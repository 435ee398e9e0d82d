#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

/// Lines on standard error. Pass names from outside through `quote`.
namespace farspan::log {

enum class Level { debug, info, warning, error, off };

/// The level starts at `warning`.
void set_level(Level level);
bool enabled(Level level);
void write(Level level, std::string_view message);
/// At any level, and without the lock of stderr, which a thread that waits for a page may hold.
void say(std::string_view message);

template <class... Args>
void debug(fmt::format_string<Args...> text, Args&&... args) {
  if (enabled(Level::debug)) write(Level::debug, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> text, Args&&... args) {
  if (enabled(Level::info)) write(Level::info, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> text, Args&&... args) {
  write(Level::warning, fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace farspan::log
