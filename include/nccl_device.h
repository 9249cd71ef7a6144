/* Tutti's declaration of NCCL's device API, with which a program's own kernels reach other ranks'
 * memory. It has the layouts of NCCL 2.32.3, and leaves out GIN, multimem and CFT. */
#ifndef NCCL_DEVICE_H_
#define NCCL_DEVICE_H_

#include "nccl_device/host.h"
#if defined(__cplusplus) && defined(__CUDACC__)
#include "nccl_device/pointers.h"
#include "nccl_device/sessions.h"
#endif

#endif
