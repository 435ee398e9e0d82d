#include "farspan/statistics.hpp"
