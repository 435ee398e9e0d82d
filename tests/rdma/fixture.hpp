#pragma once

#include "base/descriptor.hpp"
#include "pool/fixture.hpp"

namespace farspan::test {

/// Runs a shell command, and throws if it fails.
void shell(const std::string& command);

/// A queueing discipline on one end of a rail, for as long as it exists.
class Shaping {
 public:
  Shaping(std::string interface, const std::string& discipline);
  Shaping(const Shaping&) = delete;
  Shaping& operator=(const Shaping&) = delete;
  ~Shaping();

 private:
  std::string interface_;
};

/// The RoCE or TCP packets that pass an interface while it exists.
class Capture {
 public:
  struct Packet {
    bool is_outgoing = false;
    std::uint8_t traffic_class = 0;
  };

  explicit Capture(const char* interface, Transport transport = Transport::rdma);
  /// Those since the last call.
  [[nodiscard]] std::vector<Packet> take() const;

 private:
  Transport transport_;
  Descriptor socket_;
};

/// Over all paths: of the NIC with this name, or of all.
RailInfo rail_totals(const Pool& pool, const std::string& nic = {});

/// Nodes and clients on the two rails of tests/guest/with-rdma.
class Rdma : public ::testing::Test {
 protected:
  void SetUp() override;

  /// Starts one node unless the test has started its own.
  Pool connect(ConnectOptions options = {});
  /// Once both rails are up.
  static Region filled(Pool& pool, const Bytes& data);

  std::optional<Cluster> cluster;
};

}  // namespace farspan::test
