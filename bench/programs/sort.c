// Unpredictable branches: quicksort, heapsort and the C library's qsort must agree.
#include <stdlib.h>

#include "bench.h"

enum { N = 900 };

static int by_quicksort[N], by_heapsort[N], by_library[N];

static void swap(int *a, int *b) {
    int held = *a;
    *a = *b;
    *b = held;
}

static void quicksort(int *low, int *high) {
    while (low < high) {
        int pivot = low[(high - low) / 2], *left = low, *right = high;
        while (left <= right) {
            while (*left < pivot) left++;
            while (*right > pivot) right--;
            if (left <= right) swap(left++, right--);
        }
        quicksort(low, right);
        low = left;
    }
}

static void sift_down(int *heap, int parent, int size) {
    for (int child; (child = 2 * parent + 1) < size; parent = child) {
        if (child + 1 < size && heap[child + 1] > heap[child]) child++;
        if (heap[parent] >= heap[child]) return;
        swap(&heap[parent], &heap[child]);
    }
}

static void heap_sort(int *values, int size) {
    for (int i = size / 2; i-- > 0;) sift_down(values, i, size);
    while (--size > 0) {
        swap(&values[0], &values[size]);
        sift_down(values, 0, size);
    }
}

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void) {
    for (int i = 0; i < N; i++) by_quicksort[i] = by_heapsort[i] = by_library[i] = next_random() >> 8;
    quicksort(by_quicksort, by_quicksort + N - 1);
    heap_sort(by_heapsort, N);
    qsort(by_library, N, sizeof(int), compare);
    for (int i = 0; i < N; i++) CHECK(by_quicksort[i] == by_library[i] && by_heapsort[i] == by_library[i]);
    return 0;
}
