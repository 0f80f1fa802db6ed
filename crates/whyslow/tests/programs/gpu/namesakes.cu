// With namesake.cu: two files, each with a kernel of its own called `init`.
void launch_other();

static __global__ void init() {
    asm volatile("{ .reg .b32 unused; not.b32 unused, 0; }");  // @first
}

int main() {
    init<<<1, 1>>>();
    launch_other();
    return cudaDeviceSynchronize();
}
