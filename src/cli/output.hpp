#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/status.hpp"

namespace farspan::cli {

/// Include <nlohmann/json.hpp> to make one.
using Json = nlohmann::ordered_json;

/// Writes a result to standard output, unbuffered. Throws Error if it cannot.
void print(std::string_view text);
void print_json(const Json& value);

/// Writes one line for the user to standard error. Adds the newline, and never fails.
void note(std::string_view line);

/// Indented, with a newline at the end.
std::string format_json(const Json& value);

/// Rows in aligned columns. The last column is not padded, so it may hold any text.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

/// A line for each transport and reason, such as "shm to 3 nodes: on this machine\n".
std::string format_paths(const std::vector<Path>& paths);
/// "shm", "tcp", "shm+tcp", or "none" if no node has been reached.
std::string transports_used(const std::vector<Path>& paths);
Json paths_json(const std::vector<Path>& paths);
Json rails_json(const std::vector<RailInfo>& rails);
Json routes_json(const std::vector<Route>& routes);

}  // namespace farspan::cli
