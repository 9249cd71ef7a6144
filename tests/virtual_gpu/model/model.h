// The kernels' protocols under Relacy, which runs them in many orders and gives a load any of the
// stale values that C++'s memory model allows. PTX's model at system scope allows the same.
//
// protocols.cpp calls the kernels' own functions, with one thread for each of two GPUs.
// checker.cpp is a second body of device/hardware.h. Relacy's macros keep the two files apart.
#pragma once

#include <vector>

#include "virtual_gpu/device/hardware.h"

namespace model {

// Ways to cheat the kernels, which show that a check can fail.
enum class Flaw { None, NoFences, NoFullFences, NoAcquire, TornWords };

constexpr int kCpu = 2;  // The actor after the two ranks.

struct Scenario {
  const char* name;
  void (*play)(int actor);
  int runs;
  std::vector<Flaw> fatal_flaws;
};
const std::vector<Scenario>& scenarios();
void reset_memory();

void expect(bool holds);
// Sets what threadIdx.x, blockDim.x and gridDim.x tell the calling actor.
void act_as(unsigned thread, unsigned threads, unsigned blocks = 1);

}  // namespace model
