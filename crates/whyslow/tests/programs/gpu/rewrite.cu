// Reads and writes back every register, and asks every instruction for its address, space and direction.
#include <whyslow.cuh>

WHYSLOW_COUNTER(noise, "Keeps the compiler from dropping what the handlers read");

WHYSLOW_HANDLER(rewrite_operand, "operand") { site.set_value(site.value()); }
WHYSLOW_HANDLER(rewrite_result, "result") { site.set_value(site.value()); }
WHYSLOW_HANDLER(ask, "after") { noise.add(site.address() % 2 + site.direction() + uint32_t(site.space())); }
