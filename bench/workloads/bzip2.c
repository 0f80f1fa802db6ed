/* Compress and expand half a megabyte of text for each unit of SCALE. */
#include <stdio.h>
#include <string.h>
#include "bzlib.h"
#include "text.h"

int main(int argc, char **argv) {
    unsigned size = (argc > 1 ? atoi(argv[1]) : 10) << 19, packed_size = size;
    char *text = make_text(size), *packed = malloc(packed_size), *back = malloc(size);
    BZ2_bzBuffToBuffCompress(packed, &packed_size, text, size, 9, 0, 0);
    BZ2_bzBuffToBuffDecompress(back, &size, packed, packed_size, 0, 0);
    printf("%u\n", packed_size);
    return memcmp(text, back, size) != 0;
}
