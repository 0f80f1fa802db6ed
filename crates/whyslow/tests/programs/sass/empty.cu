// Gives every instruction a trampoline, and does nothing there.
#include <whyslow.cuh>

WHYSLOW_HANDLER(nothing, "before") {}
