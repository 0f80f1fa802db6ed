/* /proc/self lists the guest's descriptors, threads and environment. */
#include "check.h"
#include <dirent.h>

static char text[4 * PAGE];

static char *contents(const char *path) {
    int file = open(path, O_RDONLY);
    long length = read(file, text, sizeof text - 1);
    CHECK(length > 0 && close(file) == 0);
    return text[length] = 0, text;
}

static int entries(const char *path, int lowest, int wanted) {
    DIR *folder = opendir(path);
    int count = 0, found = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += atoi(entry->d_name) >= lowest, found += atoi(entry->d_name) == wanted;
    CHECK(found == 1 && closedir(folder) == 0);
    return count;
}

static void *named(void *ready) {
    CHECK(pthread_setname_np(pthread_self(), "second") == 0 && write(*(int *)ready, "", 1) == 1);
    return (void *)(long)pause();
}

int main(void) {
    closefrom(3);
    for (int number = 100; number < 900; number += 2) CHECK(dup2(1, number) == number);
    CHECK(entries("/proc/self/fd", 100, 898) == 400 && entries("/dev/fd", 100, 100) == 400);
    CHECK(entries("/proc/self/task", 0, gettid()) == 3);
    struct stat own, found;
    CHECK(dup2(open("/dev/zero", O_RDONLY), 77) == 77);
    CHECK(readlinkat(open("/proc/self/fd", O_RDONLY), "77", text, sizeof text) == strlen("/dev/zero"));
    CHECK(stat("/proc/self/exe", &own) == 0 && fstatat(open("/proc/self", O_RDONLY), "exe", &found, 0) == 0);
    CHECK(found.st_ino == own.st_ino);

    int ends[2], pid, parent;
    CHECK(pipe(ends) == 0);
    pthread_t thread = start(named, &ends[1]);
    CHECK(read(ends[0], text, 1) == 1 && entries("/proc/self/task", 1, gettid()) == 2);
    CHECK(pthread_getname_np(thread, text, 16) == 0 && !strcmp(text, "second"));
    CHECK(strstr(contents("/proc/self/status"), "\nThreads:\t2\n") && strstr(text, "Name:\tprogram\n"));
    CHECK(sscanf(contents("/proc/self/stat"), "%d (program) R %d", &pid, &parent) == 2);
    CHECK(pid == getpid() && parent == getppid());
    CHECK(!strcmp(contents("/proc/self/environ"), environ[0]));
    CHECK(atol(contents("/proc/meminfo") + strlen("MemTotal:")) == sysconf(_SC_PHYS_PAGES) * 4);
}
