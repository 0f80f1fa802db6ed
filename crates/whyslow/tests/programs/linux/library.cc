/* C++ with its shared libraries: threads, futures, exceptions, unwinding through a signal, and dlopen. */
#include "check.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <future>
#include <iostream>

static int depth_in_handler;

static void measure(int, siginfo_t *, void *) {
    void *frames[32];
    depth_in_handler = backtrace(frames, 32);
}

int main() {
    auto failing = std::async(std::launch::async, []() -> int { throw std::runtime_error("thrown in a thread"); });
    try {
        return failing.get() | 1;
    } catch (const std::exception &error) {
        std::cout << error.what() << std::endl;
    }
    handle(SIGUSR1, measure, 0);
    raise(SIGUSR1);
    CHECK(depth_in_handler > 4);
    for (int round = 0; round < 2; round++) {
        void *library = dlopen("libresolv.so.2", RTLD_NOW);
        CHECK(library);
        auto get16 = (unsigned (*)(const char *))dlsym(library, "ns_get16");
        CHECK(get16 && get16("\1\2") == 0x102 && dlclose(library) == 0);
    }
}
