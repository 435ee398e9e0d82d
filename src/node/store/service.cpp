#include "node/store/service.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace farspan::node {
namespace {

using protocol::Header;
using protocol::ValueFacts;
using protocol::ValueRequest;
using transport::Connection;
using Found = StoreTable::Found;

/// Stretches of this size on average are sent from the store's own pages.
constexpr std::size_t kLeastFileBytes = 32_KiB;

template <class Plain>
void append(std::string& text, const Plain& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string text_for(const ValueFacts& facts) {
  std::string text;
  append(text, facts);
  return text;
}

Header flagged(Header header, std::uint16_t flags) {
  header.flags = flags;
  return header;
}

std::size_t head_bytes(const Found& found) { return protocol::get_head_bytes(found.sums.size()); }

/// Returns where the bytes go.
std::byte* write_head(const Found& found, void* out) {
  auto* bytes = static_cast<std::byte*>(out);
  std::memset(bytes, 0, head_bytes(found));
  std::memcpy(bytes, &found.facts, sizeof found.facts);
  std::memcpy(bytes + sizeof found.facts, found.sums.data(), found.sums.size());
  return bytes + head_bytes(found);
}

/// Returns false if the client cannot read there by itself.
bool send_locations(Connection& connection, const Header& header, const ValueRequest& request,
                    const Found& found) {
  std::string reply = text_for(found.facts) + found.sums;
  for (const Stretch& stretch : found.stretches) {
    if (connection.is_unix()) {
      append(reply, protocol::ValueLocation{stretch.address, stretch.bytes, 0});
      continue;
    }
    const transport::rdma::Registered* registered = found.shelves->keys(stretch.address);
    if (registered == nullptr) return false;
    const std::vector<std::uint32_t> keys = registered->describe().keys;
    append(reply, protocol::ValueLocation{
                      reinterpret_cast<std::uintptr_t>(found.shelves->data(stretch.address)),
                      stretch.bytes, static_cast<std::uint32_t>(keys.size())});
    for (const std::uint32_t key : keys) append(reply, key);
  }
  if (connection.is_unix() && (request.flags & ValueRequest::kWantsWindow) != 0) {
    connection.reply_with_descriptor(flagged(header, protocol::kBrief | protocol::kHasDescriptor),
                                     transport::bytes_of(reply),
                                     {found.shelves, found.shelves->fd()});
  } else {
    connection.reply(flagged(header, protocol::kBrief), transport::bytes_of(reply));
  }
  return true;
}

}  // namespace

std::size_t StoreService::on_request(Connection& connection, const Header& request,
                                     transport::Bytes payload) {
  if (request.type == protocol::Type::value_get) return get(connection, request, payload);
  request.type == protocol::Type::value_put ? put(connection, request, payload)
                                            : ask(connection, request, payload);
  return 0;
}

void StoreService::put(Connection& connection, const Header& header, transport::Bytes payload) {
  if (const auto facts = try_put(payload))
    return connection.reply(header, std::as_bytes(std::span(&*facts, 1)));
  put_later(payload, [answer = defer(connection, header, payload.size())](const ValueFacts* facts,
                                                                          const Error* error) {
    facts != nullptr ? answer.reply(text_for(*facts)) : answer.refuse(*error);
  });
}

void StoreService::put_later(transport::Bytes payload, const OnPut& done) {
  disk_->submit(
      payload.size(),
      [&table = table_, done,
       copy = std::vector(payload.begin(), payload.end())]() -> SpillDisk::Finish {
        const ValueFacts facts =
            table.put(protocol::parse_put(copy), StoreTable::Wait::for_disk).value();
        return [done, facts] { done(&facts, nullptr); };
      },
      [done](const Error& error) { done(nullptr, &error); });
}

std::size_t StoreService::get(Connection& connection, const Header& header,
                              transport::Bytes payload) {
  const ValueRequest request = protocol::parse_get(payload);
  Found found = table_.get(request);
  if (found.sums.empty()) {
    connection.reply(flagged(header, protocol::kBrief), std::as_bytes(std::span(&found.facts, 1)));
    return 0;
  }
  if (found.is_spilled()) {
    get_from_disk(connection, header, request, std::move(found));
    return request.bytes;
  }

  // Either way the pages may be reused before they are read. The client then finds a mismatch.
  const bool may_race = found.use && (request.flags & ValueRequest::kCarefully) == 0;
  if (may_race && (request.flags & ValueRequest::kLocate) != 0 &&
      send_locations(connection, header, request, found))
    return 0;
  if (may_race && request.offset + request.bytes <= found.facts.size &&
      request.bytes >= kLeastFileBytes * (found.stretches.size() + 1)) {
    std::vector<transport::FileRange> ranges;
    for (const Stretch& stretch : found.stretches)
      ranges.push_back({stretch.address, stretch.bytes});
    write_head(found, connection.reply_room(head_bytes(found)));
    connection.reply_from_room(header, head_bytes(found), {found.shelves, found.shelves->fd()},
                               ranges);
    return request.bytes;
  }
  const std::size_t size = head_bytes(found) + request.bytes;
  table_.copy(found, request, write_head(found, connection.reply_room(size)));
  connection.reply_from_room(header, size);
  return request.bytes;
}

void StoreService::get_from_disk(Connection& connection, const Header& header,
                                 const ValueRequest& request, Found found) {
  const bool brings_back = found.is_missed_in_ram;
  const auto answer = defer(connection, header, request.bytes);
  disk_->submit(
      request.bytes,
      [&table = table_, request, send = answer.reply,
       found = std::make_shared<Found>(std::move(found))]() -> SpillDisk::Finish {
        std::string reply(head_bytes(*found) + request.bytes, '\0');
        table.copy(*found, request, write_head(*found, reply.data()));
        return [send, reply = std::move(reply)]() mutable { send(std::move(reply)); };
      },
      answer.refuse);
  if (!brings_back) return;
  disk_->submit(
      0,
      [&table = table_, request]() -> SpillDisk::Finish {
        table.bring_back(request);
        return [] {};
      },
      [](const Error& /*error*/) {});
}

void StoreService::ask(Connection& connection, const Header& header, transport::Bytes payload) {
  const std::size_t count = payload.size() / sizeof(ValueRequest);
  std::vector<ValueRequest> requests(count);
  std::copy_n(payload.data(), count * sizeof(ValueRequest),
              reinterpret_cast<std::byte*>(requests.data()));
  const auto is_unknown = [](const ValueRequest& each) {
    return each.query > ValueRequest::Query::discard;
  };
  if (payload.size() % sizeof(ValueRequest) != 0 ||
      std::any_of(requests.begin(), requests.end(), is_unknown))
    fail(ErrorCode::protocol, "these {} bytes are no queries about values", payload.size());
  std::vector<ValueFacts> answers(count);
  table_.ask(requests, answers.data());
  connection.reply(header, std::as_bytes(std::span(answers)));
}

Connection::Deferred StoreService::defer(Connection& connection, const Header& header,
                                         std::size_t bytes) const {
  auto answer = connection.defer(header, disk_->is_crowded() ? Connection::kMaxOwedBytes
                                                             : std::max(bytes, codec::kChunkBytes));
  answer.refuse = [&name = name_, refuse = answer.refuse](const Error& error) {
    refuse(make_error(error.code(), "node {}: {}", name, error.what()));
  };
  return answer;
}

}  // namespace farspan::node
