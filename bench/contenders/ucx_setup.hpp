#pragma once

// What UCX and NIXL, which runs on it, both need.

#include <fmt/core.h>

#include <cstdlib>
#include <span>
#include <string>
#include <vector>

namespace farspan::bench {

/// Set by the program, so that no way of starting it opens a port on another device.
inline void use_ucx_on_loopback() {
  setenv("UCX_TLS", "tcp", 1);           // NOLINT(concurrency-mt-unsafe)
  setenv("UCX_NET_DEVICES", "lo", 1);    // NOLINT(concurrency-mt-unsafe)
  setenv("UCX_TCP_AF_PRIO", "inet", 1);  // NOLINT(concurrency-mt-unsafe)
}

// Addresses and keys pass through the runner as text.

inline std::string to_hex(const void* data, std::size_t size) {
  std::string text;
  for (const auto byte : std::span(static_cast<const unsigned char*>(data), size)) {
    text += fmt::format("{:02x}", byte);
  }
  return text;
}

inline std::vector<unsigned char> from_hex(const std::string& text) {
  std::vector<unsigned char> bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    bytes.push_back(std::stoi(text.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

}  // namespace farspan::bench
