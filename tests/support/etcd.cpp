#include "support/etcd.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "base/fail.hpp"

namespace farspan::test {
namespace {

namespace fs = std::filesystem;

/// A member sets aside two log files of 64 MB.
constexpr std::uint64_t kRoomPerMember = 256_MiB;

Descriptor tcp_socket() {
  return {"make a socket", [] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }};
}

std::string loopback_url(const ReservedPort& port) {
  return fmt::format("http://127.0.0.1:{}", port.number);
}

/// As much of the reply as came promptly.
std::string http_get(const ReservedPort& port, const std::string& path) {
  const Descriptor link = tcp_socket();
  const timeval patience{0, 500'000};
  setsockopt(link.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(link.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  const sockaddr_in address{AF_INET, htons(port.number), {htonl(INADDR_LOOPBACK)}, {}};
  if (connect(link.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return "";
  }
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  send(link.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string reply;
  std::array<char, 4096> buffer{};
  for (ssize_t got = 0; (got = recv(link.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    reply.append(buffer.data(), got);
  }
  return reply;
}

/// The end of a file.
std::string tail(const std::string& path) {
  std::ifstream file(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return text.substr(text.size() - std::min<std::size_t>(text.size(), 2000));
}

}  // namespace

TemporaryFolder::TemporaryFolder(std::uint64_t room) {
  std::error_code error;
  const bool fits = fs::space("/dev/shm", error).available >= room && !error;
  for (const fs::path& parent : {fs::path(fits ? "/dev/shm" : ""), fs::temp_directory_path()}) {
    std::string name = parent / "farspan-test-XXXXXX";
    if (parent.empty() || mkdtemp(name.data()) == nullptr) continue;
    path_ = name;
    return;
  }
  fail_errno("make a temporary folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

ReservedPort::ReservedPort(std::uint32_t host) : socket(tcp_socket()) {
  const int on = 1;
  sockaddr_in address{AF_INET, 0, {htonl(host)}, {}};
  socklen_t size = sizeof address;
  if (setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    fail_errno("reserve a port");
  }
  number = ntohs(address.sin_port);
}

Certificates::Certificates(const std::string& host) {
  // etcd's gateway is a client of its own member, and shows the server's certificate for that.
  const char* script = R"(set -e; cd "$0"; exec >log 2>&1
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -subj /CN=authority -days 2 -keyout ca-key.pem -out ca.pem
    openssl req $key -subj /CN=farspan -keyout key.pem -out request.pem
    printf 'subjectAltName=IP:%s\nextendedKeyUsage=serverAuth,clientAuth\n' "$1" >extensions
    openssl x509 -req -in request.pem -CA ca.pem -CAkey ca-key.pem -set_serial 1 -days 2 \
      -extfile extensions -out cert.pem)";
  if (Process({"/bin/sh", "-c", script, folder / "", host}).wait() != 0) {
    throw std::runtime_error("cannot make certificates: " + tail(folder / "log"));
  }
}

Etcd::Etcd(EtcdSetup setup)
    : setup_(std::move(setup)),
      folder_(setup_.members * kRoomPerMember),
      certificates_(setup_.tls ? std::make_unique<Certificates>(setup_.host) : nullptr),
      members_(setup_.members) {
  if (Process({"/bin/sh", "-c", "command -v etcd"}).wait() != 0) {
    throw std::runtime_error("there is no etcd program; run scripts/install-packages test");
  }
  for (std::size_t i = 0; i < members_.size(); ++i) restart(i);
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (!eventually([&] { return is_healthy(i); })) fail_with_log("etcd did not start", i);
  }
}

std::string Etcd::url(std::size_t index) const {
  return fmt::format("{}://{}:{}", setup_.tls ? "https" : "http", setup_.host,
                     members_.at(index).client.number);
}

std::string Etcd::urls() const {
  std::string all = url(0);
  for (std::size_t i = 1; i < members_.size(); ++i) all += "," + url(i);
  return all;
}

std::size_t Etcd::leader() const {
  std::size_t index = 0;
  const bool found = eventually([&] {
    index = (index + 1) % members_.size();
    const std::string metrics = http_get(members_[index].metrics, "/metrics");
    return metrics.find("\netcd_server_is_leader 1") != std::string::npos && is_healthy(index);
  });
  if (!found) fail_with_log("etcd has no leader", index);
  return index;
}

void Etcd::restart(std::size_t index) {
  Member& member = members_.at(index);
  std::string cluster;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    cluster += fmt::format("{}{}={}", i == 0 ? "" : ",", i, loopback_url(members_[i].peer));
  }
  const std::string name = std::to_string(index);
  std::vector<std::string> command{"/bin/sh",
                                   "-c",
                                   R"(exec etcd "$@" >>"$0" 2>&1)",
                                   folder_ / (name + ".log"),
                                   "--name=" + name,
                                   "--data-dir=" + data_folder(index),
                                   "--listen-client-urls=" + url(index),
                                   "--advertise-client-urls=" + url(index),
                                   "--listen-peer-urls=" + loopback_url(member.peer),
                                   "--initial-advertise-peer-urls=" + loopback_url(member.peer),
                                   "--listen-metrics-urls=" + loopback_url(member.metrics),
                                   "--initial-cluster=" + cluster,
                                   "--heartbeat-interval=50",
                                   "--election-timeout=500",
                                   "--pre-vote"};
  if (certificates_) {
    command.insert(
        command.end(),
        {"--client-cert-auth", "--trusted-ca-file=" + certificates_->ca_file,
         "--cert-file=" + certificates_->cert_file, "--key-file=" + certificates_->key_file});
  }
  command.insert(command.end(), setup_.flags.begin(), setup_.flags.end());
  member.process.reset();
  member.process = std::make_unique<Process>(command);
}

bool Etcd::is_healthy(std::size_t index) const {
  return http_get(members_[index].metrics, "/health").find(R"("health":"true")") !=
         std::string::npos;
}

void Etcd::fail_with_log(const std::string& problem, std::size_t index) const {
  throw std::runtime_error(fmt::format("{}; the log of member {} ends:\n{}", problem, index,
                                       tail(folder_ / fmt::format("{}.log", index))));
}

}  // namespace farspan::test
