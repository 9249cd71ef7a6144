#include "arrays.h"

#include <algorithm>

#include "array_memory.h"
#include "line.h"

namespace tutti::python {
namespace {

using Counts = std::vector<size_t>;

nb::int_ as_index(nb::handle value) {
  PyObject* const index = PyNumber_Index(value.ptr());
  if (index == nullptr) throw nb::python_error();
  return nb::steal<nb::int_>(index);
}

// -1 for a number that is negative or too large.
int64_t natural_number(nb::handle value) {
  int overflow = 0;
  return std::max<int64_t>(PyLong_AsLongLongAndOverflow(as_index(value).ptr(), &overflow), -1);
}

void require(const Memory& memory, const char* name, size_t length, const Memory& like) {
  if (memory.dtype != like.dtype) {
    refuse("{} has dtype {}, and the other array {}", name, memory.dtype->name, like.dtype->name);
  }
  if (memory.length != length) {
    refuse("{} has {} elements, where the call needs {}", name, memory.length, length);
  }
}

Counts scaled(Counts counts, size_t factor) {
  for (size_t& count : counts) count *= factor;
  return counts;
}

// Each public function checks one call's arguments, and gives its step.
class ArrayCall {
 public:
  explicit ArrayCall(Job& job) noexcept
      : job_(job), rank_(job.line.rank), size_(size_t(job.line.size)) {}

  Step all_reduce(nb::handle array, nb::handle out, nb::handle op) {
    const auto [source, target] = in_and_out(array, out);
    return reducing(Action::AllReduce, source, target, source.length, op);
  }

  Step reduce(nb::handle array, nb::handle out, nb::handle root_given, nb::handle op) {
    const int root = checked_rank(root_given, "root");
    const auto [source, target] = rank_ == root ? in_and_out(array, out) : twice(reads(array));
    return reducing(Action::Reduce, source, target, source.length, op, root);
  }

  Step broadcast(nb::handle array, nb::handle out, nb::handle root_given) {
    const int root = checked_rank(root_given, "root");
    const auto [source, target] =
        rank_ == root && out.is_none() ? twice(reads(array)) : in_and_out(array, out);
    return copying(Action::Broadcast, source, target, source.length, root);
  }

  Step all_gather(nb::handle array, nb::handle out, nb::handle counts) {
    const Memory source = reads(array);
    const Memory target = writes(out);
    if (counts.is_none()) {
      require(target, "out", source.length * size_, source);
      return copying(Action::AllGather, source, target, source.length);
    }
    const Counts blocks = blocks_of(target, "out", counts, "counts");
    require(source, "array", blocks[size_t(rank_)], target);
    Step step = copying(Action::AllGatherv, source, target, 0);
    step.counts = scaled(blocks, source.copied(1));
    return step;
  }

  Step reduce_scatter(nb::handle array, nb::handle out, nb::handle counts, nb::handle op) {
    const Memory source = reads(array);
    const Memory target = writes(out);
    if (counts.is_none()) {
      require(source, "array", target.length * size_, target);
      return reducing(Action::ReduceScatter, source, target, target.length, op);
    }
    const Counts blocks = blocks_of(source, "array", counts, "counts");
    require(target, "out", blocks[size_t(rank_)], source);
    Step step = reducing(Action::ReduceScatterv, source, target, 1, op);
    step.counts = scaled(blocks, step.count);
    return step;
  }

  Step all_to_all(nb::handle array, nb::handle out, nb::handle send_counts,
                  nb::handle recv_counts) {
    const Memory source = reads(array);
    const Memory target = writes(out);
    if (source.address == target.address && source.length > 0 && target.length > 0) {
      refuse("all_to_all cannot work in place; give another array as out");
    }
    if (send_counts.is_none() && recv_counts.is_none()) {
      const size_t block = equal_block(source, "array", "send_counts");
      require(target, "out", source.length, source);
      return copying(Action::AlltoAll, source, target, block);
    }
    Counts blocks = blocks_of(source, "array", send_counts, "send_counts");
    const Counts received = blocks_of(target, "out", recv_counts, "recv_counts");
    require(target, "out", target.length, source);
    blocks.insert(blocks.end(), received.begin(), received.end());
    Step step = copying(Action::AlltoAllv, source, target, 0);
    step.counts = scaled(blocks, source.copied(1));
    return step;
  }

  Step gather(nb::handle array, nb::handle out, nb::handle root_given) {
    const int root = checked_rank(root_given, "root");
    const Memory source = reads(array);
    const Memory target = rank_ == root ? writes(out) : source;
    if (rank_ == root) require(target, "out", source.length * size_, source);
    return copying(Action::Gather, source, target, source.length, root);
  }

  Step scatter(nb::handle array, nb::handle out, nb::handle root_given) {
    const int root = checked_rank(root_given, "root");
    const Memory target = writes(out);
    const Memory source = rank_ == root ? reads(array) : target;
    if (rank_ == root) require(source, "array", target.length * size_, target);
    return copying(Action::Scatter, source, target, target.length, root);
  }

  Step send(nb::handle array, nb::handle peer_given, nb::handle tag) {
    const int peer = checked_rank(peer_given, "peer");
    address(tag, peer);
    const Memory source = reads(array);
    return copying(Action::Send, source, source, source.length, peer);
  }

  Step recv(nb::handle out, nb::handle peer_given, nb::handle tag) {
    const int peer = peer_given.is_none() ? TUTTI_ANY_SOURCE : checked_rank(peer_given, "peer");
    address(tag, peer);
    job_.source_rank = peer;
    const Memory target = writes(out);
    return copying(Action::Recv, target, target, target.length, peer);
  }

  Step barrier() { return {Action::Barrier}; }

 private:
  using Pair = std::pair<Memory, Memory>;

  bool is_on_cpu() const noexcept { return job_.line.default_stream == 0; }
  Memory reads(nb::handle array) { return hold_array(job_, array, "array", Access::Read); }
  Memory writes(nb::handle out) { return hold_array(job_, out, "out", Access::Write); }
  static Pair twice(const Memory& memory) noexcept { return {memory, memory}; }

  Pair in_and_out(nb::handle array, nb::handle out) {
    if (out.is_none()) return twice(hold_array(job_, array, "array", Access::Write));
    const Memory source = reads(array);
    const Memory target = writes(out);
    require(target, "out", source.length, source);
    return {source, target};
  }

  int checked_rank(nb::handle given, const char* name) const {
    const int64_t rank = natural_number(given);
    if (rank < 0 || size_t(rank) >= size_)
      refuse("{} is {}, outside 0 to {}", name, given, size_ - 1);
    return int(rank);
  }

  // On the CPU a transfer is a tagged message. A GPU has only the library's ordered ones.
  void address(nb::handle tag_given, int peer) {
    const int64_t tag = natural_number(tag_given);
    if (tag < 0) refuse("tag is {}; give 0 to 2**63 - 1", tag_given);
    if (is_on_cpu()) {
      job_.envelope = Envelope{tag};
    } else if (tag != 0 || peer == TUTTI_ANY_SOURCE) {
      refuse("tags, and receiving from any rank, need a communicator on the CPU");
    }
  }

  size_t equal_block(const Memory& whole, const char* whole_name, const char* name) const {
    if (whole.length % size_ != 0) {
      refuse("{} has {} elements, which {} ranks cannot share; give {}", whole_name, whole.length,
             size_, name);
    }
    return whole.length / size_;
  }

  // How many of the array's elements belong to each rank.
  Counts blocks_of(const Memory& whole, const char* whole_name, nb::handle counts,
                   const char* name) const {
    if (counts.is_none()) return Counts(size_, equal_block(whole, whole_name, name));
    nb::list given;
    Counts blocks;
    nb::object total = nb::int_(0);
    for (const nb::handle each : counts) {
      const nb::int_ count = as_index(each);
      given.append(count);
      total = total + count;
      blocks.push_back(size_t(natural_number(count)));
    }
    if (blocks.size() != size_ || std::ranges::count(blocks, size_t(-1)) > 0) {
      refuse("{} is {}; give 0 or more for each of {} ranks", name, given, size_);
    }
    if (!total.equal(nb::int_(whole.length))) {
      refuse("{} has {} elements, but {} adds up to {}", whole_name, whole.length, name, total);
    }
    return blocks;
  }

  static Step copying(Action action, const Memory& source, const Memory& target, size_t length,
                      int root = 0) noexcept {
    return {action,
            source.address,
            target.address,
            source.copied(length),
            source.dtype->copy_type,
            ncclSum,
            root};
  }

  Step reducing(Action action, const Memory& source, const Memory& target, size_t length,
                nb::handle op, int root = 0) const {
    const Reduction how = source.dtype->reduction(op, is_on_cpu());
    return {action, source.address, target.address, length * how.parts, how.type, how.op, root};
  }

  Job& job_;
  const int rank_;
  const size_t size_;
};

template <typename>
constexpr auto any_argument() noexcept {
  return nb::arg().none();
}

thread_local bool is_in_group = false;

// Whether a call needs nothing more of the package.
bool is_direct(const Line& line) noexcept { return line.default_stream == 0 && !is_in_group; }

template <auto Check, typename... Arguments>
nb::object make_job(nb::handle handle, nb::handle stream, Arguments... arguments) {
  nb::object made = Job::make(handle);
  Job& job = *nb::inst_ptr<Job>(made);
  job.stream = stream.is_none() ? job.line.default_stream
                                : nb::cast<uintptr_t>(handle.attr("stream_of")(stream));
  job.steps.push_back((ArrayCall(job).*Check)(arguments...));
  return made;
}

// Gives a receive's source.
template <auto Check, typename... Arguments>
int make_call(nb::handle handle, nb::handle stream, Arguments... arguments) {
  if (Job job(handle); stream.is_none() && is_direct(job.line)) {
    job.steps.push_back((ArrayCall(job).*Check)(arguments...));
    job.line.run(job);
    return job.source_rank;
  }
  const nb::object job = make_job<Check>(handle, stream, arguments...);
  handle.attr("issue")(job, stream.is_none());
  return nb::inst_ptr<Job>(job)->source_rank;
}

template <auto Check, typename... Arguments>
nb::object post_call(nb::handle handle, Arguments... arguments) {
  nb::object made = make_job<Check>(handle, nb::none(), arguments...);
  Job& job = *nb::inst_ptr<Job>(made);
  if (job.line.default_stream != 0) {
    refuse("on a GPU, give the blocking call a stream, and it returns at once");
  }
  if (is_in_group) refuse("a non-blocking call cannot be part of a tutti.group()");
  job.line.post(job, made);
  return made;
}

// Defines the blocking call, and the one with an i.
template <auto Check, typename... Arguments>
void define_forms(nb::module_& module, const std::string& name,
                  Step (ArrayCall::* /*check*/)(Arguments...)) {
  module.def(name.c_str(), make_call<Check, Arguments...>, nb::arg(), nb::arg().none(),
             any_argument<Arguments>()...);
  module.def(("i" + name).c_str(), post_call<Check, Arguments...>, nb::arg(),
             any_argument<Arguments>()...);
}

template <auto Check>
void define_call(nb::module_& module, const char* name) {
  define_forms<Check>(module, name, Check);
}

}  // namespace

void define_array_calls(nb::module_& module) {
  define_call<&ArrayCall::all_reduce>(module, "all_reduce");
  define_call<&ArrayCall::reduce>(module, "reduce");
  define_call<&ArrayCall::broadcast>(module, "broadcast");
  define_call<&ArrayCall::all_gather>(module, "all_gather");
  define_call<&ArrayCall::reduce_scatter>(module, "reduce_scatter");
  define_call<&ArrayCall::all_to_all>(module, "all_to_all");
  define_call<&ArrayCall::gather>(module, "gather");
  define_call<&ArrayCall::scatter>(module, "scatter");
  define_call<&ArrayCall::send>(module, "send");
  define_call<&ArrayCall::recv>(module, "recv");
  define_call<&ArrayCall::barrier>(module, "barrier");
  module.def("set_in_group", [](bool is_open) { is_in_group = is_open; });
}

}  // namespace tutti::python
