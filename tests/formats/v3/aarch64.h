/* Written by metaschedule for llvm -mcpu=cortex-a53 -isa=neon -num-cores=2.

   Arrays are contiguous and row-major, and an output must overlap no other argument.
   A float16 or bfloat16 is its 16 bits, and a bool is a byte that holds 0 or 1.
   Each function gives 0 on success, and -1 on a CPU that lacks its instructions.
   It may be called from several threads. */
#ifndef METASCHEDULE_2DB462D3D03B73EA5B95E2F6214AAC01
#define METASCHEDULE_2DB462D3D03B73EA5B95E2F6214AAC01

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* dense_relu(x: float32[m, 20], w: float32[20, 37], alpha: float32) -> z: float32[m, 37]
   1: not enough memory for the kernel's scratch space
   2: a size is negative */
int32_t ms_dense_relu(const float *arg_x, const float *arg_w, float arg_alpha, float *arg_z, int64_t arg_m);

/* softmax(x: float32[5, 33]) -> softmax: float32[5, 33]
   1: not enough memory for the kernel's scratch space
   2: a size is negative */
int32_t ms_softmax(const float *arg_x, float *arg_softmax);

#ifdef __cplusplus
}
#endif

#endif
