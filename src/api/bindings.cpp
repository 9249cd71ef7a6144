// Entry points that a binding for another language needs: the culprit of an error, waits that end,
// and notes.
#include <algorithm>
#include <array>
#include <cstdio>

#include "api/boundary.h"
#include "base/per_thread.h"
#include "comm/communicator.h"
#include "comm/handle.h"
#include "control/session/attendance.h"

namespace tutti::api {
namespace {

static_assert(TUTTI_MAX_NOTE_BYTES == kMaxNoteBytes);

constinit thread_local int last_culprit = -1;

struct LastCause {
  std::array<char, 4096> text{};
};

template <typename Action>
ncclResult_t with_own_rank(const char* call, ncclComm_t handle, Action action) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    const comm::Visit visited(handle);
    visited->require_settled();
    try {
      return action(*visited);
    } catch (const FaultError&) {
      visited->note_fault_returned();
      throw;
    }
  });
}

}  // namespace

void remember_for_this_thread(const comm::Failure& failure) noexcept {
  last_culprit = failure.culprit;
  try {
    auto& text = PerThread<LastCause>::get().text;
    std::snprintf(text.data(), text.size(), "%s", failure.message);
  } catch (const std::exception&) {  // ncclGetLastError still has the text.
  }
}

extern "C" {

const char* tuttiGetThreadError(int* culprit) {
  if (culprit != nullptr) *culprit = last_culprit;
  const LastCause* cause = PerThread<LastCause>::find();
  return cause != nullptr ? cause->text.data() : "";
}

ncclResult_t tuttiCommSetTimeout(ncclComm_t handle, double seconds) {
  return with_own_rank(__func__, handle, [&](comm::Communicator& own) {
    if (!(seconds >= 0)) own.refuse(ncclInvalidArgument, "seconds is {}; give 0 or more", seconds);
    own.session().set_timeout(seconds);
  });
}

ncclResult_t tuttiCommNoteOverlap(ncclComm_t handle, double seconds) {
  return with_own_rank(__func__, handle, [&](comm::Communicator& own) {
    if (!(seconds >= 0 && seconds <= 1e9))
      own.refuse(ncclInvalidArgument, "seconds is {}; give 0 to 1e9", seconds);
    own.executor().statistics().add_overlap(Nanoseconds(seconds * kSecond));
  });
}

ncclResult_t tuttiCommSetName(ncclComm_t handle, const char* name) {
  return with_own_rank(__func__, handle, [&](comm::Communicator& own) {
    own.session().set_name({name, strnlen(&required(name, "name"), comm::kMaxNameLength)});
  });
}

ncclResult_t tuttiCommSetInterruptCheck(ncclComm_t handle, tuttiInterruptCheck_t check) {
  return with_own_rank(__func__, handle,
                       [&](comm::Communicator& own) { own.session().set_interrupt_check(check); });
}

ncclResult_t tuttiCommPostNote(ncclComm_t handle, int peer, const void* note, size_t bytes) {
  return with_own_rank(__func__, handle, [&](comm::Communicator& own) {
    if (peer < 0 || peer >= own.size()) {
      own.refuse(ncclInvalidArgument, "peer {} is outside 0 to {}", peer, own.size() - 1);
    }
    if (bytes == 0 || bytes > kMaxNoteBytes) {
      own.refuse(ncclInvalidArgument, "a note holds 1 to {} bytes, not {}", kMaxNoteBytes, bytes);
    }
    own.session().post_note(peer, {&required(static_cast<const std::byte*>(note), "note"), bytes});
  });
}

ncclResult_t tuttiCommTakeNote(ncclComm_t handle, int milliseconds, int* peer, void* note,
                               size_t* bytes) {
  return with_own_rank(__func__, handle, [&](comm::Communicator& own) {
    required(peer, "peer");
    required(bytes, "bytes");
    std::byte* const target = &required(static_cast<std::byte*>(note), "note");
    if (milliseconds < 0) own.refuse(ncclInvalidArgument, "milliseconds is {}", milliseconds);
    const auto taken = own.session().take_note(std::chrono::milliseconds(milliseconds));
    if (!taken) return ncclInProgress;
    *peer = taken->from;
    *bytes = taken->body.size();
    std::copy(taken->body.begin(), taken->body.end(), target);
    return ncclSuccess;
  });
}

}  // extern "C"
}  // namespace tutti::api
