#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/error.hpp"

/// What the fuzz targets share. Each defines the first two. Given --seeds=FOLDER, a program first
/// writes its seeds there.
namespace farspan::fuzz {

std::vector<std::string> seeds();
void run(std::string_view input);

void require(bool holds, std::string_view what);

/// An Error is the only way to fail.
template <class Call>
void may_refuse(Call call) {
  try {
    call();
  } catch (const Error& error) {
    require(*error.what() != '\0', "a refusal names its cause");
  }
}

/// A path in a folder that is removed when the program ends well.
std::string temporary(const std::string& name);
void write_file(const std::string& path, std::string_view bytes);

/// Takes a value from the front of `input`. Zeros make up for what is missing.
template <class Plain>
Plain take(std::string_view& input) {
  Plain value{};
  const std::size_t size = std::min(sizeof value, input.size());
  if (size != 0) std::memcpy(static_cast<void*>(&value), input.data(), size);
  input.remove_prefix(size);
  return value;
}

/// Parts of an input end with this, so that one can grow without a length being changed to match.
inline constexpr std::string_view kCut = "\xC0\xC1";
std::string_view take_part(std::string_view& input);

}  // namespace farspan::fuzz
