// Makes a program's calls through the library, and compares every byte with the serial reference.
#pragma once

#include <string>
#include <vector>

#include "support/communicator.h"
#include "support/model.h"

namespace tutti::test {

// The calls from `first` up to but not including `last`. Several make a group.
struct Step {
  size_t first;
  size_t last;
};

class Program {
 public:
  Program() = default;
  // A step for each.
  Program(std::initializer_list<Operation> calls);

  Step add(const Operation& operation) { return add_group({operation}); }
  Step add_group(const std::vector<Operation>& group);

  const std::vector<Operation>& operations() const { return operations_; }
  const std::vector<Step>& steps() const { return steps_; }

 private:
  std::vector<Operation> operations_;
  std::vector<Step> steps_;
};

// A call that failed leaves NaN in a float output, unless one of these holds.
struct Remains {
  bool may_have_finished = false;  // The whole result.
  bool may_be_refused = false;     // The output as it was, if the error came before the call.
};

class Run {
 public:
  // Together. Ends with prepare().
  Run(Communicator& comm, const Program& program, Arena* arena = nullptr);

  Worker& worker() const { return worker_; }
  const Model& model() const { return model_; }

  // Together. Gives the calls new inputs, and works out their results.
  void prepare();
  // Puts this worker's memory back as prepare() left it, and forgets the results.
  void rewind();

  // Makes one rank's call, with no group around it.
  ncclResult_t call(size_t index, Rank& rank);
  ncclResult_t try_issue(Step step);
  void issue(Step step);
  void issue();

  // Waits for the streams, reports each wrong call, and gives their indexes. An error in a
  // communicator ends the world.
  std::vector<size_t> check();
  // Compares the memory as it is now, with no wait for the calls' stream.
  std::vector<size_t> check_without_waiting();
  // Releases the streams, waits for them, and reports unless only the call's output changed.
  void check_failed(size_t index, Rank& rank, Remains remains = {});
  // Waits for the streams, and reports unless the memory is as rewind() left it.
  void check_untouched();

  // After a check.
  const std::byte* fetched_output(size_t index, const Rank& rank) const;

 private:
  std::byte* expected(const Rank& rank) const;
  void fetch();
  std::vector<size_t> compare(const Rank& rank, const char* circumstance);
  std::vector<size_t> compare_all(const char* circumstance);
  std::string describe_step(Step step) const;

  Communicator& comm_;
  Worker& worker_;
  Arena& arena_;
  Model model_;
  std::vector<Step> steps_;
  bool on_one_gpu_stream_;
  uint64_t seed_ = 0;
};

// Together. Runs and checks a program.
void verify(Communicator& comm, const Program& program, Arena* arena = nullptr);
// Together. The same for independent calls, a batch at a time with no wait inside a batch.
void verify_each(Communicator& comm, const std::vector<Operation>& cases, Arena* arena = nullptr);

}  // namespace tutti::test
