#include "farspan/store.hpp"

#include "api/handle.hpp"
#include "api/terms.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/pool.hpp"
#include "client/store/batch.hpp"
#include "farspan/pool.hpp"

namespace farspan {
namespace {

using client::Task;
using Query = protocol::ValueRequest::Query;

/// `add(batch, item)` adds each.
template <class Item, class Add>
std::shared_ptr<client::Batch> start_batch(const std::shared_ptr<client::Store>& store,
                                           const Task& pattern, std::span<const Item> items,
                                           const TransferOptions& options, Add add) {
  const auto& directory = usable(store).directory;
  auto batch =
      std::make_shared<client::Batch>(directory, pattern, client::terms_for(options), items.size());
  for (const Item& item : items) add(*batch, item);
  batch->start();
  return batch;
}

std::shared_ptr<client::Batch> start_asking(const std::shared_ptr<client::Store>& store,
                                            Query query, Duration pin,
                                            std::span<const std::string_view> keys,
                                            TransferOptions options) {
  const auto pin_ms =
      static_cast<std::uint32_t>(std::chrono::ceil<std::chrono::milliseconds>(pin).count());
  options.device = {};
  options.queue = nullptr;
  return start_batch(store, {.request = {.pin_ms = pin_ms, .query = query}}, keys, options,
                     [](client::Batch& batch, std::string_view key) { batch.add(key); });
}

template <class Buffers>
void line_up(const Buffers& buffers, std::vector<client::Item>& spans) {
  spans.clear();
  for (const auto& buffer : buffers)
    spans.push_back({spans.empty() ? 0 : spans.back().end(), const_cast<std::byte*>(buffer.data()),
                     buffer.size()});
}

KeyResult only_result(const Batch& batch) {
  KeyResult result = batch.wait().front();
  if (result.error) throw Error(*result.error);
  return result;
}

}  // namespace

Store Pool::store(std::string_view name, const StoreOptions& options) {
  usable(state_);
  const protocol::StoreRequest request{{.name = std::string(name),
                                        .fingerprint = options.fingerprint,
                                        .copies = options.copies.value_or(0),
                                        .label = options.label.value_or(""),
                                        .key_check = client::make_key_check(options.key)},
                                       options.label.has_value(),
                                       options.create};
  return with_context([&] { return "cannot open " + protocol::describe_store(name); },
                      [&] {
                        check_request(request);
                        if (options.copies == 0U)
                          fail(ErrorCode::invalid_argument, "it needs at least 1 copy");
                        return Store(make_process_local<client::Store>(state_, request, options.key,
                                                                       options.deadline));
                      });
}

void Pool::remove_store(std::string_view name, Deadline deadline) {
  client::Pool& pool = usable(state_);
  const protocol::StoreRequest request{{.name = std::string(name)}};
  with_context([&] { return "cannot remove " + protocol::describe_store(name); },
               [&] {
                 check_request(request);
                 pool.session().call(protocol::Type::store_remove, request, deadline);
               });
  pool.reviser().note_removal(name);
}

Store::Store(std::shared_ptr<client::Store> state) : state_(std::move(state)) {}

const std::string& Store::name() const { return usable(state_).directory->record().name; }

const std::string& Store::fingerprint() const {
  return usable(state_).directory->record().fingerprint;
}

unsigned Store::copies() const { return usable(state_).directory->record().copies; }

Batch Store::put(std::span<const PutItem> items, const TransferOptions& options) {
  std::vector<client::Item> spans;
  return {state_, start_batch(state_, {Task::Kind::put}, items, options,
                              [&](client::Batch& batch, const PutItem& item) {
                                line_up(item.buffers, spans);
                                batch.add(item.key, spans);
                              })};
}

Batch Store::get(std::span<const GetItem> items, const TransferOptions& options) {
  std::vector<client::Item> spans;
  return {state_, start_batch(state_, {Task::Kind::get}, items, options,
                              [&](client::Batch& batch, const GetItem& item) {
                                if (!item.buffers.empty() && !item.ranges.empty())
                                  return batch.refuse(item.key,
                                                      {ErrorCode::invalid_argument,
                                                       "give buffers or ranges, not both"});
                                line_up(item.buffers, spans);
                                for (const auto& [offset, buffer] : item.ranges)
                                  spans.push_back({offset, buffer.data(), buffer.size()});
                                batch.add(item.key, spans, item.ranges.empty());
                              })};
}

Batch Store::exists(std::span<const std::string_view> keys, const TransferOptions& options) {
  return {state_, start_asking(state_, Query::look, {}, keys, options)};
}

Batch Store::pin(std::span<const std::string_view> keys, Duration time,
                 const TransferOptions& options) {
  if (time < Duration() || time > protocol::kLongestPin)
    fail(ErrorCode::invalid_argument, "a pin lasts from 0 to 3600 seconds, not {}",
         to_seconds(time));
  return {state_, start_asking(state_, Query::pin, time, keys, options)};
}

Batch Store::remove(std::span<const std::string_view> keys, const TransferOptions& options) {
  return {state_, start_asking(state_, Query::remove, {}, keys, options)};
}

bool Store::put(std::string_view key, ConstBuffer value, const TransferOptions& options) {
  const PutItem item{key, {value}};
  return only_result(put({&item, 1}, options)).status == KeyResult::Status::stored;
}

bool Store::get(std::string_view key, Buffer buffer, const TransferOptions& options) {
  const GetItem item{key, {buffer}};
  return only_result(get({&item, 1}, options)).ok();
}

std::optional<std::uint64_t> Store::size_of(std::string_view key, Deadline deadline) {
  const KeyResult result = only_result(exists({&key, 1}, {.deadline = deadline}));
  return result.ok() ? std::optional(result.size) : std::nullopt;
}

Batch::Batch(std::shared_ptr<client::Store> store, std::shared_ptr<client::Batch> state)
    : store_(std::move(store)), state_(std::move(state)) {}

Batch& Batch::operator=(Batch&& other) noexcept {
  if (this != &other) {
    cancel();
    state_ = std::move(other.state_);
    store_ = std::move(other.store_);
  }
  return *this;
}

Batch::~Batch() { cancel(); }

std::vector<KeyResult> Batch::wait() const {
  if (!state_) return {};
  usable(store_);
  state_->wait_until();
  return state_->results();
}

std::size_t Batch::leading_hits() const {
  const std::vector<KeyResult> results = wait();
  return std::find_if_not(results.begin(), results.end(), std::mem_fn(&KeyResult::ok)) -
         results.begin();
}

bool Batch::wait_for(Duration limit) const {
  if (!state_) return true;
  usable(store_);
  return state_->done() || state_->wait_until(*Deadline(limit).time());
}

void Batch::cancel() const noexcept {
  if (state_ && !store_->is_inherited()) state_->cancel();
}

void Batch::notify(const Notifier& notifier, std::uint64_t tag) const {
  const auto& mailbox = client::mailbox_of(notifier);
  if (!state_) return mailbox->put(tag);
  usable(store_);
  state_->notify(mailbox, tag);
}

}  // namespace farspan
