// Containers, exceptions and threads, all of which allocate.
#include <whyslow_regions.h>

#include <map>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct alignas(128) Wide {
    char bytes[128];
};

static void *volatile kept;
static volatile std::size_t huge = std::size_t(1) << 60;

__attribute__((noipa)) void containers() {
    std::map<int, std::string> names;
    std::vector<long> numbers;
    for (int number = 0; number < 3000; number++) {
        names[number % 700] = std::string(number % 90, 'x');
        numbers.push_back(number);
    }
    auto wide = std::make_unique<Wide[]>(3);
    kept = wide.get();
}

__attribute__((noipa)) void throwing() {
    whyslow::Region region("throwing");
    throw std::runtime_error("a message too long to be kept in place");
}

__attribute__((noipa)) void after_failure() { kept = new int[25]; }

int main(int argc, char **) {
    containers();
    try {
        throwing();
    } catch (const std::exception &) {
    }
    if (argc == 1) return 0;
    // Valgrind cannot throw this, and its threads take other turns.
    try {
        kept = new char[huge];
    } catch (const std::bad_alloc &) {
        after_failure();
    }
    auto churn = [] {
        for (int round = 0; round < 20000; round++) {
            kept = nullptr;
            ::operator delete(::operator new(40));
        }
    };
    std::thread one(churn), other(churn);
    one.join();
    other.join();
}
