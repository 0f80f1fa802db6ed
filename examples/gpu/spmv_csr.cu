// A sparse matrix times a vector, in compressed rows. Neighbouring threads read a whole row apart: one sector each.
#include "spmv.cuh"

__global__ void multiply_csr(const int *row_start, const int *columns, const float *values, const float *x, float *y,
                             int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int i = row_start[row]; i < row_start[row + 1]; i++) {
        sum += values[i] * x[columns[i]];
    }
    y[row] = sum;
}

int main(int argc, char **argv) {
    SparseMatrix matrix(argument(1, 16, argc, argv));
    auto x = random_values<float>(matrix.rows, 8);
    DeviceArray<int> row_start(matrix.row_start), columns(matrix.columns);
    DeviceArray<float> values(matrix.values), device_x(x), y(matrix.rows);
    multiply_csr<<<blocks_for(matrix.rows, 128), 128>>>(row_start.data, columns.data, values.data, device_x.data, y.data,
                                                        matrix.rows);
    return verify("spmv_csr", y.read(), matrix.times(x));
}
