#pragma once

namespace farspan {

struct Statistics;

}  // namespace farspan
