// What a store's requests do on a node.

#include "node/store/table.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace farspan::node {
namespace {

using protocol::ValueFacts;
using protocol::ValuePart;
using protocol::ValueRequest;

constexpr std::size_t kMostStores = 4096;
/// How many lookups ahead the processor is told what to load.
constexpr std::size_t kLookAhead = 8;

std::uint64_t books_of(const Body& body) {
  return 64 + sizeof body + body.sums.size() * sizeof(std::uint64_t);
}

}  // namespace

StoreTable::StoreTable(SlabTable& slabs, Room& room, std::string tenant, std::string root,
                       std::uint64_t headroom)
    : slabs_(slabs),
      room_(room),
      tenant_(std::move(tenant)),
      site_(slabs.site()),
      root_(std::move(root)),
      reserve_bytes_(std::max(2 * headroom, overhead(0) / 2)),
      shelf_bytes_(std::clamp<std::uint64_t>(std::bit_floor(slabs.memory() / 128),
                                             protocol::kMaxPutBytes, 16_MiB)) {
  if (site_.disk == nullptr) return;
  files_.emplace(*site_.disk);
  disk_arena_.emplace(files_->shelf_bytes());
}

StoreTable::~StoreTable() {
  for (const std::uint64_t id : store_ids()) drop_store(id);
}

std::uint32_t StoreTable::tick(Duration from_now) const {
  return (Clock::now() + from_now - born_at_) / kTick + 1;
}

Entry* StoreTable::find(const ValueRequest& request) const {
  const auto known = numbers_.find(request.store);
  Entry* entry = known == numbers_.end() ? nullptr : index_.find(known->second, request.digest);
  return entry != nullptr && (request.stamp == 0 || entry->stamp == request.stamp) ? entry
                                                                                   : nullptr;
}

std::uint32_t StoreTable::number_for(std::uint64_t store) {
  if (const auto known = numbers_.find(store); known != numbers_.end()) return known->second;
  const std::size_t number = std::find(stores_.begin(), stores_.end(), nullptr) - stores_.begin();
  if (number == kMostStores)
    fail(ErrorCode::no_space, "it has {} stores, and can have no more", number);
  if (number == stores_.size()) stores_.emplace_back();
  stores_[number] = std::make_unique<Store>(store, shelf_bytes_);
  return numbers_[store] = number;
}

std::optional<ValueFacts> StoreTable::put(const ValuePart& part, Wait wait) {
  const ValueRequest& request = part.request;
  if ((request.flags & ValueRequest::kHandsOver) == 0 &&
      !codec::ValueSums(request.seed, request.stamp, request.size)
           .match(request.offset, part.bytes, part.sums.data())) {
    fail(ErrorCode::corrupt,
         "the value arrived damaged, or its buffer changed while it was being sent");
  }
  Lock lock(mutex_);
  const std::uint32_t number = number_for(request.store);
  Store& store = *stores_[number];
  ++store.holds;
  try {
    const auto facts = put(lock, number, part, wait);
    --store.holds;
    return facts;
  } catch (const std::exception&) {
    --store.holds;
    if (const auto upload = uploads_.find({request.digest, request.stamp});
        upload != uploads_.end())
      abandon(upload);
    throw;
  }
}

std::optional<ValueFacts> StoreTable::put(Lock& lock, std::uint32_t store, const ValuePart& part,
                                          Wait wait) {
  const ValueRequest& request = part.request;
  Entry* entry = index_.find(store, request.digest);
  if (entry == nullptr) {
    admit(request);
    if (!make_room(lock, *stores_[store], request, wait)) return std::nullopt;
    entry = index_.find(store, request.digest);
  }
  if (entry != nullptr) {
    if (const auto upload = uploads_.find({request.digest, request.stamp});
        upload != uploads_.end())
      abandon(upload);
    if (request.offset == 0) index_.touch(*entry, false);
    return entry->facts();
  }
  if (Entry::has_body(request.size)) return put_part(lock, store, part);
  entry = &enter(store, request, nullptr);
  std::copy(part.bytes.begin(), part.bytes.end(),
            std::copy(part.sums.begin(), part.sums.end(), entry->tail()));
  return entry->facts();
}

/// There is room for it.
ValueFacts StoreTable::put_part(Lock& lock, std::uint32_t store, const ValuePart& part) {
  const ValueRequest& request = part.request;
  const UploadKey key{request.digest, request.stamp};
  auto upload = uploads_.find(key);
  if (upload == uploads_.end()) {
    const std::size_t chunks = codec::chunks_in(request.size);
    auto* fresh = new Body{store, request.digest, static_cast<std::uint32_t>(request.size),
                           std::vector<std::uint64_t>(chunks)};
    upload = uploads_.emplace(key, Upload{fresh, std::vector<bool>(chunks), request.size}).first;
    body_bytes_ += books_of(*fresh);
    most_body_bytes_ = std::max(most_body_bytes_, body_bytes_);
    ++stores_[store]->holds;
  }
  Body& body = *upload->second.body;
  if (body.size != request.size || body.store != store)
    fail(ErrorCode::protocol, "the parts of a value disagree");
  upload->second.active_at = put_at_ = Clock::now();
  const auto first = upload->second.has_chunk.begin() + request.offset / codec::kChunkBytes;
  const auto last = first + static_cast<std::ptrdiff_t>(codec::chunks_in(request.bytes));
  // It has been sent again after its connection broke.
  if (std::find(first, last, true) != last) return {};
  std::fill(first, last, true);
  std::memcpy(&body.sums[request.offset / codec::kChunkBytes], part.sums.data(), part.sums.size());
  stores_[store]->arena.take(body, body.ram, request.offset, request.bytes);
  const Stretches stretches = cut(body.ram, request.offset, request.bytes, shelf_bytes_);
  const RamShelves& shelves = *stores_[store]->shelves;

  ++body.users;
  lock.unlock();
  for (const Stretch& stretch : stretches) {
    codec::copy_past_cache(shelves.data(stretch.address),
                           part.bytes.data() + (stretch.offset - request.offset), stretch.bytes);
  }
  lock.lock();
  const bool is_abandoned = body.is_orphan;
  end_use(body);

  Entry* entry = index_.find(store, request.digest);
  if (is_abandoned) return entry != nullptr ? entry->facts() : ValueFacts();
  upload = uploads_.find(key);
  if (entry != nullptr) {
    const ValueFacts facts = entry->facts();
    abandon(upload);
    return facts;
  }
  if ((upload->second.bytes_missing -= request.bytes) != 0) return {};
  entry = &enter(store, request, &body);
  uploads_.erase(upload);
  return entry->facts();
}

Entry& StoreTable::enter(std::uint32_t store, const ValueRequest& request, Body* body) {
  Entry& entry = index_.insert(store, request, body);
  pin(entry, request);
  return entry;
}

void StoreTable::pin(Entry& entry, const ValueRequest& request) const {
  if (request.pin_ms == 0) return;
  const Duration time = std::min<Duration>(1ms * request.pin_ms, protocol::kLongestPin);
  entry.pinned_until = std::max(entry.pinned_until, tick(time) + 1);
}

StoreTable::Found StoreTable::get(const ValueRequest& request) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(request);
  if (entry == nullptr) return {};
  Found found{entry->facts()};
  const bool counts = (request.flags & ValueRequest::kCounts) != 0;
  if (counts) index_.touch(*entry, true);
  const std::uint64_t size = entry->size;
  const std::uint64_t end = std::uint64_t{request.offset} + request.bytes;
  if (found.facts.is_head() || (request.size != 0 && request.size != size) ||
      (end != size &&
       (end % codec::kChunkBytes != 0 || end > round_up(size, codec::kChunkBytes)))) {
    return found;
  }
  Body* body = entry->body();
  if (body == nullptr) {
    const auto* tail = reinterpret_cast<const char*>(entry->tail());
    found.sums.assign(tail, sizeof(std::uint64_t));
    found.small.assign(tail + sizeof(std::uint64_t), size);
    return found;
  }
  found.sums.assign(reinterpret_cast<const char*>(&body->sums[request.offset / codec::kChunkBytes]),
                    request.sum_bytes());
  const std::uint32_t bytes = std::min(end, size) - request.offset;
  if (body->is_spilled) {
    found.stretches = cut(body->disk, request.offset, bytes, files_->shelf_bytes());
    // A scan does not come back.
    found.is_missed_in_ram = counts && std::exchange(body->reads_from_disk, 1) != 0;
  } else {
    found.stretches = cut(body->ram, request.offset, bytes, shelf_bytes_);
    found.shelves = stores_[entry->store]->shelves;
  }
  ++body->users;
  found.use = {body, {this}};
  return found;
}

void StoreTable::copy(const Found& found, const ValueRequest& request, std::byte* out) const {
  const std::size_t size =
      std::min<std::uint64_t>(request.bytes, found.facts.size - request.offset);
  std::memset(out + size, 0, request.bytes - size);
  const auto take = [&](std::uint32_t offset, ConstBuffer bytes) {
    std::memcpy(out + (offset - request.offset), bytes.data(), bytes.size());
  };
  if (!found.use) return take(0, found.small);
  if (found.is_spilled()) return files_->read(found.stretches, take);
  for (const Stretch& stretch : found.stretches)
    take(stretch.offset, {found.shelves->data(stretch.address), stretch.bytes});
}

void StoreTable::ask(std::span<const ValueRequest> requests, ValueFacts* answers) {
  using Query = ValueRequest::Query;
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < std::min(requests.size(), 2 * kLookAhead); ++i)
    index_.prefetch_bucket(requests[i].digest);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    if (i + 2 * kLookAhead < requests.size())
      index_.prefetch_bucket(requests[i + 2 * kLookAhead].digest);
    if (i + kLookAhead < requests.size()) index_.prefetch_entry(requests[i + kLookAhead].digest);
    const ValueRequest& request = requests[i];
    Entry* entry = find(request);
    answers[i] = entry != nullptr ? entry->facts() : ValueFacts();
    if (entry == nullptr) continue;
    if (request.query == Query::pin) pin(*entry, request);
    if (request.query == Query::discard) {
      slabs_.count_corrupt_read();
      log::warning("a value of store {:016x} does not match its checksum, and is dropped",
                   request.store);
    }
    const bool removes = request.query == Query::remove || request.query == Query::discard;
    removes ? erase(*entry) : index_.touch(*entry, (request.flags & ValueRequest::kCounts) != 0);
  }
}

void StoreTable::erase(Entry& entry) {
  Body* body = entry.body();
  index_.erase(entry);
  if (body == nullptr) return;
  body->is_orphan = true;
  settle(*body);
}

void StoreTable::abandon(Uploads::iterator upload) {
  Body& body = *upload->second.body;
  uploads_.erase(upload);
  body.is_orphan = true;
  settle(body);
}

void StoreTable::EndUse::operator()(Body* body) const {
  const std::lock_guard lock(table->mutex_);
  table->end_use(*body);
}

void StoreTable::end_use(Body& body) {
  if (--body.users == 0) changed_.notify_all();
  settle(body);
}

/// Frees what the body no longer needs, unless it is in use.
void StoreTable::settle(Body& body) {
  if (body.users != 0) return;
  Store& store = *stores_[body.store];
  if (body.is_orphan || body.is_spilled) {
    for (const Stretch& stretch : std::exchange(body.ram, {})) store.arena.give_back(stretch);
  }
  if (body.is_orphan || !body.is_spilled) {
    for (const Stretch& stretch : std::exchange(body.disk, {})) disk_arena_->give_back(stretch);
  }
  if (!body.is_orphan) return;
  body_bytes_ -= books_of(body);
  --store.holds;
  delete &body;
}

}  // namespace farspan::node
