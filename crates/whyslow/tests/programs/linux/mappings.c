/* mmap, mremap, brk and madvise. */
#include "check.h"

int main(void) {
    char *pages = map(4 * PAGE, READ_WRITE, MAP_PRIVATE);
    memset(pages, 7, 4 * PAGE);
    CHECK(madvise(pages, PAGE, MADV_DONTNEED) == 0 && pages[0] == 0 && pages[PAGE] == 7);
    CHECK(munmap(pages + 2 * PAGE, PAGE) == 0);
    FAILS(mprotect(pages, 4 * PAGE, READ_WRITE), ENOMEM);
    FAILS(mremap(pages, 2 * PAGE, 9 * PAGE, 0), ENOMEM);
    for (long size = 2 * PAGE; size < 64 << 20; size *= 2) {
        pages[size - 1] = 9;
        pages = mremap(pages, size, 2 * size, MREMAP_MAYMOVE);
        CHECK(pages != MAP_FAILED && pages[PAGE] == 7 && pages[size - 1] == 9 && pages[2 * size - 1] == 0);
    }

    int file = memfd_create("shared", 0);
    CHECK(ftruncate(file, 2 * PAGE) == 0);
    char *shared = mmap(0, PAGE, READ_WRITE, MAP_SHARED, file, 0), byte;
    char *private = mmap(0, PAGE, READ_WRITE, MAP_PRIVATE, file, PAGE);
    shared = mremap(shared, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
    shared[PAGE] = 1;
    CHECK(msync(shared, 2 * PAGE, MS_SYNC) == 0 && (*(volatile char *)private)++ == 1);
    CHECK(pread(file, &byte, 1, PAGE) == 1 && byte == 1);

    volatile char *heap = sbrk(3 * PAGE);
    heap[2 * PAGE] = 5;
    CHECK(sbrk(-3 * PAGE) != (void *)-1 && sbrk(3 * PAGE) == heap && heap[2 * PAGE] == 0);
    FAILS(mmap(0, 1L << 60, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
}
