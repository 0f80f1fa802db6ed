// Every example, each in a namespace of its own.
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "example.cuh"
#include "matmul.cuh"
#include "spmv.cuh"

namespace in_bfs {
#include "bfs.cu"
}
namespace in_histogram {
#include "histogram.cu"
}
namespace in_mandelbrot {
#include "mandelbrot.cu"
}
namespace in_matmul_naive {
#include "matmul_naive.cu"
}
namespace in_matmul_tiled {
#include "matmul_tiled.cu"
}
namespace in_reduction {
#include "reduction.cu"
}
namespace in_spmv_csr {
#include "spmv_csr.cu"
}
namespace in_spmv_ell {
#include "spmv_ell.cu"
}
namespace in_stencil {
#include "stencil.cu"
}
namespace in_thrust_sort {
#include "thrust_sort.cu"
}
namespace in_transpose {
#include "transpose.cu"
}
