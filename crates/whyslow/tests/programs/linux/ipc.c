/* System V shared memory, semaphores and messages, and POSIX message queues, each of which may make a thread wait. */
#include "check.h"
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

static int semaphores, messages;
static mqd_t queue;
static struct { long kind; char text[8]; } message = {7, "hello"};

static void *wake(void *unused) {
    CHECK(usleep(2000) == 0 && semop(semaphores, &(struct sembuf){1, 1, 0}, 1) == 0);
    CHECK(usleep(2000) == 0 && msgsnd(messages, &message, 6, 0) == 0);
    CHECK(usleep(2000) == 0 && mq_send(queue, "queued", 7, 3) == 0);
    return 0;
}

int main(void) {
    int segment = shmget(IPC_PRIVATE, PAGE + 1, 0600);
    volatile char *writable = shmat(segment, 0, 0), *readable = shmat(segment, 0, SHM_RDONLY);
    CHECK(shmctl(segment, IPC_RMID, 0) == 0);
    writable[PAGE] = 9;
    CHECK(readable[PAGE] == 9 && shmdt((void *)writable) == 0 && readable[PAGE] == 9);
    FAILS(shmdt((void *)writable), EINVAL);
    struct shmid_ds status;
    CHECK(shmctl(segment, IPC_STAT, &status) == 0 && status.shm_nattch == 1);

    char name[32], text[16];
    sprintf(name, "/whyslow-%d", segment);
    queue = mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 16});
    CHECK(mq_unlink(name) == 0);
    semaphores = semget(IPC_PRIVATE, 2, 0600), messages = msgget(IPC_PRIVATE, 0600);
    FAILS(semop(semaphores, &(struct sembuf){1, -1, IPC_NOWAIT}, 1), EAGAIN);
    FAILS(semtimedop(semaphores, &(struct sembuf){1, -1, 0}, 1, &(struct timespec){0, 1000}), EAGAIN);
    FAILS(msgrcv(messages, &message, 8, 0, IPC_NOWAIT), ENOMSG);
    FAILS(mq_timedreceive(queue, text, sizeof text, 0, &(struct timespec){1, 0}), ETIMEDOUT);

    pthread_t waker = start(wake, 0);
    unsigned priority;
    CHECK(semop(semaphores, &(struct sembuf){1, -1, 0}, 1) == 0 && msgrcv(messages, &message, 8, 7, 0) == 6);
    CHECK(mq_receive(queue, text, sizeof text, &priority) == 7 && priority == 3 && !strcmp(text, "queued"));
    struct semid_ds set;
    CHECK(semctl(semaphores, 0, IPC_STAT, &set) == 0 && set.sem_nsems == 2);
    CHECK(semctl(semaphores, 0, SETVAL, 4) == 0 && semctl(semaphores, 0, GETVAL) == 4);
    CHECK(semctl(semaphores, 0, IPC_RMID) == 0 && msgctl(messages, IPC_RMID, 0) == 0);
    return join(waker);
}
