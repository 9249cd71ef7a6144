// Entry points for tagged messages.
#include "api/boundary.h"
#include "comm/communicator.h"
#include "comm/handle.h"
#include "comm/request.h"
#include "host/host.h"

namespace tutti::api {
namespace {

static_assert(TUTTI_ANY_SOURCE == host::kAnySource);

// A visit, and not a turn: messages go on beside another thread's call.
comm::Visit visit_host_rank(ncclComm_t handle) {
  comm::Visit own(handle);
  own->require_settled();
  if (own->kind() != comm::Kind::Host) {
    own->refuse(ncclInvalidUsage, "tagged messages need a host communicator; use ncclSend here");
  }
  return own;
}

void post_message(ncclComm_t handle, host::MessageRequest request, size_t count, int datatype,
                  int flags, tuttiMessage_t* message) {
  const comm::Visit own = visit_host_rank(handle);
  own->require_usable();
  required(message, "message");
  request.type = comm::check_type(*own, datatype);
  if (count > kMaxSegmentBytes / width_of(request.type)) {
    own->refuse(ncclInvalidArgument, "count {} of {} is 1 TiB or more, the limit of one call",
                count, name_of(request.type));
  }
  request.bytes = count * width_of(request.type);
  if (request.peer < (request.sends ? 0 : host::kAnySource) || request.peer >= own->size()) {
    own->refuse(ncclInvalidArgument, "peer {} is outside 0 to {}", request.peer, own->size() - 1);
  }
  const int known = request.sends ? TUTTI_SEND_SYNCHRONOUS : TUTTI_RECV_SHORTER;
  if ((flags & ~known) != 0)
    own->refuse(ncclInvalidArgument, "flags is {}; give 0 or {}", flags, known);
  request.is_synchronous = (flags & TUTTI_SEND_SYNCHRONOUS) != 0;
  request.may_be_shorter = (flags & TUTTI_RECV_SHORTER) != 0;
  if (count > 0) {
    const char* const name = request.sends ? "sendbuff" : "recvbuff";
    own->executor().check_buffer(&required(request.data, name), request.bytes, name, nullptr);
  }
  *message = host::post_message(own->executor(), request);
}

}  // namespace

extern "C" {

ncclResult_t tuttiMessageSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                              int64_t tag, int flags, ncclComm_t comm, tuttiMessage_t* message) {
  return at_c_boundary(__func__, Role::Query, [&] {
    auto* const data = static_cast<std::byte*>(const_cast<void*>(sendbuff));
    post_message(comm, {.sends = true, .data = data, .peer = peer, .tag = tag}, count, datatype,
                 flags, message);
  });
}

ncclResult_t tuttiMessageRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                              int64_t tag, int flags, ncclComm_t comm, tuttiMessage_t* message) {
  return at_c_boundary(__func__, Role::Query, [&] {
    post_message(comm, {.data = static_cast<std::byte*>(recvbuff), .peer = peer, .tag = tag}, count,
                 datatype, flags, message);
  });
}

ncclResult_t tuttiMessageWait(ncclComm_t comm, tuttiMessage_t message, int milliseconds, int* peer,
                              size_t* bytes) {
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit own = visit_host_rank(comm);
    std::optional<std::chrono::milliseconds> limit;
    if (milliseconds >= 0) limit.emplace(milliseconds);
    const auto status = host::wait_for_message(own->executor(), message, limit);
    if (!status) return ncclInProgress;
    if (peer != nullptr) *peer = status->peer;
    if (bytes != nullptr) *bytes = status->bytes;
    return ncclSuccess;
  });
}

ncclResult_t tuttiMessageCancel(ncclComm_t comm, tuttiMessage_t message) {
  return at_c_boundary(__func__, Role::Query,
                       [&] { host::cancel_message(visit_host_rank(comm)->executor(), message); });
}

}  // extern "C"
}  // namespace tutti::api
