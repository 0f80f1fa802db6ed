// Luau's compiler, which is C++, on a module of 500 functions: virtual calls, hash tables and many small allocations.
#include <cstdio>
#include <cstdlib>
#include <string>
#include "Luau/Compiler.h"

int main(int argc, char **argv) {
    std::string source = "local module = {}\n";
    for (int number = 0; number < 500; number++) {
        std::string n = std::to_string(number);
        source += "function module.f" + n + "(items: {number}, name: string): number\n"
                  "  local function clamp(x) return math.min(math.max(x, 0), " + n + ") end\n"
                  "  local seen = {count = 0, label = `{name}" + n + "`}\n"
                  "  for index, item in items do\n"
                  "    if item % 3 == 0 and index > " + n + " then seen.count += clamp(item) else seen[index] = name .. item end\n"
                  "  end\n"
                  "  for step = 1, " + std::to_string(1 + number % 7) + " do seen.count *= step + 0.5 end\n"
                  "  return seen.count + module.f" + std::to_string(number / 2) + "(items, seen.label)\n"
                  "end\n";
    }
    Luau::CompileOptions options;
    options.optimizationLevel = 2;
    size_t bytes = 0;
    for (int round = 4 * (argc > 1 ? atoi(argv[1]) : 10); round > 0; round--) {
        std::string bytecode = Luau::compile(source, options);
        if (bytecode[0] == 0) return puts(bytecode.c_str() + 1), 1;
        bytes += bytecode.size();
    }
    printf("%zu\n", bytes);
}
