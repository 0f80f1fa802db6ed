#include "bench.h"
#include "util.h"

extern int Int_Glob, Bool_Glob, Arr_1_Glob[50], Arr_2_Glob[50][50];
extern char Ch_1_Glob, Ch_2_Glob;

enum { RUNS = 500 };

long read_clock(void) {
    static long readings;
    return ++readings;
}

// Dhrystone only prints the values that it should end with, so they are checked as its timer stops.
void setStats(int running) {
    if (running) return;
    CHECK(Int_Glob == 5 && Bool_Glob == 1 && Ch_1_Glob == 'A' && Ch_2_Glob == 'B');
    CHECK(Arr_1_Glob[8] == 7 && Arr_2_Glob[8][7] == RUNS + 10);
}
