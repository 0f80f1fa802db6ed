/* Copies its input. */
#include "check.h"

int main(void) {
    for (int byte; (byte = getchar()) != EOF;) putchar(byte);
}
