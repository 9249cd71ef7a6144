// One rank of a program that is written for RCCL, on the CPU. It prints what it has received.
#include <rccl/rccl.h>
#include <tutti.h>

#include <cstdio>
#include <numeric>
#include <vector>

namespace {

void show(const char* call, ncclResult_t result, const std::vector<int>& values) {
  std::string line = std::string(call) + " " + std::to_string(result) + ":";
  for (const int value : values) line += " " + std::to_string(value);
  std::puts(line.c_str());
}

}  // namespace

int main() {
  ncclComm_t comm = nullptr;
  int rank = 0;
  if (tuttiCommInitFromEnv(&comm, tuttiKindDefault, nullptr) != ncclSuccess) return 1;
  ncclCommUserRank(comm, &rank);
  std::vector<int> sent(4);
  std::iota(sent.begin(), sent.end(), 10 * (rank + 1));

  std::vector<int> received(4);
  show("AllToAll", ncclAllToAll(sent.data(), received.data(), 2, ncclInt32, comm, nullptr),
       received);

  // Each of two ranks sends its last element to rank 0, and its first two to rank 1.
  const size_t send_counts[] = {1, 2};
  const size_t send_offsets[] = {3, 0};
  const size_t receive_counts[] = {send_counts[rank], send_counts[rank]};
  const size_t receive_offsets[] = {2, 0};
  for (const auto call : {ncclAlltoAllv, ncclAllToAllv}) {
    received.assign(4, 0);
    show(call == ncclAlltoAllv ? "AlltoAllv" : "AllToAllv",
         call(sent.data(), send_counts, send_offsets, received.data(), receive_counts,
              receive_offsets, ncclInt32, comm, nullptr),
         received);
  }

  std::unordered_map<std::string, std::string> dump;
  ncclCommDump(comm, dump);
  std::printf("dump: rank %s of %s\n", dump["rank"].c_str(), dump["nRanks"].c_str());

  const auto add_bias = [&](const int* bias) {
    return ncclAllReduceWithBias(sent.data(), received.data(), 4, ncclInt32, ncclSum, comm, nullptr,
                                 bias);
  };
  show("AllReduceWithBias", add_bias(sent.data()), received);
  for (const int* bias : {static_cast<int*>(nullptr), received.data() + 1}) {
    const ncclResult_t result = add_bias(bias);
    std::printf("bad bias %d: %s\n", result, ncclGetLastError(comm));
  }
  return ncclCommDestroy(comm);
}
