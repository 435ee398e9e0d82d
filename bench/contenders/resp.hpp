#pragma once

#include <charconv>

#include "contenders/connection.hpp"
#include "loop/driver.hpp"

namespace farspan::bench {

/// A connection to Redis. It speaks RESP itself, because hiredis copies each value twice.
class Resp : public Connection {
 public:
  using Connection::Connection;

  /// Queues a command. `value`, if any, is its last argument and is sent from where it lies.
  void queue(std::initializer_list<std::string_view> words, std::span<std::byte> value = {}) {
    queue_count("*", words.size() + (value.empty() ? 0 : 1));
    for (const std::string_view word : words) {
      queue_count("$", word.size());
      queue_text(word);
      queue_text("\r\n");
    }
    if (value.empty()) return;
    queue_count("$", value.size());
    queue_value(value);
  }

  /// The next line. Throws Redis's error replies.
  std::string_view reply() {
    const std::string_view text = line();
    if (text.starts_with('-')) fail(ErrorCode::protocol, "Redis answered {}", text);
    return text;
  }

  /// Reads the line that opens a bulk reply, and returns the size that it states.
  std::size_t bulk_size() {
    const std::string_view text = reply();
    std::size_t size = 0;
    if (!text.starts_with('$') ||
        std::from_chars(text.begin() + 1, text.end(), size).ec != std::errc()) {
      fail(ErrorCode::protocol, "Redis answered {} in place of a value", text);
    }
    return size;
  }

  std::string version() {
    queue({"INFO", "server"});
    flush();
    std::string info(bulk_size(), ' ');
    bulk(std::as_writable_bytes(std::span(info)));
    constexpr std::string_view kField = "redis_version:";
    return "Redis " + Words(info.substr(info.find(kField)).substr(kField.size())).next("a version");
  }

 private:
  void queue_count(std::string_view kind, std::size_t count) {
    queue_text(kind);
    queue_text(std::to_string(count));
    queue_text("\r\n");
  }
};

}  // namespace farspan::bench
