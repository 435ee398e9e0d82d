#include "farspan/activity.hpp"
