#if defined(__x86_64__)
#include "reduce/loops.h"

namespace tutti::reduce {

Loop avx512_loop(DataType type, ReduceOp op) noexcept { return find_loop(type, op); }
void avx512_relay(const Relay& job) noexcept { relay_loop(job); }

}  // namespace tutti::reduce
#endif
