#include "support/run.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "support/calls.h"
#include "support/must.h"

namespace tutti::test {
namespace {

std::vector<Operation> bound_to(Communicator& comm, std::vector<Operation> operations) {
  for (Operation& operation : operations) {
    if (operation.comm == nullptr) operation.comm = &comm;
  }
  return operations;
}

bool is_on_first_gpu_stream(const Operation& operation) {
  return operation.comm->kind() == tuttiKindDevice &&
         (operation.lane == Lane::Usual || operation.lane == Lane::First);
}

size_t count_numbers(ncclDataType_t type, const std::byte* elements, size_t bytes) {
  // The usual case, which is quick to see: all elements are alike.
  const size_t width = format_of(type).width;
  const bool alike = bytes > width && std::memcmp(elements, elements + width, bytes - width) == 0;
  if (alike && std::isnan(value_of(type, load_element(type, elements, 0)))) return 0;
  size_t numbers = 0;
  for (size_t i = 0; i < bytes / width; ++i) {
    if (!std::isnan(value_of(type, load_element(type, elements, i)))) ++numbers;
  }
  return numbers;
}

}  // namespace

Program::Program(std::initializer_list<Operation> calls) {
  for (const Operation& operation : calls) add(operation);
}

Step Program::add_group(const std::vector<Operation>& group) {
  operations_.insert(operations_.end(), group.begin(), group.end());
  steps_.push_back({operations_.size() - group.size(), operations_.size()});
  return steps_.back();
}

Run::Run(Communicator& comm, const Program& program, Arena* arena)
    : comm_(comm),
      worker_(comm.worker()),
      arena_(arena == nullptr ? worker_.arena() : *arena),
      model_(bound_to(comm, program.operations()), worker_.world_size()),
      steps_(program.steps()),
      on_one_gpu_stream_(std::all_of(model_.operations().begin(), model_.operations().end(),
                                     is_on_first_gpu_stream)) {
  if (model_.image_bytes() * worker_.world_size() > worker_.board().model_bytes) {
    halt("the program is too large for the serial reference");
  }
  arena_.reserve(model_.image_bytes());
  prepare();
}

void Run::prepare() {
  worker_.barrier();  // Others may still be comparing, with images of another size.
  note_activity("working out the expected results");
  seed_ = worker_.random().next();
  rewind();
  worker_.barrier();
  const std::vector<int> helpers = worker_.living_ranks(model_.independent() ? SIZE_MAX : 1);
  for (size_t index = 0; index < model_.operations().size(); ++index) {
    if (worker_.drives(helpers[index % helpers.size()])) model_.apply(index, worker_.board().model);
  }
  worker_.barrier();
}

void Run::rewind() {
  for (Rank& rank : worker_.ranks()) {
    model_.fill(rank.number(), seed_, expected(rank));
    arena_.of(rank).write(expected(rank), model_.image_bytes());
    // On one stream, keeping the copy, the calls and the fetch in order is the library's job.
    if (!on_one_gpu_stream_) rank.wait();
  }
}

ncclResult_t Run::call(size_t index, Rank& rank) {
  return call_library(model_, index, rank, arena_.of(rank).data());
}

ncclResult_t Run::try_issue(Step step) {
  const size_t call_count = step.last - step.first;
  const size_t rank_count = worker_.ranks().size();
  const auto calls = [&] {
    // Programs loop over ranks inside calls, or over calls inside ranks.
    const bool rank_by_rank = step.last % 2 == 1;
    for (size_t i = 0; i < call_count * rank_count; ++i) {
      const size_t index = step.first + (rank_by_rank ? i % call_count : i / rank_count);
      Rank& rank = worker_.ranks()[rank_by_rank ? i / call_count : i % rank_count];
      const ncclResult_t result = call(index, rank);
      if (result != ncclSuccess) return result;
    }
    return ncclSuccess;
  };
  const ncclResult_t result = call_count * rank_count > 1 ? in_group(calls) : calls();
  return model_.operations()[step.first].comm->settle(result);
}

void Run::issue(Step step) {
  const std::string description = describe_step(step);
  note_activity(description);
  halt_unless_success(try_issue(step), description);
}

void Run::issue() {
  for (const Step& step : steps_) issue(step);
}

std::vector<size_t> Run::check() {
  note_activity(fmt::format("waiting for {} calls, from {}", model_.operations().size(),
                            describe_step(steps_.front())));
  fetch();
  std::vector<size_t> wrong = compare_all("");
  for (const Operation& operation : model_.operations()) {
    halt_unless_success(operation.comm->async_error(), "ncclCommGetAsyncError");
  }
  return wrong;
}

std::vector<size_t> Run::check_without_waiting() {
  for (Rank& rank : worker_.ranks()) {
    arena_.of(rank).fetch(model_.image_bytes(), Lane::Second);
    if (worker_.placement().on_gpu()) {
      MUST_CUDA(cuStreamSynchronize(rank.stream(tuttiKindDevice, Lane::Second)));
    }
  }
  std::vector<size_t> wrong = compare_all(", with no wait for the stream");
  for (Rank& rank : worker_.ranks()) rank.wait();
  return wrong;
}

void Run::check_failed(size_t index, Rank& rank, Remains remains) {
  comm_.release_streams();
  fetch();
  const Operation& operation = model_.operations()[index];
  const Region& output = model_.site(index, rank.number()).output;
  const std::byte* actual = arena_.of(rank).fetched() + output.start;
  const auto is_as_expected = [&] {
    return std::memcmp(actual, expected(rank) + output.start, output.bytes) == 0;
  };
  const bool finished = remains.may_have_finished && is_as_expected();
  model_.fill(rank.number(), seed_, expected(rank));
  const bool refused = remains.may_be_refused && is_as_expected();
  if (format_of(operation.type).is_float() && !finished && !refused) {
    if (const size_t numbers = count_numbers(operation.type, actual, output.bytes); numbers != 0) {
      report(fmt::format("{} failed, but {} elements of rank {}'s output are not NaN",
                         describe(operation), numbers, rank.number()));
    }
  }
  std::memcpy(expected(rank) + output.start, actual, output.bytes);
  compare(rank, ", after a failure");
}

void Run::check_untouched() {
  fetch();
  for (Rank& rank : worker_.ranks()) model_.fill(rank.number(), seed_, expected(rank));
  compare_all(", which was to touch nothing");
}

const std::byte* Run::fetched_output(size_t index, const Rank& rank) const {
  return arena_.of(rank).fetched() + model_.site(index, rank.number()).output.start;
}

std::byte* Run::expected(const Rank& rank) const {
  return worker_.board().model + rank.number() * model_.image_bytes();
}

void Run::fetch() {
  for (Rank& rank : worker_.ranks()) {
    if (!on_one_gpu_stream_) rank.wait();
    arena_.of(rank).fetch(model_.image_bytes(), Lane::First);
  }
  for (Rank& rank : worker_.ranks()) rank.wait();
}

std::vector<size_t> Run::compare(const Rank& rank, const char* circumstance) {
  std::vector<size_t> wrong;
  for (size_t index = 0; index < model_.operations().size(); ++index) {
    const std::string difference =
        model_.describe_difference(index, rank.number(), arena_.of(rank).fetched(), expected(rank));
    if (difference.empty()) continue;
    wrong.push_back(index);
    report(fmt::format("call {} of {}, {}{}: rank {}'s {}", index + 1, model_.operations().size(),
                       describe(model_.operations()[index]), circumstance, rank.number(),
                       difference));
  }
  return wrong;
}

std::vector<size_t> Run::compare_all(const char* circumstance) {
  std::set<size_t> wrong;
  for (const Rank& rank : worker_.ranks()) {
    for (const size_t index : compare(rank, circumstance)) wrong.insert(index);
  }
  return {wrong.begin(), wrong.end()};
}

std::string Run::describe_step(Step step) const {
  const std::string first = describe(model_.operations()[step.first]);
  const size_t count = step.last - step.first;
  return count == 1 ? first : fmt::format("a group of {} that starts with {}", count, first);
}

}  // namespace tutti::test
