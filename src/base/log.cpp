#include "base/log.hpp"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>

namespace farspan::log {
namespace {

std::atomic<Level> threshold{Level::warning};

// Ours rather than the sink's, so that it can be held across a fork.
std::mutex output_mutex;

spdlog::logger& logger() {
  // Never destroyed: threads may log while the process exits.
  static auto* const instance = [] {
    pthread_atfork([] { output_mutex.lock(); }, [] { output_mutex.unlock(); },
                   [] { output_mutex.unlock(); });
    auto* made = new spdlog::logger("farspan", std::make_shared<spdlog::sinks::stderr_sink_st>());
    made->set_level(spdlog::level::trace);
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ farspan %l: %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return *instance;
}

}  // namespace

void set_level(Level level) { threshold.store(level, std::memory_order_relaxed); }

bool enabled(Level level) { return level >= threshold.load(std::memory_order_relaxed); }

void write(Level level, std::string_view message) {
  if (!enabled(level)) return;
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err, spdlog::level::off};
  spdlog::logger& output = logger();
  const std::lock_guard lock(output_mutex);
  output.log(kLevels.at(static_cast<std::size_t>(level)), message);
}

void say(std::string_view message) {
  const std::string line = fmt::format("farspan: {}\n", message);
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace farspan::log
