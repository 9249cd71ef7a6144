// Entry points for reduction operators.
#include <cstring>

#include "api/boundary.h"
#include "comm/communicator.h"
#include "comm/handle.h"
#include "comm/request.h"
#include "driver/probe.h"

namespace tutti::api {
namespace {

Scalar read_scalar(const comm::Communicator& owner, const void* scalar, size_t width,
                   int residence) {
  if (scalar == nullptr) owner.refuse(ncclInvalidArgument, "scalar is NULL");
  Scalar result;
  if (residence == ncclScalarHostImmediate) {
    if (driver::MemoryProbe().kind_of(scalar) == driver::MemoryKind::Device) {
      owner.refuse(ncclInvalidArgument, "scalar is device memory; give ncclScalarDevice with it");
    }
    std::memcpy(&result.value, scalar, width);
    return result;
  }
  if (residence != ncclScalarDevice) {
    owner.refuse(ncclInvalidArgument,
                 "residence is {}; give ncclScalarDevice or ncclScalarHostImmediate", residence);
  }
  result = {reinterpret_cast<uintptr_t>(scalar), true};
  if (result.value % width != 0) {
    owner.refuse(ncclInvalidArgument, "scalar {} is not aligned to {} bytes", scalar, width);
  }
  owner.executor().check_buffer(scalar, width, "scalar", nullptr);
  return result;
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclRedOpCreatePreMulSum)
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclRedOpCreatePreMulSum, op, scalar, datatype, residence, handle);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Turn owner(handle);
    owner->require_started();
    required(op, "op");
    const DataType type = comm::check_type(*owner, datatype);
    *op = owner->operators().add({type, read_scalar(*owner, scalar, width_of(type), residence)});
  });
}

TUTTI_WITH_TWIN(ncclRedOpDestroy)
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclRedOpDestroy, op, handle);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Turn owner(handle);
    owner->require_started();
    if (!owner->operators().remove(op)) {
      owner->refuse(ncclInvalidArgument,
                    "op {} is built in, already destroyed, or another communicator's", int(op));
    }
  });
}

}  // extern "C"
}  // namespace tutti::api
