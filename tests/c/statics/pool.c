/* A library whose constructor starts a thread, as OpenBLAS does, and has a fork handler write the program's statics. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

extern int prepared, in_child;

static void *idle(void *unused)
{
    pause();
    return unused;
}

static void prepare(void)
{
    prepared = 1;
}

static void mark(void)
{
    in_child = 1;
}

__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    pthread_atfork(prepare, NULL, mark);
    if (!getenv("POOL_IS_EMPTY"))
        pthread_create(&thread, NULL, idle, NULL);
}
