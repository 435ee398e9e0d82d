#pragma once

#include <memory>

#include "client/trace/tracer.hpp"
#include "transport/link.hpp"

namespace farspan::client::trace {

/// A link that passes everything on to `link`, and records each request as one to `node`.
[[nodiscard]] std::unique_ptr<transport::Link> make_traced_link(transport::Link& link,
                                                                Tracer& tracer, Track& node);

}  // namespace farspan::client::trace
