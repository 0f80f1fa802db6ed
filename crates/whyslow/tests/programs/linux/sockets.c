/* Loopback and local sockets, with the other end in a second thread. */
#include "check.h"
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

static char sent[1 << 20], received[sizeof sent];

static void *serve(void *listener) {
    int peer = accept((long)listener, 0, 0);
    CHECK(recv(peer, received, sizeof received, MSG_WAITALL) == sizeof received && close(peer) == 0);
    return 0;
}

static void transfer(void *address, socklen_t length) {
    long family = *(sa_family_t *)address, listener = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
    CHECK(bind(listener, address, length) == 0 && listen(listener, 1) == 0 && getsockname(listener, address, &length) == 0);
    pthread_t server = start(serve, (void *)listener);
    sched_yield();
    sent[sizeof sent - 1]++;
    CHECK(connect(client, address, length) == 0 && write(client, sent, sizeof sent) == sizeof sent);
    CHECK(read(client, &length, 1) == 0 && join(server) == 0 && received[sizeof sent - 1] == sent[sizeof sent - 1]);
}

static void pass_a_descriptor(void) {
    int pair[2], ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0 && pipe(ends) == 0);
    struct { struct cmsghdr header; int descriptor; } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}, ends[1]};
    char byte = 'x';
    struct msghdr message = {0, 0, &(struct iovec){&byte, 1}, 1, &control, sizeof control};
    CHECK(sendmsg(pair[0], &message, 0) == 1 && recvmsg(pair[1], &message, 0) == 1 && control.descriptor == ends[1] + 1);
    CHECK(write(control.descriptor, "y", 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 'y');
    CHECK(setsockopt(pair[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 5000}, sizeof(struct timeval)) == 0);
    FAILS(recv(pair[1], &byte, 1, 0), EAGAIN);
}

int main(void) {
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, own = loopback, sender;
    transfer(&loopback, sizeof loopback);
    char folder[] = "folderXXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    transfer(&(struct sockaddr_un){AF_UNIX, "socket"}, sizeof(struct sockaddr_un));
    CHECK(unlink("socket") == 0 && chdir("..") == 0 && rmdir(folder) == 0);
    pass_a_descriptor();

    int datagrams = socket(AF_INET, SOCK_DGRAM, 0), unheard = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in closed = own;
    socklen_t length = sizeof own;
    CHECK(bind(datagrams, &own, length) == 0 && getsockname(datagrams, &own, &length) == 0);
    CHECK(sendto(datagrams, "ping", 4, 0, &own, length) == 4);
    CHECK(recvfrom(datagrams, received, 9, 0, &sender, &length) == 4 && sender.sin_port == own.sin_port);
    CHECK(bind(unheard, &closed, length) == 0 && getsockname(unheard, &closed, &length) == 0);
    FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), &closed, length), ECONNREFUSED);
}
