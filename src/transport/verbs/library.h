// libibverbs, opened at run time. Posting and polling need nothing from here, as its header calls
// them through the device's context.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

namespace tutti::verbs {

struct Library {
  decltype(&ibv_get_device_list) get_device_list;
  decltype(&ibv_free_device_list) free_device_list;
  decltype(&ibv_open_device) open_device;
  decltype(&ibv_close_device) close_device;
  decltype(&ibv_query_device) query_device;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  decltype(&ibv_query_gid) query_gid;
  decltype(&ibv_get_async_event) get_async_event;
  decltype(&ibv_ack_async_event) ack_async_event;
  decltype(&ibv_event_type_str) event_type_str;
  decltype(&ibv_wc_status_str) wc_status_str;
  decltype(&ibv_alloc_pd) alloc_pd;
  decltype(&ibv_dealloc_pd) dealloc_pd;
  ibv_mr* (*reg_mr)(ibv_pd*, void*, size_t, int);
  decltype(&ibv_dereg_mr) dereg_mr;
  decltype(&ibv_create_comp_channel) create_comp_channel;
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel;
  decltype(&ibv_create_cq) create_cq;
  decltype(&ibv_destroy_cq) destroy_cq;
  decltype(&ibv_get_cq_event) get_cq_event;
  decltype(&ibv_ack_cq_events) ack_cq_events;
  decltype(&ibv_create_qp) create_qp;
  decltype(&ibv_modify_qp) modify_qp;
  decltype(&ibv_destroy_qp) destroy_qp;
  // Null in older libraries.
  ibv_mr* (*reg_mr_iova2)(ibv_pd*, void*, size_t, uint64_t, unsigned);
  ibv_mr* (*reg_dmabuf_mr)(ibv_pd*, uint64_t, size_t, uint64_t, int, int);
};

// `file` is empty for the system's library. It stays loaded. Throws.
const Library& open_library(const std::string& file);

template <typename Object>
struct Release {
  int (*release)(Object*) = nullptr;
  void operator()(Object* object) const noexcept { release(object); }
};
template <typename Object>
using Handle = std::unique_ptr<Object, Release<Object>>;

// For a descriptor that the library has opened. Throws.
void make_nonblocking(int descriptor);

}  // namespace tutti::verbs
