/* Marks named regions of a C or C++ program for whyslow. There is nothing to link.
 *
 *     WHYSLOW_BEGIN("parse");
 *     parse(text);
 *     WHYSLOW_END("parse");
 *
 * A name is any string, which is read at once. In C++, `whyslow::Region region("parse");` ends with its scope.
 *
 * Outside whyslow a mark is a few instructions that change nothing. It is none at all with WHYSLOW_DISABLE defined, and
 * on processors other than x86-64 and RISC-V.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef WHYSLOW_REGIONS_H
#define WHYSLOW_REGIONS_H

/* Valgrind's sequence for a request, which ignores a number that it does not know. */
#if defined(WHYSLOW_DISABLE) || !defined(__GNUC__)
#elif defined(__x86_64__) && !defined(__ILP32__)
#define WHYSLOW_SEQUENCE_ ".long 0x03c7c148, 0x0dc7c148, 0x3dc7c148, 0x33c7c148\n\t.byte 0x48, 0x87, 0xdb"
#define WHYSLOW_WORDS_ "rax"
#define WHYSLOW_CLOBBERS_ "rdx", "cc", "memory"
#elif defined(__riscv)
#if __riscv_xlen == 64
#define WHYSLOW_SHIFTS_ "srli x0, x0, 3; srli x0, x0, 13; srli x0, x0, 51; srli x0, x0, 61"
#else
#define WHYSLOW_SHIFTS_ "srli x0, x0, 3; srli x0, x0, 13; srli x0, x0, 19; srli x0, x0, 29"
#endif
#define WHYSLOW_SEQUENCE_ ".option push; .option norvc; " WHYSLOW_SHIFTS_ "; or a0, a0, a0; .option pop"
#define WHYSLOW_WORDS_ "a4"
#define WHYSLOW_CLOBBERS_ "a3", "memory"
#endif

#ifdef WHYSLOW_SEQUENCE_
static __inline__ __attribute__((always_inline)) void whyslow_request_(unsigned number, const char *name) {
    /* A request has six words. The third is the most bytes that the name may have. */
    __UINTPTR_TYPE__ words[6];
    register __UINTPTR_TYPE__ *pointer __asm__(WHYSLOW_WORDS_) = words;
    words[0] = 0x57530000u + number;
    words[1] = (__UINTPTR_TYPE__)name;
    words[2] = ~(__UINTPTR_TYPE__)0;
    __asm__ __volatile__(WHYSLOW_SEQUENCE_ : : "r"(pointer) : WHYSLOW_CLOBBERS_);
}
#define WHYSLOW_BEGIN(name) whyslow_request_(0, name)
#define WHYSLOW_END(name) whyslow_request_(1, name)
#else
#define WHYSLOW_BEGIN(name) ((void)(name))
#define WHYSLOW_END(name) ((void)(name))
#endif

#ifdef __cplusplus
namespace whyslow {

/* The name must outlive it. */
class Region {
  public:
    explicit Region(const char *name) : name_(name) { WHYSLOW_BEGIN(name_); }
    ~Region() { WHYSLOW_END(name_); }

  private:
    Region(const Region &);
    Region &operator=(const Region &);
    const char *name_;
};

} /* namespace whyslow */
#endif

#endif
