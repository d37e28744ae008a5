/* What every processor of the architecture has: NEON on 64-bit Arm, SSE2 on x86-64. */
#define KERNELS baseline_kernels
#define NAME "baseline"
#define LANES 4
#if defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif
#include "kernels.h"
