// The product of spmv_csr.cu in ELL format: rows are padded and stored by column, so neighbouring threads share sectors.
#include "spmv.cuh"

constexpr int WIDTH = 27;

__global__ void multiply_ell(const int *columns, const float *values, const float *x, float *y, int rows, int width) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int slot = 0; slot < width; slot++) {
        sum += values[slot * rows + row] * x[columns[slot * rows + row]];
    }
    y[row] = sum;
}

int main(int argc, char **argv) {
    SparseMatrix matrix(argument(1, 16, argc, argv));
    int rows = matrix.rows;
    auto x = random_values<float>(rows, 8);
    std::vector<int> padded_columns(WIDTH * rows);
    std::vector<float> padded_values(WIDTH * rows);
    for (int row = 0; row < rows; row++) {
        for (int slot = 0; slot < WIDTH; slot++) {
            int i = matrix.row_start[row] + slot;
            bool padding = i >= matrix.row_start[row + 1];
            padded_columns[slot * rows + row] = padding ? row : matrix.columns[i];
            padded_values[slot * rows + row] = padding ? 0 : matrix.values[i];
        }
    }
    DeviceArray<int> columns(padded_columns);
    DeviceArray<float> values(padded_values), device_x(x), y(rows);
    multiply_ell<<<blocks_for(rows, 128), 128>>>(columns.data, values.data, device_x.data, y.data, rows, WIDTH);
    return verify("spmv_ell", y.read(), matrix.times(x));
}
