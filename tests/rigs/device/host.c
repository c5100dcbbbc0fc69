/* A process's place in the rig: the file in which it shows its regions and inboxes, and its channels. */
#include "device.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

struct host *self;
struct counts counts;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int lock(void)
{
    return pthread_mutex_lock(&mutex);
}

void unlock(int *locked)
{
    (void)locked;
    pthread_mutex_unlock(&mutex);
}

_Noreturn void give_up(const char *why)
{
    fprintf(stderr, "device: %s\n", why);
    abort();
}

void *allocate(size_t size)
{
    return calloc(1, size) ?: (give_up("out of memory"), NULL);
}

bool setting_is(const char *name, const char *value)
{
    return strcmp(getenv(name) ?: "", value) == 0;
}

long setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 0) : otherwise;
}

char *rig_path(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    const char *folder = getenv("RIG_FOLDER");
    if (!folder)
        give_up("RIG_FOLDER is not set");
    int used = snprintf(path, PATH_MAX, "%s/", folder);
    va_start(arguments, format);
    vsnprintf(path + used, PATH_MAX - used, format, arguments);
    va_end(arguments);
    return path;
}

static struct host *map_host(pid_t pid, int flags)
{
    char path[PATH_MAX];
    int file = open(rig_path(path, "host-%d", pid), O_RDWR | O_CLOEXEC | flags, 0600);
    if (file < 0)
        return NULL;
    void *host = ftruncate(file, sizeof *self) == 0
                     ? mmap(NULL, sizeof *self, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
    close(file);
    return host == MAP_FAILED ? NULL : host;
}

void join(void)
{
    LOCKED;
    if (self)
        return;
    if (!(self = map_host(getpid(), O_CREAT | O_TRUNC)))
        give_up("cannot make this process's file");
    self->pid = getpid();
    /* Under Yama, siblings could not otherwise reach each other's memory. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

__attribute__((destructor)) static void leave(void)
{
    char path[PATH_MAX];
    if (!self || self->pid != getpid())
        return;
    unlink(rig_path(path, "host-%d", self->pid));
    if (setting("RIG_TRACE", 0))
        fprintf(stderr, "device: sends=%zu rdma_writes=%zu rdma_reads=%zu registrations=%zu\n", counts.sends,
                counts.writes, counts.reads, counts.registrations);
}

struct host *find_host(pid_t pid)
{
    static struct host *known[1024];
    size_t index = 0;
    while (known[index] && known[index]->pid != pid)
        if (++index == sizeof known / sizeof *known)
            give_up("too many peers");
    return known[index] = known[index] ?: map_host(pid, 0);
}

static char *channel_path(char path[PATH_MAX], struct address channel)
{
    return rig_path(path, "channel-%d-%u", channel.pid, channel.number);
}

int open_channel(int *number)
{
    static atomic_int opened;
    char path[PATH_MAX];
    *number = ++opened;
    mkfifo(channel_path(path, (struct address){getpid(), *number}), 0600);
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        give_up("cannot make a channel");
    return descriptor;
}

void close_channel(int descriptor, int number)
{
    char path[PATH_MAX];
    unlink(channel_path(path, (struct address){getpid(), number}));
    close(descriptor);
}

bool post_event(struct address channel, const void *event, size_t size)
{
    char path[PATH_MAX];
    /* Also for reading, so that a pipe which its owner has just closed raises no SIGPIPE. */
    int descriptor = open(channel_path(path, channel), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool written = write(descriptor, event, size) == (ssize_t)size;
    close(descriptor);
    return written;
}
