#include <stdio.h>
#include <string.h>

// Taking its address sends calls to `puts` through `.plt.got`.
int (*volatile printer)(const char *);

__attribute__((cold, noinline)) static void complain(const char *text) { fputs(text, stderr); }

__attribute__((noipa)) int measure(const char *text) {
  if (!text) {
    complain("no text");
    complain("at all");
    return printf("%p", printer) + 1;
  }
  return strlen(text) + 1;
}

int main(int count, char **words) {
  printer = puts;
  puts(words[0]);
  return measure(words[count - 1]) + 1;
}
