/* These are the float32 kernels for any processor. */
#define ISA portable
#define FEATURES ""
#include "vector_portable.h"

#include "kernels.h"
