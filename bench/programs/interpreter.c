// Indirect jumps: a stack machine, dispatched by a switch, counts the steps of Collatz sequences.
#include "bench.h"

enum { PUSH, LOAD, STORE, ADD, MULTIPLY, AND, HALVE, EQUAL, JUMP, JUMP_IF, HALT };
enum { VALUE, STEPS };
enum { TOP = 0, NEXT = 22, ODD = 31, END = 43 };

static const uint8_t collatz[] = {
    [TOP] = LOAD, VALUE, PUSH, 1, EQUAL, JUMP_IF, END,
    LOAD, VALUE, PUSH, 1, AND, JUMP_IF, ODD,
    LOAD, VALUE, HALVE, STORE, VALUE, JUMP, NEXT,
    [NEXT] = LOAD, STEPS, PUSH, 1, ADD, STORE, STEPS, JUMP, TOP,
    [ODD] = LOAD, VALUE, PUSH, 3, MULTIPLY, PUSH, 1, ADD, STORE, VALUE, JUMP, NEXT,
    [END] = HALT,
};

static NOINLINE void run(const uint8_t *code, long *variables) {
    long stack[8], *top = stack;
    for (const uint8_t *pc = code;;) {
        switch (*pc++) {
        case PUSH: *++top = *pc++; break;
        case LOAD: *++top = variables[*pc++]; break;
        case STORE: variables[*pc++] = *top--; break;
        case ADD: top--, top[0] += top[1]; break;
        case MULTIPLY: top--, top[0] *= top[1]; break;
        case AND: top--, top[0] &= top[1]; break;
        case HALVE: *top >>= 1; break;
        case EQUAL: top--, top[0] = top[0] == top[1]; break;
        case JUMP: pc = code + *pc; break;
        case JUMP_IF: pc = *top-- ? code + *pc : pc + 1; break;
        case HALT: return;
        }
    }
}

int main(void) {
    for (long start = 1; start <= 55; start++) {
        long variables[] = {[VALUE] = start, [STEPS] = 0}, steps = 0;
        run(collatz, variables);
        for (long value = start; value != 1; steps++) value = value & 1 ? 3 * value + 1 : value / 2;
        CHECK(variables[STEPS] == steps);
    }
    return 0;
}
