#include "advice/call_reader.hpp"

#include <cstring>
#include <filesystem>

#include "topology/paste.hpp"

namespace farspan::advice {
namespace {

using topology::refuse;

/// Names and contents follow in turn, each after its length.
constexpr std::string_view kPackMagic{
    "\x89"
    "FSPACK\0",
    8};
/// Beyond any real time, and safe to add up.
constexpr std::int64_t kMaxCallMs = std::int64_t{1} << 48;
constexpr std::uint32_t kMaxCallRanks = 1 << 20;

template <class Part>
Part part_at(std::string_view bytes, std::size_t offset) {
  Part part;
  std::memcpy(&part, bytes.data() + offset, sizeof part);
  return part;
}

bool is_sound(const CallHeader& header) {
  const auto is_time = [](std::int64_t ms) { return ms >= 0 && ms < kMaxCallMs; };
  return header.check == check_of(header) && header.capacity > 0 &&
         header.capacity <= kMaxCallCapacity && header.ranks <= kMaxCallRanks &&
         header.rank < (header.ranks == 0 ? kMaxCallRanks : header.ranks) &&
         is_time(header.began_unix_ms) && is_time(header.patience_ms) && is_time(header.clock_ms) &&
         is_time(header.active_ms) && header.is_closed <= 1;
}

bool is_sound(const CallRecord& call) {
  return call.check == check_of(call) && call.function <= CallFunction::other &&
         call.type < kCallTypes.size() && call.origin <= CallOrigin::replayed && call.number > 0 &&
         call.number <= call.serial && (!call.is_to_peer() || call.other < kMaxCallRanks);
}

CallHeader read_call_header(std::string_view file, std::string_view bytes) {
  if (bytes.size() >= offsetof(CallHeader, interface)) {
    const auto version = part_at<std::uint32_t>(bytes, offsetof(CallHeader, version));
    if (version != kCallVersion) {
      refuse(file, 0,
             "this call log has format version {}, and this farspan reads {}; use the farspan "
             "that came with the profiler",
             version, kCallVersion);
    }
  }
  if (bytes.size() < sizeof(CallHeader))
    refuse(file, 0, "this call log is cut off within its header; copy it again");
  const auto header = part_at<CallHeader>(bytes, 0);
  if (!is_sound(header))
    refuse(file, 0, "this call log's header is damaged; copy it again, or leave it out");
  return header;
}

CallLog read_call_log(std::string_view file, std::string_view bytes) {
  if (!bytes.starts_with(kCallMagic) && !kCallMagic.starts_with(bytes))
    refuse(file, 0,
           "it does not begin as a call log does; copy it again unchanged, or leave it out");
  CallLog log{std::string(file), read_call_header(file, bytes)};
  const CallHeader& header = log.header;
  const std::size_t held = std::min<std::uint64_t>(header.records, header.capacity);
  const std::size_t needed = sizeof(CallHeader) + held * sizeof(CallRecord);
  if (bytes.size() < needed) {
    refuse(file, 0, "this call log is cut off at {} of {} bytes; copy it again", bytes.size(),
           needed);
  }
  const auto in_slot = [&](std::size_t slot) {
    return part_at<CallRecord>(bytes, sizeof(CallHeader) + slot * sizeof(CallRecord));
  };
  // A running job may overwrite the oldest records after the header was read.
  const auto has_moved_on = [&] {
    for (std::size_t slot = 0; slot < held; ++slot) {
      if (in_slot(slot).serial > header.records && is_sound(in_slot(slot))) return true;
    }
    return false;
  };
  for (std::uint64_t serial = header.records; log.calls.size() < held; --serial) {
    const CallRecord call = in_slot((serial - 1) % header.capacity);
    if (call.serial != serial || !is_sound(call)) {
      const bool is_next_to_go = log.calls.size() + 1 == header.capacity;
      if (header.is_closed == 0 && (is_next_to_go || has_moved_on())) break;
      refuse(file, 0, "record {} of this call log is damaged; copy it again, or leave it out",
             serial);
    }
    log.calls.push_back(call);
  }
  std::reverse(log.calls.begin(), log.calls.end());
  return log;
}

void append_sized(std::string& pack, std::string_view piece) {
  const std::uint64_t size = piece.size();
  pack.append(reinterpret_cast<const char*>(&size), sizeof size).append(piece);
}

std::string_view take_sized(std::string_view file, std::string_view& rest) {
  constexpr std::size_t kLength = sizeof(std::uint64_t);
  if (rest.size() < kLength || part_at<std::uint64_t>(rest, 0) > rest.size() - kLength)
    refuse(file, 0, "these call logs are cut off; give their folder");
  const std::string_view piece = rest.substr(kLength, part_at<std::uint64_t>(rest, 0));
  rest.remove_prefix(kLength + piece.size());
  return piece;
}

}  // namespace

InputFile pack_call_logs(const std::string& folder) {
  std::vector<std::string> paths;
  try {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == kCallExtension && entry.is_regular_file())
        paths.push_back(entry.path());
    }
  } catch (const std::filesystem::filesystem_error& error) {
    refuse(folder, 0, "cannot list it: {}", error.code().message());
  }
  if (paths.empty()) {
    refuse(folder, 0,
           "this folder has no *{} files, which the NCCL profiler writes; give other files by name",
           kCallExtension);
  }
  std::sort(paths.begin(), paths.end());
  InputFile pack{folder, std::string(kPackMagic)};
  for (const std::string& path : paths) {
    append_sized(pack.bytes, path);
    append_sized(pack.bytes, read_input(path).bytes);
  }
  return pack;
}

bool read_call_logs(const InputFile& file, std::vector<CallLog>& logs) {
  std::string_view rest = file.bytes;
  if (!rest.starts_with(kPackMagic)) {
    if (!rest.starts_with(kCallMagic) && !file.name.ends_with(kCallExtension)) return false;
    logs.push_back(read_call_log(file.name, rest));
    return true;
  }
  rest.remove_prefix(kPackMagic.size());
  do {
    const std::string_view name = take_sized(file.name, rest);
    logs.push_back(read_call_log(name, take_sized(file.name, rest)));
  } while (!rest.empty());
  return true;
}

}  // namespace farspan::advice
