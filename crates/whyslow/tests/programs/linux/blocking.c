/* A thread that waits on a pipe or socket does not stop the others. */
#include "check.h"
#include <sys/socket.h>

static char data[4 << 20];

static void *drain(void *file) {
    long total = 0;
    char buffer[5000];
    for (long count; (count = read((long)file, buffer, sizeof buffer)) > 0;) total += count;
    return (void *)total;
}

static void *open_and_drain(void *path) {
    usleep(1000);
    return drain((void *)(long)open(path, O_RDONLY));
}

static void *receive_all(void *socket) {
    return (void *)recv((long)socket, data, sizeof data, MSG_WAITALL);
}

int main(void) {
    alarm(100); /* The clock must not skip to this while data is moving. */
    int ends[2];
    CHECK(pipe(ends) == 0);
    pthread_t reader = start(drain, (void *)(long)ends[0]);
    usleep(1000);
    CHECK(write(ends[1], data, sizeof data) == sizeof data && close(ends[1]) == 0 && join(reader) == sizeof data);

    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    reader = start(receive_all, (void *)(long)ends[0]);
    CHECK(write(ends[1], data, sizeof data) == sizeof data && join(reader) == sizeof data);

    CHECK(mkfifo("fifo", 0600) == 0);
    reader = start(open_and_drain, "fifo");
    int fifo = open("fifo", O_WRONLY);
    CHECK(write(fifo, data, sizeof data) == sizeof data && close(fifo) == 0 && join(reader) == sizeof data);
    CHECK(unlink("fifo") == 0);
}
