// Overwrites registers of subject.cu.
#include <whyslow.cuh>

WHYSLOW_HANDLER(double_operand, "operand opcode=sad") { site.set_value(2 * site.value()); }
WHYSLOW_HANDLER(raise_result, "result opcode=sad") { site.set_value(site.value() + 7); }
WHYSLOW_HANDLER(flip_top_bit, "result opcode=neg,testp") { site.set_value(site.value() ^ 1ull << (site.bits() - 1)); }
