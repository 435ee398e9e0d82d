#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "support/cluster.hpp"

namespace farspan::test {

/// A new folder, removed with its contents at the end.
class TemporaryFolder {
 public:
  /// It is in /dev/shm if that has `room` bytes to spare.
  explicit TemporaryFolder(std::uint64_t room = 64_MiB);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// A TCP port that refuses connections until a server with SO_REUSEADDR listens on it. Nobody else
/// is given its number meanwhile, so a server can restart there.
struct ReservedPort {
  /// On one IPv4 address, in host byte order, or on all.
  explicit ReservedPort(std::uint32_t host = 0);

  Descriptor socket;
  std::uint16_t number = 0;
};

/// PEM files: a new authority, and a certificate from it that is good for a client, and for a
/// server at the IP address `host`.
struct Certificates {
  explicit Certificates(const std::string& host = "127.0.0.1");

  TemporaryFolder folder;
  std::string ca_file = folder / "ca.pem";
  std::string cert_file = folder / "cert.pem";
  std::string key_file = folder / "key.pem";
};

struct EtcdSetup {
  int members = 3;
  /// The IPv4 address on which members listen for clients. They reach each other on loopback.
  std::string host = "127.0.0.1";
  /// Whether clients must speak TLS and show a certificate.
  bool tls = false;
  /// For every member.
  std::vector<std::string> flags{};
};

/// Real etcd members, serving once constructed. Their shortest lease is 1 s. A member dies with
/// the thread that started it.
class Etcd {
 public:
  explicit Etcd(EtcdSetup setup = {});

  [[nodiscard]] std::string url(std::size_t index) const;
  /// Those of all members, with commas between.
  [[nodiscard]] std::string urls() const;
  /// Waits until a member leads and serves, and returns its index.
  [[nodiscard]] std::size_t leader() const;
  [[nodiscard]] Process& member(std::size_t index) const { return *members_.at(index).process; }
  /// Kills the member if it runs, and starts it on the same data and ports. Does not wait for it.
  void restart(std::size_t index);
  [[nodiscard]] std::string data_folder(std::size_t index) const {
    return folder_ / std::to_string(index);
  }
  /// What a client needs, if the setup asked for TLS.
  [[nodiscard]] const Certificates& certificates() const { return *certificates_; }

 private:
  struct Member {
    ReservedPort client, peer, metrics;
    std::unique_ptr<Process> process;
  };

  [[nodiscard]] bool is_healthy(std::size_t index) const;
  [[noreturn]] void fail_with_log(const std::string& problem, std::size_t index) const;

  EtcdSetup setup_;
  TemporaryFolder folder_;
  std::unique_ptr<Certificates> certificates_;
  std::vector<Member> members_;
};

}  // namespace farspan::test
