#include "reduce/loops.h"

namespace tutti::reduce {

Loop portable_loop(DataType type, ReduceOp op) noexcept { return find_loop(type, op); }
void portable_relay(const Relay& job) noexcept { relay_loop(job); }

}  // namespace tutti::reduce
