#include "codec/reduce_kernel.hpp"

namespace farspan::codec {

Reducer avx2_reducer(Scalar type, Reduction reduction) { return own_reducer(type, reduction); }

}  // namespace farspan::codec
