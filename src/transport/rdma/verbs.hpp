#pragma once

#include <infiniband/verbs.h>

#include <memory>

/// The one wrapper around libibverbs.so.1, which is loaded on first use. The calls of the data path
/// are inline functions of its header, and need no symbol.
namespace farspan::transport::rdma {

// X(our name, the library's symbol)
#define FARSPAN_VERBS_FUNCTIONS(X)                  \
  X(get_device_list, ibv_get_device_list)           \
  X(free_device_list, ibv_free_device_list)         \
  X(open_device, ibv_open_device)                   \
  X(close_device, ibv_close_device)                 \
  X(query_device, ibv_query_device)                 \
  X(query_port, ibv_query_port)                     \
  X(query_gid, _ibv_query_gid_ex)                   \
  X(query_pkey, ibv_query_pkey)                     \
  X(alloc_pd, ibv_alloc_pd)                         \
  X(dealloc_pd, ibv_dealloc_pd)                     \
  X(reg_mr, ibv_reg_mr_iova2)                       \
  X(reg_dmabuf, ibv_reg_dmabuf_mr)                  \
  X(dereg_mr, ibv_dereg_mr)                         \
  X(create_comp_channel, ibv_create_comp_channel)   \
  X(destroy_comp_channel, ibv_destroy_comp_channel) \
  X(get_cq_event, ibv_get_cq_event)                 \
  X(ack_cq_events, ibv_ack_cq_events)               \
  X(create_cq, ibv_create_cq)                       \
  X(destroy_cq, ibv_destroy_cq)                     \
  X(create_qp, ibv_create_qp)                       \
  X(modify_qp, ibv_modify_qp)                       \
  X(destroy_qp, ibv_destroy_qp)                     \
  X(wc_status_str, ibv_wc_status_str)

struct Verbs {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_VERBS_MEMBER(name, symbol) decltype(&symbol) name = nullptr;
  FARSPAN_VERBS_FUNCTIONS(FARSPAN_VERBS_MEMBER)
#undef FARSPAN_VERBS_MEMBER
};

/// Throws `unsupported`, with the fix, if the library is missing or too old. Thread-safe.
const Verbs& verbs();

template <auto Release>
struct Releaser {
  void operator()(auto* object) const { (verbs().*Release)(object); }
};
template <class Object, auto Release>
using Owned = std::unique_ptr<Object, Releaser<Release>>;

}  // namespace farspan::transport::rdma
