#include "transport/rdma/board.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace farspan::transport::rdma {

Board::Board(const Fabric& fabric, std::string node, std::size_t links)
    : node_(std::move(node)), meters_(links * fabric.nics().size()) {
  for (const Nic& nic : fabric.nics()) rails_.push_back({.nic = nic.name});
}

void Board::note_pairing(std::size_t nic, const std::string& remote_nic, double link_gb_per_s) {
  const std::lock_guard lock(mutex_);
  rails_[nic].remote_nic = remote_nic;
  rails_[nic].link_gb_per_s = link_gb_per_s;
}

void Board::note_up(std::size_t nic) {
  const std::lock_guard lock(mutex_);
  RailInfo& rail = rails_[nic];
  if (!rail.problem.empty()) log::info("the rail from {} to node {} is back", rail.nic, node_);
  if (!std::exchange(has_been_up_, true) || has_told_outage_)
    log::info("using rdma for node {}", node_);
  rail.up = true;
  rail.problem.clear();
  has_outage_ = has_told_outage_ = false;
}

void Board::note_down(std::size_t nic, const Error& cause) {
  const std::lock_guard lock(mutex_);
  RailInfo& rail = rails_[nic];
  rail.up = false;
  const bool is_news =
      std::exchange(rail.problem, cause.what()).empty() && !rail.remote_nic.empty();
  // With no other rail it is an outage, and is told as one.
  if (is_news && std::any_of(rails_.begin(), rails_.end(), [](auto& other) { return other.up; })) {
    log::warning("going on without the rail from {} to node {}: {}", rail.nic, node_, rail.problem);
  }
}

void Board::note_lost() {
  const std::lock_guard lock(mutex_);
  for (RailInfo& rail : rails_) rail.up = false;
}

void Board::note_outage(const Error& cause, bool falls_back) {
  const std::lock_guard lock(mutex_);
  outage_ = cause.what();
  // Whoever shows it names the node.
  if (const std::string lead = "node " + node_ + ": "; outage_.starts_with(lead))
    outage_.erase(0, lead.size());
  has_outage_ = true;
  if (!falls_back || std::exchange(has_told_outage_, true)) return;
  // A node that offers no RDMA is not a fault.
  log::write(cause.code() == ErrorCode::unsupported ? log::Level::info : log::Level::warning,
             fmt::format("using tcp for node {}: {}", node_, outage_));
}

std::vector<RailInfo> Board::rails() const {
  std::unique_lock lock(mutex_);
  std::vector<RailInfo> all = rails_;
  lock.unlock();
  for (std::size_t i = 0; i < meters_.size(); ++i) {
    RailInfo& rail = all[i % all.size()];
    rail.bytes += meters_[i].bytes;
    rail.bytes_staged += meters_[i].bytes_staged;
    rail.gb_per_s = std::max<double>(rail.gb_per_s, meters_[i].gb_per_s);
  }
  std::erase_if(all, [](const RailInfo& rail) { return rail.remote_nic.empty(); });
  return all;
}

std::string Board::outage() const {
  const std::lock_guard lock(mutex_);
  return outage_;
}

}  // namespace farspan::transport::rdma
