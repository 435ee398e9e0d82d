#include "client/store/batch.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "client/pool.hpp"
#include "client/store/shift.hpp"

namespace farspan::client {
namespace {

std::string_view verb_for(const Task& task) {
  using Query = protocol::ValueRequest::Query;
  if (task.kind != Task::Kind::ask) return task.kind == Task::Kind::get ? "get" : "put";
  if (task.request.query == Query::look) return "look for";
  return task.request.query == Query::pin ? "pin" : "remove";
}

}  // namespace

Store::Store(std::shared_ptr<Pool> own_pool, const protocol::StoreRequest& request,
             const OptionalKey& key, Deadline deadline)
    : pool(std::move(own_pool)),
      directory(std::make_shared<Directory>(*pool, request, key, deadline)) {
  pool->reviser().add(std::weak_ptr(directory));
}

bool Store::is_inherited() const { return pool->is_inherited(); }

Batch::Batch(std::shared_ptr<Directory> directory, const Task& pattern, Terms terms,
             std::size_t keys)
    : Completion(std::move(terms.mailbox), terms.tag),
      directory_(std::move(directory)),
      roll_(directory_->roll()),
      pattern_(pattern),
      terms_(std::move(terms)),
      home_(choose_lane(directory_->pool(), terms_).index()) {
  pattern_.request.store = directory_->record().id;
  // Odd, so that no key's is 0.
  if (pattern_.kind == Task::Kind::put) pattern_.request.stamp = random_id() | 1U;
  keys_.reserve(keys);
  results_.reserve(keys);
}

void Batch::add(std::string_view key, std::span<const Item> spans, bool are_whole) {
  try {
    check(key, spans, are_whole);
  } catch (const Error& error) {
    return refuse(key, error);
  }
  Key& own = keys_.emplace_back(Key{text_.size(), key.size(), spans_.size()});
  results_.emplace_back();
  text_ += key;
  for (const Item& span : spans) {
    if (span.size == 0) continue;
    spans_.push_back(span);
    ++own.span_count;
    bytes_ += span.size;
    if (are_whole) own.size += span.size;
  }
  if (are_whole) return;
  std::sort(spans_.end() - static_cast<std::ptrdiff_t>(own.span_count), spans_.end(),
            [](const Item& a, const Item& b) { return a.offset < b.offset; });
}

void Batch::check(std::string_view key, std::span<const Item> spans, bool are_whole) {
  if (!roll_) fail(ErrorCode::lost, "the store has been removed");
  if (key.empty() || key.size() > kMaxKeyBytes)
    fail(ErrorCode::invalid_argument, "a key has from 1 to {} bytes, and this one has {}",
         kMaxKeyBytes, key.size());
  if (pattern_.kind == Task::Kind::ask) return;
  for (const Item& span : spans) {
    if (span.offset > kMaxValueBytes || span.size > kMaxValueBytes - span.offset) {
      fail(are_whole ? ErrorCode::invalid_argument : ErrorCode::out_of_range,
           "a value has {} at most, and a buffer of {} bytes at offset {} ends beyond that",
           format_size(kMaxValueBytes), span.size, span.offset);
    }
    if (span.size == 0) continue;
    if (span.data == nullptr) fail(ErrorCode::invalid_argument, "a buffer is null");
    if (terms_.backend != nullptr) checker_.check(*terms_.backend, {span.data, span.size});
  }
  if (std::none_of(spans.begin(), spans.end(), [](const Item& span) { return span.size != 0; }))
    fail(ErrorCode::invalid_argument, "its buffers are empty, and a value has at least 1 byte");
}

void Batch::refuse(std::string_view key, const Error& cause) {
  key = key.substr(0, kMaxKeyBytes);
  keys_.push_back({text_.size(), key.size()});
  text_ += key;
  results_.emplace_back();
  fail_key(size() - 1, cause);
}

void Batch::fail_key(std::size_t item, const Error& cause) {
  results_[item].status = KeyResult::Status::failed;
  results_[item].error = make_error(
      cause.code(), "cannot {} key {} of {}: {}", verb_for(pattern_), quote(text_of(item)),
      protocol::describe_store(directory_->record().name), cause.what());
}

Lane& Batch::lane(std::size_t shift) const {
  Pool& pool = directory_->pool();
  return pool.lane((home_ + shift) % pool.lane_count());
}

void Batch::start() {
  const std::size_t most = std::clamp<std::size_t>(size(), 1, directory_->pool().lane_count());
  shifts_.resize(std::clamp<std::size_t>(bytes_ / kBytesPerLane, 1, most));
  running_ = shifts_.size();
  for (std::size_t index = shifts_.size(); index-- != 0;) {
    Lane& own = lane(index);
    const auto begin = [self = shared_from_this(), index, &own] { Shift::begin(self, index, own); };
    if (index != 0 || terms_.in_background || !own.loop().try_run(begin)) own.loop().post(begin);
  }
}

bool Batch::is_queue_done() const {
  if (!terms_.after || terms_.after->fired()) return true;
  check_queue_wait(terms_, directory_->pool().settings(), Clock::now() - started_);
  return false;
}

Task Batch::task(std::size_t item) const {
  const Key& key = keys_[item];
  const codec::ValueCipher* cipher = directory_->cipher();
  const codec::EntryName name = cipher != nullptr
                                    ? cipher->name(text_of(item))
                                    : codec::name_entry(pattern_.request.store, text_of(item));
  Task task{pattern_.kind, pattern_.request,
            std::span(spans_).subspan(key.first_span, key.span_count)};
  task.request.digest = name.digest;
  task.request.seed = name.seed;
  task.request.size = directory_->framing().stored(key.size);
  if (task.kind == Task::Kind::put) task.request.stamp = stamp_of(item);
  return task;
}

void Batch::settle(std::size_t item, const Verdict& verdict) {
  KeyResult& result = results_[item];
  const bool is_misfit = verdict.error && (verdict.error->code() == ErrorCode::invalid_argument ||
                                           verdict.error->code() == ErrorCode::out_of_range);
  if (!verdict.error || is_misfit) result.size = directory_->framing().plain(verdict.facts.size);
  if (verdict.error) return fail_key(item, *verdict.error);
  if (!verdict.facts.is_there()) return;
  const bool is_own = pattern_.kind == Task::Kind::put && verdict.facts.stamp == stamp_of(item);
  result.status = is_own ? KeyResult::Status::stored : KeyResult::Status::hit;
  result.copies = verdict.copies;
}

void Batch::on_shift_ended() {
  if (--running_ != 0) return;
  terms_.after.reset();
  complete(std::unique_lock(mutex_));
}

bool Batch::wait_until(Clock::time_point limit) {
  // One who only looks takes no turn, since the lane's thread would then stand aside.
  if (done() || Clock::now() >= limit) return done();
  return await(lane(0).loop(), !terms_.in_background, limit);
}

void Batch::cancel() {
  if (done()) return;
  is_cancelled_ = true;
  for (std::size_t index = 0; index < shifts_.size(); ++index) {
    lane(index).loop().post([self = shared_from_this(), index] {
      if (Shift* shift = self->shift(index))
        shift->stop({ErrorCode::cancelled, "it was cancelled"});
    });
  }
  wait_until();
}

}  // namespace farspan::client
