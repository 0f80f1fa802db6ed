// Moves bulk data over TCP: bulk both|send|receive ADDRESS write|sendfile MEBIBYTES
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT 5201
#define CHUNK (64 << 10)
#define KEEP __attribute__((noipa))

static char buffer[CHUNK] __attribute__((aligned(4096)));

static long check(long result, const char *what) {
    if (result >= 0) return result;
    perror(what);
    exit(1);
}

// The profile's triggers.
KEEP static void begin_transfer(void) {}
KEEP static void end_transfer(void) {}

// Sends the buffer again and again, from memory or else from a file that holds the same bytes.
KEEP static void send_all(int connection, int file, long bytes) {
    for (long sent = 0; sent < bytes;) {
        off_t offset = sent % CHUNK;
        long length = CHUNK - offset;
        sent += check(file < 0 ? write(connection, buffer + offset, length) : sendfile(connection, file, &offset, length),
                      "send");
    }
    shutdown(connection, SHUT_WR);
    check(read(connection, buffer, 1), "wait for the receiver");
}

KEEP static void receive_all(int connection, long bytes) {
    long received = 0;
    for (long length; (length = check(read(connection, buffer, CHUNK), "receive")) > 0; received += length) {
        if (buffer[length - 1] != (char)((received + length - 1) % CHUNK % 251)) exit(2);
    }
    if (received != bytes) exit(3);
    close(connection);
}

static int connect_to(const struct sockaddr_in *address) {
    for (int tries = 0; tries < 600; tries++, usleep(100000)) {
        int connection = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
        if (connect(connection, (const struct sockaddr *)address, sizeof *address) == 0) return connection;
        close(connection);
    }
    return check(-1, "connect");
}

static int accept_on(const struct sockaddr_in *address) {
    int listener = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
    check(bind(listener, (const struct sockaddr *)address, sizeof *address), "bind");
    check(listen(listener, 1), "listen");
    return check(accept(listener, NULL, NULL), "accept");
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {inet_addr(arguments[2])}};
    long bytes = atol(arguments[4]) << 20;
    for (int at = 0; at < CHUNK; at++) buffer[at] = at % 251;
    int file = strcmp(arguments[3], "sendfile") == 0 ? check(memfd_create("data", 0), "memfd_create") : -1;
    if (file >= 0) check(write(file, buffer, CHUNK), "write");

    pid_t child = strcmp(arguments[1], "both") == 0 ? check(fork(), "fork") : -1;
    if (child == 0) {
        receive_all(accept_on(&address), bytes);
        return 0;
    }
    int receives = strcmp(arguments[1], "receive") == 0, status = 0;
    int connection = receives ? accept_on(&address) : connect_to(&address);
    begin_transfer();
    if (receives) {
        receive_all(connection, bytes);
    } else {
        send_all(connection, file, bytes);
    }
    end_transfer();
    if (child > 0) waitpid(child, &status, 0);
    return status != 0;
}
