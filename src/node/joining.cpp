#include "node/joining.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/system.hpp"
#include "base/text.hpp"
#include "control/identity.hpp"
#include "control/keys.hpp"
#include "protocol/encoding.hpp"

namespace farspan::node {
namespace {

namespace fs = std::filesystem;
namespace key = control::key;
using protocol::NodeRef;

/// The file in `--state` that has the id of the node's pool.
class PoolFile {
 public:
  explicit PoolFile(const std::string& folder) : path_(fs::path(folder) / "pool") {}

  /// 0 if there is none.
  [[nodiscard]] std::uint64_t read() const {
    if (std::error_code ignored;
        fs::symlink_status(path_, ignored).type() == fs::file_type::not_found)
      return 0;
    std::string text;
    std::ifstream(path_) >> text;
    if (text.size() != 16 || text.find_first_not_of("0123456789abcdef") != std::string::npos) {
      fail(ErrorCode::invalid_argument, "{} cannot be read, or does not hold a pool's id",
           quote(path_.string()));
    }
    return key::last_id(text);
  }

  void write(std::uint64_t pool) const {
    const std::string fresh = path_.string() + ".new";
    const std::string action = "write " + quote(path_.string());
    const Descriptor file(action, [&] {
      return open(fresh.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    });
    const std::string line = key::id(pool) + "\n";
    if (::write(file.get(), line.data(), line.size()) != std::ssize(line) ||
        fsync(file.get()) != 0 || rename(fresh.c_str(), path_.c_str()) != 0) {
      fail_errno(action);
    }
  }

 private:
  const fs::path path_;
};

}  // namespace

std::unique_ptr<control::Catalog> reach_catalog(const NodeSettings& settings, control::Fleet& fleet,
                                                const std::optional<NodeRef>& host) {
  if (std::error_code problem;
      settings.state && !fs::create_directories(*settings.state, problem) && problem) {
    fail(ErrorCode::invalid_argument, "cannot make the state folder {}: {}", quote(*settings.state),
         problem.message());
  }
  // By its address, so that it is found again after a restart.
  if (host) return make_remote_catalog(fleet, {0, host->address});
  if (settings.etcd) {
    return control::make_etcd_catalog(
        {*settings.etcd, *settings.etcd_prefix, settings.etcd_ca.value_or(""),
         settings.etcd_cert.value_or(""), settings.etcd_key.value_or("")});
  }
  return control::make_sqlite_catalog(
      settings.state ? (fs::path(*settings.state) / "catalog.db").string() : "");
}

NodeRef locate_catalog(control::Fleet& fleet, const std::string& url) {
  const auto ask = [&](const std::string& address) {
    const std::string reply = fleet.send({0, address}, protocol::Type::catalog_locate, "").get();
    return protocol::decode<protocol::CatalogLocation>(reply).host;
  };
  std::string causes;
  for (const transport::HostPort& node : transport::parse_url(url)) {
    try {
      // A member knows the host by the id that it had before any restart.
      return ask(ask(node.text()).address);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::denied) throw;
      causes += (causes.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  fail(ErrorCode::unavailable, "{}", causes);
}

std::uint64_t enter_pool(const NodeSettings& settings, control::Catalog& catalog) {
  std::optional<PoolFile> file;
  if (settings.state) file.emplace(*settings.state);
  const std::uint64_t own = file ? file->read() : 0;
  std::uint64_t pool = control::find_pool(catalog);
  if (own != 0 && pool != own) {
    fail(ErrorCode::invalid_argument,
         "the state in {} is of pool {}, and this catalog holds {}; give --join or --etcd for that "
         "pool, or another --state to start afresh",
         quote(*settings.state), key::id(own), pool == 0 ? "none" : "another, " + key::id(pool));
  }
  if (pool == 0) pool = control::found_pool(catalog, random_id());
  if (file && own == 0) file->write(pool);
  return pool;
}

protocol::NodeRecord introduce(const NodeSettings& settings, NodeRef self) {
  protocol::NodeRecord record{.node = std::move(self),
                              .hosts_catalog = !settings.join && !settings.etcd,
                              .zone = settings.zone.value_or(""),
                              .labels = split_list(settings.labels.value_or(""))};
  std::ifstream(settings.system_root + "/proc/sys/kernel/hostname") >> record.host;
  // Containers on one machine differ in their host names, but not in this.
  std::ifstream(settings.system_root + "/proc/sys/kernel/random/boot_id") >> record.machine;
  record.host = printable(record.host);
  if (record.machine.empty()) record.machine = record.host;
  return record;
}

}  // namespace farspan::node
