#if defined(__x86_64__)
#define KERNELS avx512_kernels
#define NAME "avx512"
#define TARGET "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma"
#define LANES 16
#define VECTOR_REGISTERS 32
#include "kernels.h"
#endif
