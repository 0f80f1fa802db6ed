static __global__ void init() {
    asm volatile("{ .reg .b32 unused; not.b32 unused, 1; }");  // @second
}

void launch_other() { init<<<1, 1>>>(); }
