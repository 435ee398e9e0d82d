#pragma once

namespace farspan {

struct Activity;

}  // namespace farspan
