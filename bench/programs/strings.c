// The C library's text handling: prints records, then searches and parses them.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

static const char *const names[] = {"amber", "basalt", "cobalt", "dolomite", "emerald", "flint"};

int main(void) {
    for (int i = 0; i < 70; i++) {
        const char *name = names[next_random() % COUNT(names)];
        long count = (int32_t)next_random() >> i % 24;
        unsigned long mask = next_random();
        char line[96], word[16];
        int length = snprintf(line, sizeof line, "%-10s count=%ld mask=%#lx row=%04d", name, count, mask, i);
        CHECK(length == (int)strlen(line));

        CHECK(strtol(strstr(line, "count=") + strlen("count="), NULL, 10) == count);
        CHECK(strtoul(strstr(line, "mask=") + strlen("mask="), NULL, 16) == mask);
        int row;
        CHECK(sscanf(strrchr(line, ' '), " row=%d", &row) == 1 && row == i);

        size_t letters = strcspn(line, " ");
        for (size_t k = 0; k < letters; k++) word[k] = toupper((unsigned char)line[k]);
        word[letters] = '\0';
        CHECK(strcmp(word, name) != 0 && strcasecmp(word, name) == 0);
    }
    return 0;
}
