// The sparse matrix that both formats multiply: a 27-point stencil on a cubic mesh, as finite-element codes make.
#pragma once

#include "example.cuh"

struct SparseMatrix {
    int rows;
    std::vector<int> row_start{0}, columns;
    std::vector<float> values;

    explicit SparseMatrix(int side) : rows(side * side * side) {
        for (int row = 0; row < rows; row++) {
            for (int neighbour = 0; neighbour < 27; neighbour++) {
                int x = row % side + neighbour % 3 - 1;
                int y = row / side % side + neighbour / 3 % 3 - 1;
                int z = row / side / side + neighbour / 9 - 1;
                if (x < 0 || y < 0 || z < 0 || x >= side || y >= side || z >= side) continue;
                columns.push_back((z * side + y) * side + x);
                values.push_back(1 + random_below(8));
            }
            row_start.push_back(columns.size());
        }
    }

    std::vector<float> times(const std::vector<float> &x) const {
        std::vector<float> y(rows);
        for (int row = 0; row < rows; row++) {
            for (int i = row_start[row]; i < row_start[row + 1]; i++) y[row] += values[i] * x[columns[i]];
        }
        return y;
    }
};
