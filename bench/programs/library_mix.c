// Overflows the instruction cache with compiled library code: number formats, dates and mathematics.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench.h"

static int close_to(double a, double b) { return fabs(a - b) < 1e-9; }

int main(void) {
    for (int round = 0; round < 4 * FLOAT_ROUNDS(8); round++) {
        double x = 0.5 + next_random() * 0x1p-32, parsed;
        char text[64];
        snprintf(text, sizeof text, "%.12g", x);
        CHECK(close_to(strtod(text, NULL), x));
        CHECK(sscanf(text, "%lf", &parsed) == 1 && close_to(parsed, x));

        CHECK(close_to(exp(log(x)), x) && close_to(pow(cbrt(x), 3), x));
        CHECK(close_to(atan2(sin(x), cos(x)), x) && close_to(acos(cos(x)), x));
        CHECK(close_to(asinh(sinh(x)), x) && close_to(erf(x) + erfc(x), 1));
        CHECK(close_to(tgamma(x + 1), x * tgamma(x)) && close_to(hypot(tan(x), 1) * cos(x), 1));

        time_t moment = next_random() >> 1;
        struct tm date;
        gmtime_r(&moment, &date);
        CHECK(strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &date) == strlen("1970-01-01 00:00:00"));
        CHECK(atoi(strrchr(text, ':') + 1) == moment % 60 && mktime(&date) == moment);
    }
    return 0;
}
