// One call of the package, as steps that run without the GIL.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "interpreter.h"
#include "library.h"

namespace tutti::python {

class Line;

enum class Action : uint8_t {
  AllReduce,
  Reduce,
  Broadcast,
  AllGather,
  ReduceScatter,
  AlltoAll,
  Gather,
  Scatter,
  Send,
  Recv,
  Barrier,
  AllGatherv,
  ReduceScatterv,
  AlltoAllv,  // Its counts are those to send, and then those to receive.
  GroupStart,
  GroupEnd,
  Copy,  // Of `count` bytes, within this rank.
  Destroy,
};

struct Step {
  Action action = Action::Barrier;
  uintptr_t source = 0;
  uintptr_t target = 0;
  size_t count = 0;
  int type = ncclUint8;
  int op = ncclSum;
  int root = 0;  // Or the peer.
  std::vector<size_t> counts = {};
};

// A job whose one step, a Send or Recv, is a tagged message. It stands in no line.
struct Envelope {
  int64_t tag = 0;
  int flags = 0;
  tuttiMessage_t message = 0;
};

struct Job {
  enum class State : uint8_t {
    New,
    Posted,
    Running,
    Finished,  // Its callback has yet to return.
    Done,
  };

  explicit Job(nb::handle line_object);
  static nb::object make(nb::handle line_object);  // One that Python owns.
  Job(const Job&) = delete;
  ~Job() { release_memory(); }

  // Keeps the object's buffer where it is. Null if it has none of that sort.
  const Py_buffer* hold_buffer(nb::handle array, int flags) noexcept;
  uintptr_t add_scratch(size_t bytes);
  // With the GIL, once no step can run.
  void release_memory() noexcept;

  // These need no GIL. The first two give the result of the last step that ran.
  ncclResult_t perform_steps() noexcept;
  ncclResult_t post_message() noexcept;
  ncclResult_t wait_for_message(int milliseconds) noexcept;

  const nb::object handle;
  Line& line;
  std::vector<Step> steps;
  std::optional<Envelope> envelope;
  nb::object function;  // If set, it runs in place of the steps, with the GIL.
  uintptr_t stream = 0;
  double timeout = 0;  // If above 0, in place of the communicator's.
  Failure failure;
  int source_rank = -1;  // Of a receive that has ended.

  // What the steps' addresses point into.
  std::vector<nb::object> owners;
  std::vector<std::unique_ptr<std::byte[]>> scratch;
  std::array<Py_buffer, 2> buffers;
  size_t buffer_count = 0;

  // The line's mutex guards these, or for a message the GIL.
  State state = State::New;
  PyObject* self = nullptr;  // A reference, from when it is posted until it is done.
  uint64_t number = 0;
  nb::object callback;
  uint64_t last_before_callback = 0;

 private:
  ncclResult_t perform(const Step& step) noexcept;
};

}  // namespace tutti::python
