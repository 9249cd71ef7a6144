#include "transport/verbs/library.h"

#include <dlfcn.h>
#include <fcntl.h>

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "base/standard_descriptors.h"

namespace tutti::verbs {
namespace {

// Before Linux 5.12 a fork takes registered pages from the parent, unless they are kept from it.
void protect_from_forks(void* handle) {
  constexpr int kProtectionIsNotNeeded = 2;
  const auto state = reinterpret_cast<int (*)()>(dlsym(handle, "ibv_is_fork_initialized"));
  const auto protect = reinterpret_cast<int (*)()>(dlsym(handle, "ibv_fork_init"));
  if (protect != nullptr && (state == nullptr || state() != kProtectionIsNotNeeded)) protect();
}

Library load_library(const char* file) {
  const StandardDescriptorGuard guard;
  void* const handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ncclSystemError, "the verbs library does not load: {}", dlerror());
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
  };
  const auto need = [&](auto& function, const char* name) {
    find(function, name);
    if (function == nullptr) fail(ncclSystemError, "{} lacks {}", file, name);
  };
  Library library{};
  need(library.get_device_list, "ibv_get_device_list");
  need(library.free_device_list, "ibv_free_device_list");
  need(library.open_device, "ibv_open_device");
  need(library.close_device, "ibv_close_device");
  need(library.query_device, "ibv_query_device");
  need(library.query_port, "ibv_query_port");
  need(library.query_gid, "ibv_query_gid");
  need(library.get_async_event, "ibv_get_async_event");
  need(library.ack_async_event, "ibv_ack_async_event");
  need(library.event_type_str, "ibv_event_type_str");
  need(library.wc_status_str, "ibv_wc_status_str");
  need(library.alloc_pd, "ibv_alloc_pd");
  need(library.dealloc_pd, "ibv_dealloc_pd");
  need(library.reg_mr, "ibv_reg_mr");
  need(library.dereg_mr, "ibv_dereg_mr");
  need(library.create_comp_channel, "ibv_create_comp_channel");
  need(library.destroy_comp_channel, "ibv_destroy_comp_channel");
  need(library.create_cq, "ibv_create_cq");
  need(library.destroy_cq, "ibv_destroy_cq");
  need(library.get_cq_event, "ibv_get_cq_event");
  need(library.ack_cq_events, "ibv_ack_cq_events");
  need(library.create_qp, "ibv_create_qp");
  need(library.modify_qp, "ibv_modify_qp");
  need(library.destroy_qp, "ibv_destroy_qp");
  find(library.reg_mr_iova2, "ibv_reg_mr_iova2");
  find(library.reg_dmabuf_mr, "ibv_reg_dmabuf_mr");
  protect_from_forks(handle);
  return library;
}

}  // namespace

const Library& open_library(const std::string& file) {
  static ForkSafeLock lock;
  // Never destroyed: a communicator may be destroyed while the process exits.
  static auto* const libraries = new std::map<std::string, Library>;
  const std::lock_guard guard(lock);
  if (const auto known = libraries->find(file); known != libraries->end()) return known->second;
  const Library library = load_library(file.empty() ? "libibverbs.so.1" : file.c_str());
  return libraries->emplace(file, library).first->second;
}

void make_nonblocking(int descriptor) {
  if (fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) != 0) {
    fail_with_errno("preparing to read a card's events");
  }
}

}  // namespace tutti::verbs
