// The GPU's conversions between floats. They round to nearest even, and narrow every NaN to 0x7fff.
#pragma once

#if TUTTI_FOR_AMD
#include "cuda/device/amd/conversions.cuh"
#else
#include "cuda/device/nvidia/conversions.cuh"
#endif
