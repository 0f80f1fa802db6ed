// Breadth-first search, one thread for each node. Few nodes are on the frontier and their degrees differ, so warps diverge.
#include "example.cuh"

__global__ void expand(const int *first_edge, const int *targets, int *depths, int nodes, int depth, int *grew) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= nodes || depths[node] != depth) return;
    for (int edge = first_edge[node]; edge < first_edge[node + 1]; edge++) {
        if (atomicCAS(&depths[targets[edge]], -1, depth + 1) == -1) *grew = 1;
    }
}

int main(int argc, char **argv) {
    int nodes = argument(1, 8192, argc, argv);
    std::vector<int> first_edge{0}, targets;
    for (int node = 0; node < nodes; node++) {
        for (int degree = 1 + random_below(10); degree > 0; degree--) targets.push_back(random_below(nodes));
        first_edge.push_back(targets.size());
    }
    std::vector<int> depths(nodes, -1);
    depths[0] = 0;

    DeviceArray<int> device_first_edge(first_edge), device_targets(targets), device_depths(depths), grew(1);
    int depth = 0;
    do {
        CHECK(cudaMemset(grew.data, 0, sizeof(int)));
        expand<<<blocks_for(nodes, 256), 256>>>(device_first_edge.data, device_targets.data, device_depths.data, nodes,
                                                depth++, grew.data);
    } while (grew.read()[0]);

    std::vector<int> queue{0};
    for (size_t next = 0; next < queue.size(); next++) {
        int node = queue[next];
        for (int edge = first_edge[node]; edge < first_edge[node + 1]; edge++) {
            if (depths[targets[edge]] != -1) continue;
            depths[targets[edge]] = depths[node] + 1;
            queue.push_back(targets[edge]);
        }
    }
    return verify("bfs", device_depths.read(), depths);
}
