#include "support/cases.h"

#include <cmath>

namespace tutti::test {

Operation random_call(Random& random, Verb verb, size_t bytes, int size) {
  Operation call{.verb = verb,
                 .type = random.pick(kAllTypes),
                 .root = random.below(size),
                 .peer = random.below(size),
                 .in_place = random.one_in(2),
                 .misaligned = random.one_in(3),
                 .with_config = random.one_in(8),
                 .with_offsets = random.one_in(2)};
  do {
    call.op = random.pick(kAllOperators);
  } while (!applies_to(call.op, call.type));
  call.count = count_for_bytes(verb, call.type, bytes, size);
  return call;
}

size_t random_bytes(Random& random, size_t most) {
  return size_t(std::pow(double(most), random.fraction()));
}

std::vector<Operation> every_verb(Random& random, int size) {
  std::vector<Operation> calls;
  for (const Verb verb : kDataVerbs) {
    calls.push_back(random_call(random, verb, random_bytes(random, 8 * kKiB), size));
    calls.push_back(random_call(random, verb, 300 * kKiB + random.below(400 * kKiB), size));
  }
  calls.push_back({.verb = Verb::Barrier});
  return calls;
}

void verify_works(Communicator& comm, double part, Arena* arena) {
  Worker& worker = comm.worker();
  std::vector<Operation> calls = worker.sample(every_verb(worker.random(), comm.size()), part);
  calls.push_back({.count = 1000});
  verify_each(comm, calls, arena);
}

std::vector<Operation> ring_of_transfers(Operation transfer, int size) {
  std::vector<Operation> ring;
  transfer.verb = Verb::Transfer;
  for (int from = 0; from < size; ++from) {
    transfer.root = from;
    transfer.peer = (from + 1) % size;
    ring.push_back(transfer);
  }
  return ring;
}

}  // namespace tutti::test
