// ncclAllReduce for sums of bfloat16 and float32, as a call of oneCCL, so that `tutti bench`
// measures and verifies it. Ranks meet through MPI, and all other calls are those of
// nccl_over_mpi.c:
//
//   mpicxx -O2 -shared -fPIC -Iinclude bench/all_reduce_over_oneccl.cpp -o libover-oneccl.so -lccl
//       -Wl,--no-as-needed "$PWD/libnccl-mpi.so"
#define TUTTI_NO_CUDA_HEADERS
#include <mpi.h>
#include <nccl.h>

#include <oneapi/ccl.hpp>
#include <optional>

namespace {

std::optional<ccl::communicator> communicator;

ccl::communicator make_communicator() {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  ccl::init();
  ccl::shared_ptr_class<ccl::kvs> store;
  ccl::kvs::address_type address{};
  if (rank == 0) {
    store = ccl::create_main_kvs();
    address = store->get_address();
  }
  MPI_Bcast(address.data(), int(address.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
  if (rank != 0) store = ccl::create_kvs(address);
  return ccl::create_communicator(ranks, rank, store);
}

}  // namespace

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t /*comm*/, cudaStream_t /*stream*/) {
  if ((type != ncclBfloat16 && type != ncclFloat32) || op != ncclSum) return ncclInvalidUsage;
  if (!communicator) communicator.emplace(make_communicator());
  const auto element = type == ncclBfloat16 ? ccl::datatype::bfloat16 : ccl::datatype::float32;
  ccl::allreduce(input, output, count, element, ccl::reduction::sum, *communicator).wait();
  return ncclSuccess;
}

// oneCCL has to let go of MPI first.
ncclResult_t ncclCommDestroy(ncclComm_t /*comm*/) {
  communicator.reset();
  return MPI_Finalize() == MPI_SUCCESS ? ncclSuccess : ncclSystemError;
}
