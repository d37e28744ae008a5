#if defined(__x86_64__)
#define KERNELS avx2_kernels
#define NAME "avx2"
#define TARGET "avx2,fma"
#define LANES 8
#define VECTOR_REGISTERS 16
#include "kernels.h"
#endif
