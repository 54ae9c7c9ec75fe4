#define ISA portable
#define FEATURES ""
#include "vector_portable.h"

#include "kernels.h"
