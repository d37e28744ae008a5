/* All the kernels, for the instruction set that the including file names.
 * It defines LANES, VECTOR_REGISTERS, KERNELS, NAME and, unless it is the baseline, TARGET. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

#ifdef TARGET
#include <immintrin.h>
#define PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define USE_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#else
#define USE_TARGET(features) PRAGMA(GCC target(features))
#endif
USE_TARGET(TARGET)
#endif

#include "vectors.h"

#include "contract.h"
#include "fold.h"
#include "indexing.h"
#include "map.h"

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif

const Kernels KERNELS = {
    NAME,
    {[MAP] = run_map, [CONTRACT] = run_contract, [FOLD] = run_fold, [REDUCE] = run_reduce,
     [ROUTE] = run_route, [GATHER] = run_gather, [SCATTER] = run_scatter},
};
