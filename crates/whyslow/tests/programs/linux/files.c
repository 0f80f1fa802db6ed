/* Files, directories, links and locks. */
#include "check.h"
#include <dirent.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

int main(void) {
    char folder[] = "folderXXXXXX", text[16] = {};
    CHECK(mkdtemp(folder) && chdir(folder) == 0 && strstr(getcwd(0, 0), folder));
    int file = open("a", O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(file == 3 && !(fcntl(file, F_GETFL) & O_NONBLOCK));
    CHECK(writev(file, (struct iovec[]){{"one ", 4}, {"two", 3}}, 2) == 7 && lseek(file, 0, SEEK_CUR) == 7);
    CHECK(pread(file, text, sizeof text, 4) == 3 && !strcmp(text, "two"));
    CHECK(symlink("a", "b") == 0 && rename("b", "c") == 0 && readlink("c", text, sizeof text) == 1);
    CHECK(truncate("c", 5) == 0 && futimens(file, (struct timespec[]){{1, 2}, {3, 4}}) == 0);
    struct stat info;
    CHECK(stat("c", &info) == 0 && info.st_size == 5 && info.st_mode == (S_IFREG | 0600) && info.st_nlink == 1);
    CHECK(info.st_mtim.tv_sec == 3 && lstat("c", &info) == 0 && S_ISLNK(info.st_mode));
    FAILS(open("c", O_RDONLY | O_NOFOLLOW), ELOOP);
    FAILS(open("a", O_RDONLY | O_DIRECTORY), ENOTDIR);

    int again = open("/dev/fd/3", O_RDONLY), null = open("/dev/null", O_WRONLY);
    CHECK(sendfile(null, again, 0, 100) == 5 && flock(file, LOCK_EX) == 0);
    FAILS(flock(again, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    CHECK(fcntl(file, F_DUPFD_CLOEXEC, 20) == 20 && fcntl(20, F_GETFD) == FD_CLOEXEC && close(20) == 0);
    FAILS(close(20), EBADF);

    int entries = 0;
    for (DIR *listing = opendir("."); readdir(listing);) entries++;
    CHECK(entries == 4 && unlink("a") == 0 && unlink("c") == 0 && chdir("..") == 0 && rmdir(folder) == 0);
}
