// Makes traces of real programs for trace.py. The path is QEMU's; the stalls are drawn at random, which is the
// hardest case for a reader's branch predictor.
//
//   trace_writer record COUNT WORDS      QEMU's `-d in_asm,exec,nochain` log to a binary TracerV trace
//   trace_writer FORMAT BYTES WORDS      that trace to another format
//
// WORDS is a file for the instruction at each address, which a TracerV trace lacks.
#define _GNU_SOURCE
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLOTS (1 << 22)
#define VALID (1ull << 63)
#define PC_MASK ((1ull << 40) - 1)
#define HEADER "# Clock Domain: baseClock, Relative Frequency: 1/1 of Base Clock\n"

static struct word {
    uint64_t pc, bits;
} words[SLOTS];

static struct block {
    uint64_t host, pc, count;
} blocks[SLOTS];

static size_t slot_of(uint64_t key) { return (key * 0x9e3779b97f4a7c15ull) >> 42; }

static struct word *word_at(uint64_t pc) {
    size_t slot = slot_of(pc);
    while (words[slot].pc && words[slot].pc != pc) slot = (slot + 1) % SLOTS;
    words[slot].pc = pc;
    return &words[slot];
}

static struct block *block_at(uint64_t host) {
    size_t slot = slot_of(host);
    while (blocks[slot].host && blocks[slot].host != host) slot = (slot + 1) % SLOTS;
    blocks[slot].host = host;
    return &blocks[slot];
}

static int length_of(uint64_t bits) { return (bits & 3) == 3 ? 4 : 2; }

static uint64_t stall(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    unsigned draw = state >> 56;
    return draw < 200 ? 0 : draw < 254 ? 1 + draw % 3 : 30;
}

static void record(uint64_t count) {
    struct block translated = {0};
    uint64_t cycle = 100;
    char line[4096], *rest;
    fputs(HEADER, stdout);
    while (count && fgets_unlocked(line, sizeof line, stdin)) {
        if (line[0] == '0') {
            uint64_t pc = strtoull(line, &rest, 16) & PC_MASK;
            word_at(pc)->bits = strtoull(rest + 1, NULL, 16);
            if (!translated.count++) translated.pc = pc;
        } else if (line[0] == 'T' && (rest = strchr(line, 'x'))) {
            struct block *block = block_at(strtoull(rest + 1, NULL, 16));
            if (translated.count) block->pc = translated.pc, block->count = translated.count;
            translated.count = 0;
            uint64_t pc = block->pc;
            for (uint64_t index = 0; index < block->count && count; index++, count--) {
                uint64_t entry[] = {cycle += 1 + stall(), pc | VALID};
                fwrite_unlocked(entry, sizeof entry, 1, stdout);
                pc += length_of(word_at(pc)->bits);
            }
        }
    }
}

static const char *binary(uint64_t value) {
    static char digits[65];
    char *start = digits + 64;
    do *--start = '0' + (value & 1);
    while (value >>= 1);
    return start;
}

static int print_waveform(uint64_t cycle, uint64_t pc, uint32_t word) {
    static uint64_t now;
    int size = 0;
    if (!now)
        size += printf("$timescale 1ps $end\n$scope module top $end\n$var wire 1 ! clock $end\n$var wire 1 # valid $end\n"
                       "$var wire 40 %% pc [39:0] $end\n$var wire 32 & insn [31:0] $end\n$var wire 64 ' result [63:0] $end\n"
                       "$upscope $end\n$enddefinitions $end\n");
    for (int is_first = 1; now < cycle; now++, is_first = 0) {
        size += printf("#%" PRIu64 "\n1!\n%s", 2 * now, now + 1 == cycle ? "1#\n" : is_first ? "0#\n" : "");
        if (now + 1 == cycle) {
            size += printf("b%s %%\n", binary(pc));
            size += printf("b%s &\n", binary(word));
            size += printf("b%s '\n", binary(pc * cycle));
        }
        size += printf("#%" PRIu64 "\n0!\n", 2 * now + 1);
    }
    return size;
}

// Enters a label at each call and leaves it at each return.
static int print_label(uint64_t cycle, uint64_t pc, uint32_t word) {
    static uint64_t stack[256], depth, is_called = 1;
    int size = 0;
    if (is_called && depth < 256) {
        stack[depth++] = pc;
        size += printf("Indent: %" PRIu64 ", Start label: function_%" PRIx64 ", At cycle: %" PRIu64 "\n", depth, pc, cycle);
    }
    is_called = (word & 0xff7) == 0xe7 || (word & 0xf07f) == 0x9002;
    if (word == 0x8082 && depth > 1) {
        size += printf("Indent: %" PRIu64 ", End label: function_%" PRIx64 ", End cycle: %" PRIu64 "\n", depth,
                       stack[depth - 1], cycle);
        depth--;
    }
    return size;
}

static int print(const char *format, uint64_t cycle, uint64_t pc, uint32_t word) {
    uint64_t result = pc * cycle;
    int digits = 2 * length_of(word);
    if (!strcmp(format, "columns")) return printf("%" PRIu64 " %" PRIx64 "\n", cycle, pc);
    if (!strcmp(format, "csv")) return printf("%" PRIu64 ",0x%08" PRIx64 ",0x%08x\n", cycle, pc, word);
    if (!strcmp(format, "tracerv-text")) return printf("Cycle: %016" PRIu64 " I0: %016" PRIx64 "\n", cycle, pc);
    if (!strcmp(format, "rocket"))
        return printf("C0: %10" PRIu64 " [1] pc=[%016" PRIx64 "] W[r10=%016" PRIx64 "][1] R[r 8=%016" PRIx64
                      "] R[r 0=0000000000000000] inst=[%08x] DASM(%08x)\n",
                      cycle, pc, result, pc, word, word);
    if (!strcmp(format, "ibex"))
        return printf("%15" PRIu64 "\t%10" PRIu64 "\t%08" PRIx64 "\t%0*x\taddi\tx2,x2,-128\t  x2:0x%08x  x2=0x%08x\n",
                      2 * cycle, cycle, pc, digits, word, (uint32_t)pc, (uint32_t)result);
    if (!strcmp(format, "cva6")) return printf("%20" PRIu64 " 0x%" PRIx64 " U (0x%08x) DASM(%08x)\n", cycle, pc, word, word);
    if (!strcmp(format, "spike"))
        return printf("core   0: 0 0x%016" PRIx64 " (0x%0*x) x10 0x%016" PRIx64 "\n", pc, digits, word, result);
    if (!strcmp(format, "gem5"))
        return printf("%7" PRIu64 ": system.cpu: T0 : 0x%" PRIx64 " @function+%d    : addi sp, sp, -128          : "
                      "IntAlu :  D=0x%016" PRIx64 "\n",
                      500 * cycle, pc, (int)(pc % 512), result);
    if (!strcmp(format, "tracerv-labels")) return print_label(cycle, pc, word);
    if (!strcmp(format, "vcd")) return print_waveform(cycle, pc, word);
    fprintf(stderr, "there is no format %s\n", format);
    exit(2);
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    int is_recording = !strcmp(arguments[1], "record");
    int64_t limit = atoll(arguments[2]);
    FILE *file = fopen(arguments[3], is_recording ? "w" : "r");
    if (!file) return perror(arguments[3]), 1;
    setvbuf(stdin, malloc(1 << 20), _IOFBF, 1 << 20);
    setvbuf(stdout, malloc(1 << 20), _IOFBF, 1 << 20);
    if (is_recording) {
        record(limit);
        for (size_t slot = 0; slot < SLOTS; slot++)
            if (words[slot].pc) fwrite(&words[slot], sizeof *words, 1, file);
        return fclose(file) || fflush(stdout);
    }
    for (struct word word; fread(&word, sizeof word, 1, file);) *word_at(word.pc) = word;
    char header[sizeof HEADER];
    if (!fgets(header, sizeof header, stdin)) return 1;
    for (uint64_t entry[2]; limit > 0 && fread_unlocked(entry, sizeof entry, 1, stdin);)
        limit -= print(arguments[1], entry[0], entry[1] & ~VALID, word_at(entry[1] & ~VALID)->bits);
    return fflush(stdout);
}
