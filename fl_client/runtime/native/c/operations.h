/* The elementwise operations, by NumPy's names: X(name, result, x, y, z, expression).
 * The types are f for float32, i for int32, l for int64, b for bool, c for int8, and n for no input. */
#pragma once

#include <stdint.h>

typedef float type_f;
typedef int32_t type_i;
typedef int64_t type_l;
typedef uint8_t type_b;
typedef int8_t type_c;
typedef uint8_t type_n;

/* The range of exp. Were they in sight, the compiler would make a branch of each, with a constant result. */
extern const float lowest_exponent, highest_exponent;

#define FOR_ANY_TYPE(X, t)          \
  X(copy, t, t, n, n, x)            \
  X(where, t, b, t, t, x ? y : z)   \
  X(equal, b, t, t, n, x == y)      \
  X(not_equal, b, t, t, n, x != y)

#define FOR_NUMBERS(X, t)                                \
  FOR_ANY_TYPE(X, t)                                     \
  X(add, t, t, t, n, x + y)                              \
  X(subtract, t, t, t, n, x - y)                         \
  X(multiply, t, t, t, n, x * y)                         \
  X(square, t, t, n, n, x * x)                           \
  X(negative, t, t, n, n, -x)                            \
  X(maximum, t, t, t, n, ((x > y) | (x != x)) ? x : y)   \
  X(minimum, t, t, t, n, ((x < y) | (x != x)) ? x : y)   \
  X(sign, t, t, n, n, x > 0 ? 1 : x < 0 ? -1 : x)        \
  X(less, b, t, t, n, x < y)                             \
  X(less_equal, b, t, t, n, x <= y)                      \
  X(greater, b, t, t, n, x > y)                          \
  X(greater_equal, b, t, t, n, x >= y)                   \
  X(copy, b, t, n, n, x != 0)                            \
  X(copy, t, b, n, n, x != 0)

#define FOR_INTEGERS(X, t)                \
  FOR_NUMBERS(X, t)                       \
  X(absolute, t, t, n, n, x < 0 ? -x : x) \
  X(bitwise_and, t, t, t, n, x & y)       \
  X(bitwise_or, t, t, t, n, x | y)        \
  X(bitwise_xor, t, t, t, n, x ^ y)       \
  X(copy, f, t, n, n, x)                  \
  X(copy, t, f, n, n, x)

#define OPERATIONS(X)                                \
  FOR_ANY_TYPE(X, b)                                 \
  FOR_NUMBERS(X, f)                                  \
  FOR_INTEGERS(X, i)                                 \
  FOR_INTEGERS(X, l)                                 \
  X(copy, c, c, n, n, x)                             \
  X(copy, f, c, n, n, x)                             \
  X(copy, i, l, n, n, x)                             \
  X(copy, l, i, n, n, x)                             \
  X(logical_and, b, b, b, n, (x != 0) & (y != 0))    \
  X(logical_or, b, b, b, n, (x | y) != 0)            \
  X(logical_not, b, b, n, n, x == 0)                 \
  X(bitwise_and, b, b, b, n, (x != 0) & (y != 0))    \
  X(bitwise_or, b, b, b, n, (x | y) != 0)            \
  X(isnan, b, f, n, n, x != x)                       \
  X(isinf, b, f, n, n, fabsf(x) == INFINITY)         \
  X(isfinite, b, f, n, n, fabsf(x) < INFINITY)       \
  X(times_positive, f, f, f, n, x * (y > 0 ? 1 : 0)) \
  X(times_within, f, f, f, f, x * (((y > 0) & (y < z)) ? 1 : 0)) \
  X(relu_up_to, f, f, f, n, clamped(x, 0, y))        \
  X(divide, f, f, f, n, x / y)                       \
  X(reciprocal, f, f, n, n, 1 / x)                   \
  X(absolute, f, f, n, n, fabsf(x))                  \
  X(sqrt, f, f, n, n, sqrtf(x))                      \
  X(floor, f, f, n, n, floorf(x))                    \
  X(ceil, f, f, n, n, ceilf(x))                      \
  X(rint, f, f, n, n, rintf(x))                      \
  X(power, f, f, f, n, powf(x, y))                   \
  X(exp, f, f, n, n, exponential(x))                 \
  X(expm1, f, f, n, n, exponential_minus_one(x))     \
  X(log, f, f, n, n, logarithm(x))                   \
  X(log1p, f, f, n, n, logarithm_of_one_plus(x))     \
  X(sigmoid, f, f, n, n, 1 / (1 + exponential(-x)))  \
  X(erfc, f, f, n, n, complementary_error(x))        \
  X(tanh, f, f, n, n, hyperbolic_tangent(x))
