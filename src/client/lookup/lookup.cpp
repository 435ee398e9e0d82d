#include "client/lookup/lookup.hpp"

#include "base/fail.hpp"

namespace farspan::client {
namespace {

/// Enough to keep several lanes busy.
constexpr std::size_t kGatherBytes = 8_MiB;

}  // namespace

Lookup::Lookup(std::shared_ptr<Region> region, const Table& table, const Bags& bags,
               std::span<float> results, const LookupOptions& options)
    : region_(std::move(region)), table_(table), bags_(bags), results_(results), options_(options) {
  with_context([&] { return describe(); }, [&] { check_arguments(); });
  lots_ = cut_into_lots(region_->atlas().layout(), table_, bags_);
  if (!options_.on_nodes || region_->cipher() != nullptr) {
    for (Lot& lot : lots_) {
      lot.obstacle = options_.on_nodes ? "the region is encrypted" : "on_nodes is off";
    }
  }
  round_ = std::make_shared<Round>(*region_, lots_, !options_.deadline.time());
  round_->start();
}

std::string Lookup::describe() const {
  return fmt::format("cannot look up {} rows in {}", bags_.indices.size(), region_->describe());
}

void Lookup::check_arguments() const {
  region_->check_access(false);
  if (row_bytes() == 0)
    fail(ErrorCode::invalid_argument,
         "a table has a width, and holds float32, float16 or bfloat16");
  const std::uint64_t size = region_->size();
  if (table_.offset > size || table_.rows > (size - table_.offset) / row_bytes()) {
    fail(ErrorCode::out_of_range, "{} rows of {} bytes from offset {} do not fit its {} bytes",
         table_.rows, row_bytes(), table_.offset, size);
  }
  const auto& [indices, starts, weights] = bags_;
  if (results_.size() / table_.width != starts.size() || results_.size() % table_.width != 0) {
    fail(ErrorCode::invalid_argument, "{} bags of width {} cannot have {} results", starts.size(),
         table_.width, results_.size());
  }
  if (!weights.empty() && weights.size() != indices.size()) {
    fail(ErrorCode::invalid_argument, "there are {} weights", weights.size());
  }
  if (starts.empty() ? !indices.empty() : starts.front() != 0) {
    fail(ErrorCode::invalid_argument, "the first bag must start at 0");
  }
  for (std::size_t bag = 1; bag < starts.size(); ++bag) {
    if (starts[bag] < starts[bag - 1] || starts[bag] > std::ssize(indices)) {
      fail(ErrorCode::invalid_argument, "bag {} starts at {}, and not from {} to {}", bag,
           starts[bag], starts[bag - 1], indices.size());
    }
  }
  for (const std::int64_t& index : indices) {
    if (static_cast<std::uint64_t>(index) >= table_.rows) {
      fail(ErrorCode::out_of_range, "index {}, at position {}, is outside the table's {} rows",
           index, &index - indices.data(), table_.rows);
    }
  }
}

bool Lookup::wait_until(Clock::time_point limit) {
  if (is_done_) return true;
  try {
    is_done_ = with_context([&] { return describe(); }, [&] { return advance(limit); });
  } catch (const std::exception&) {
    error_ = current_error();
    is_done_ = true;
  }
  if (is_done_) cancel();
  return is_done_;
}

bool Lookup::advance(Clock::time_point limit) {
  const auto deadline = options_.deadline.time().value_or(Clock::time_point::max());
  if (!round_->wait_until(std::min(limit, deadline))) {
    if (Clock::now() < deadline) return false;
    fail(ErrorCode::timed_out, "the deadline passed before the nodes had answered");
  }
  round_->check();
  while (!gathering_.empty() || next_lot_ < lots_.size()) {
    if (gathering_.empty()) start_gather();
    if (gather_) {
      if (!gather_->wait_until(limit)) return false;
      std::exchange(gather_, nullptr)->check();
    }
    add_gathered();
  }
  finish();
  return true;
}

void Lookup::start_gather() {
  std::size_t count = 0;
  for (; next_lot_ < lots_.size() && count * row_bytes() < kGatherBytes; ++next_lot_) {
    Lot& lot = lots_[next_lot_];
    if (lot.obstacle.empty()) continue;
    gathering_.push_back(&lot);
    count += lot.places.size();
  }
  if (count == 0) return;
  region_->check_access(false);
  rows_.resize(count * row_bytes());
  std::vector<Item> items;
  items.reserve(count);
  for (const Lot* lot : gathering_) {
    for (const std::size_t place : lot->places) {
      items.push_back({table_.offset + bags_.indices[place] * row_bytes(),
                       &rows_[items.size() * row_bytes()], row_bytes()});
    }
  }
  // Rows that share a block then share its transfer.
  std::ranges::sort(items, {}, &Item::offset);
  gather_ = region_->start(items, {.deadline = options_.deadline});
}

void Lookup::add_gathered() {
  const std::byte* bytes = rows_.data();
  for (Lot* lot : std::exchange(gathering_, {})) {
    lot->sums.assign(lot->bags.size() * table_.width, 0);
    float* bag = lot->sums.data();
    for (const protocol::LookupRow& row : lot->request.rows) {
      codec::add_row({bag, table_.width}, bytes, table_.type, row.weight);
      bytes += row_bytes();
      if (row.ends_bag != 0) bag += table_.width;
    }
  }
}

void Lookup::finish() {
  const auto result_of = [&](std::size_t bag) {
    return results_.subspan(bag * table_.width, table_.width);
  };
  std::ranges::fill(results_, 0);
  for (const Lot& lot : lots_) {
    for (std::size_t i = 0; i < lot.bags.size(); ++i) {
      codec::add_row(result_of(lot.bags[i]),
                     reinterpret_cast<const std::byte*>(&lot.sums[i * table_.width]),
                     Scalar::float32, 1);
    }
    (lot.obstacle.empty() ? report_.rows_on_nodes : report_.rows_on_client) += lot.places.size();
    // Rows that no one node has are the least interesting cause.
    if (report_.reason.empty() || (lot.peer != nullptr && !lot.obstacle.empty())) {
      report_.reason = lot.obstacle;
    }
  }
  if (options_.pooling != Pooling::mean) return;
  const std::span starts = bags_.starts;
  for (std::size_t bag = 0; bag < starts.size(); ++bag) {
    const std::int64_t end = bag + 1 < starts.size() ? starts[bag + 1] : std::ssize(bags_.indices);
    const auto count = static_cast<float>(std::max<std::int64_t>(end - starts[bag], 1));
    for (float& result : result_of(bag)) result /= count;
  }
}

const LookupReport& Lookup::report() const {
  if (error_) throw Error(*error_);
  return report_;
}

void Lookup::cancel() {
  if (gather_) gather_->cancel();
  round_->cancel();
  lots_ = {};
  rows_ = {};
}

}  // namespace farspan::client
