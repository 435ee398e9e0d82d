#include "client/lookup/round.hpp"

#include "client/region.hpp"

namespace farspan::client {
namespace {

/// A node's lots change lanes after so many, since each lane reaches another of its threads.
constexpr std::size_t kLotsPerTurn = 4;

}  // namespace

Round::Round(Region& region, std::span<Lot> lots, bool is_patient)
    : Completion(nullptr, 0), region_(region), is_patient_(is_patient) {
  Pool& pool = region.pool();
  const std::size_t home = pool.home_lane().index();
  std::map<const Peer*, std::size_t> counts;
  for (Lot& lot : lots) {
    if (!lot.obstacle.empty()) continue;
    const std::size_t turn = counts[lot.peer]++ / kLotsPerTurn % pool.lane_count();
    if (turn == shares_.size())
      shares_.emplace_back().lane = &pool.lane((home + turn) % pool.lane_count());
    shares_[turn].questions.emplace_back(*this, *shares_[turn].lane, lot);
    ++unanswered_;
  }
}

void Round::start() {
  if (shares_.empty()) return complete(std::unique_lock(mutex_));
  count_waits(region_.pool().meter(), {"wait for a lookup"});
  for (Share& share : shares_) {
    const auto ask = [self = shared_from_this(), &share] {
      for (Question& question : share.questions) question.ask();
    };
    transport::Loop& loop = share.lane->loop();
    if (&share != &shares_.front() || !loop.try_run(ask)) loop.post(ask);
  }
}

bool Round::wait_until(Clock::time_point limit) {
  return done() || await(shares_.front().lane->loop(), true, limit);
}

void Round::cancel() {
  if (done()) return;
  for (Share& share : shares_) {
    share.lane->loop().post([self = shared_from_this(), &share] {
      for (Question& question : share.questions) question.give_up("it was cancelled");
    });
  }
  wait_until(Clock::time_point::max());
}

void Round::check() const {
  if (error_) throw Error(*error_);
}

void Round::on_answer(Lane& lane) {
  if (--unanswered_ != 0) return;
  lane.retire(shared_from_this());
  complete(std::unique_lock(mutex_));
}

void Round::Question::ask() {
  transport::Link& link = lot_.peer->link(lane_);
  // A region with redundancy can be read around a node that is slow.
  const bool has_choice = round_.region_.atlas().redundancy().extra() != 0;
  if (has_choice && !link.is_prompt()) return end("node " + lot_.peer->name() + " is down or slow");
  const std::size_t blocks = divide_up(lot_.request.row_bytes(), codec::kBlockBytes);
  header = {.type = protocol::Type::lookup,
            .blocks = static_cast<std::uint16_t>(lot_.request.rows.size() * blocks)};
  alert = has_choice ? Alert::when_slow : Alert::never;
  if (round_.is_patient_) patient_since = round_.started_;
  repeatable = true;
  is_under_way_ = true;
  link.submit(*this);
}

void Round::Question::prepare() {
  request_ = lot_.request.pack();
  lot_.sums.resize(lot_.bags.size() * lot_.request.width);
  payload[0] = request_;
  landing = {std::as_writable_bytes(std::span(&seal_, 1)),
             std::as_writable_bytes(std::span(lot_.sums))};
}

void Round::Question::on_reply(transport::Reply& /*reply*/) {
  lot_.peer->bytes_written.add(request_.size());
  lot_.peer->bytes_read.add(landing[0].size() + landing[1].size());
  const bool is_intact = seal_ == protocol::LookupSeal::of(request_, lot_.sums);
  end(is_intact ? "" : "bytes were damaged on their way to or from node " + lot_.peer->name());
}

void Round::Question::on_late() { give_up("node " + lot_.peer->name() + " is slow"); }

void Round::Question::on_silence(const Error& error) {
  // Gathering would only wait as long again.
  if (round_.region_.atlas().redundancy().extra() == 0) {
    const std::lock_guard lock(round_.mutex_);
    round_.error_ = error;
  }
  give_up(error.what());
}

void Round::Question::give_up(const std::string& obstacle) {
  if (!is_under_way_) return;
  lot_.peer->link(lane_).withdraw(*this);
  end(obstacle);
}

void Round::Question::end(const std::string& obstacle) {
  is_under_way_ = false;
  lot_.obstacle = obstacle;
  round_.on_answer(lane_);
}

}  // namespace farspan::client
