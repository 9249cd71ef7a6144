#if defined(__x86_64__)
#include "reduce/loops.h"

namespace tutti::reduce {

Loop avx2_loop(DataType type, ReduceOp op) noexcept { return find_loop(type, op); }
void avx2_relay(const Relay& job) noexcept { relay_loop(job); }

}  // namespace tutti::reduce
#endif
