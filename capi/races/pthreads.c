/* What orders POSIX threads, and those of C11. */
#define _GNU_SOURCE
#include "detector.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <threads.h>

__attribute__((visibility("default"))) void __real_free(void *);

struct start {
    void *(*routine)(void *), *argument;
    uintptr_t key;
};

static void *run_thread(void *block)
{
    struct start start = *(struct start *)block;
    __real_free(block);
    acquire(start.key);
    return start.routine(start.argument);
}

WRAP(int, pthread_create, (pthread_t * id, const pthread_attr_t *how, void *(*routine)(void *), void *argument))
{
    if (!detector->is_on)
        return __real_pthread_create(id, how, routine, argument);
    struct start *start = malloc(sizeof *start);
    if (!start)
        return EAGAIN;
    *start = (struct start){routine, argument, fresh_key()};
    threads_begin();
    release(start->key);
    int error = __real_pthread_create(id, how, run_thread, start);
    if (error)
        __real_free(start);
    return error;
}

WRAP(int, thrd_create, (thrd_t * id, thrd_start_t routine, void *argument))
{
    threads_begin();
    release(SPAWN);
    return __real_thrd_create(id, routine, argument);
}

#define ACQUIRES(name, parameters, ...) \
    WRAP(int, name, parameters) \
    { \
        int error = __real_##name(__VA_ARGS__); \
        if (error == 0 || error == EOWNERDEAD) \
            acquire((uintptr_t)it); \
        return error; \
    }

#define RELEASES(name, type) \
    WRAP(int, name, (type * it)) \
    { \
        release((uintptr_t)it); \
        return __real_##name(it); \
    }

#define WAITS(name, parameters, ...) \
    WRAP(int, name, parameters) \
    { \
        release((uintptr_t)mutex); \
        int error = __real_##name(__VA_ARGS__); \
        acquire((uintptr_t)mutex); \
        return error; \
    }

typedef const struct timespec *deadline;

/* A thread that ends releases its own id. */
ACQUIRES(pthread_join, (pthread_t it, void **result), it, result)
ACQUIRES(pthread_tryjoin_np, (pthread_t it, void **result), it, result)
ACQUIRES(pthread_timedjoin_np, (pthread_t it, void **result, deadline until), it, result, until)
ACQUIRES(thrd_join, (thrd_t it, int *result), it, result)

ACQUIRES(pthread_mutex_lock, (pthread_mutex_t * it), it)
ACQUIRES(pthread_mutex_trylock, (pthread_mutex_t * it), it)
ACQUIRES(pthread_mutex_timedlock, (pthread_mutex_t * it, deadline until), it, until)
RELEASES(pthread_mutex_unlock, pthread_mutex_t)
ACQUIRES(mtx_lock, (mtx_t * it), it)
ACQUIRES(mtx_trylock, (mtx_t * it), it)
ACQUIRES(mtx_timedlock, (mtx_t * it, deadline until), it, until)
RELEASES(mtx_unlock, mtx_t)
ACQUIRES(pthread_spin_lock, (pthread_spinlock_t * it), it)
ACQUIRES(pthread_spin_trylock, (pthread_spinlock_t * it), it)
RELEASES(pthread_spin_unlock, pthread_spinlock_t)
ACQUIRES(pthread_rwlock_rdlock, (pthread_rwlock_t * it), it)
ACQUIRES(pthread_rwlock_tryrdlock, (pthread_rwlock_t * it), it)
ACQUIRES(pthread_rwlock_timedrdlock, (pthread_rwlock_t * it, deadline until), it, until)
ACQUIRES(pthread_rwlock_wrlock, (pthread_rwlock_t * it), it)
ACQUIRES(pthread_rwlock_trywrlock, (pthread_rwlock_t * it), it)
ACQUIRES(pthread_rwlock_timedwrlock, (pthread_rwlock_t * it, deadline until), it, until)
RELEASES(pthread_rwlock_unlock, pthread_rwlock_t)
ACQUIRES(sem_wait, (sem_t * it), it)
ACQUIRES(sem_trywait, (sem_t * it), it)
ACQUIRES(sem_timedwait, (sem_t * it, deadline until), it, until)
RELEASES(sem_post, sem_t)

WAITS(pthread_cond_wait, (pthread_cond_t * it, pthread_mutex_t *mutex), it, mutex)
WAITS(pthread_cond_timedwait, (pthread_cond_t * it, pthread_mutex_t *mutex, deadline until), it, mutex, until)
WAITS(cnd_wait, (cnd_t * it, mtx_t *mutex), it, mutex)
WAITS(cnd_timedwait, (cnd_t * it, mtx_t *mutex, deadline until), it, mutex, until)

#if __GLIBC_PREREQ(2, 30)
ACQUIRES(pthread_mutex_clocklock, (pthread_mutex_t * it, clockid_t clock, deadline until), it, clock, until)
ACQUIRES(pthread_rwlock_clockrdlock, (pthread_rwlock_t * it, clockid_t clock, deadline until), it, clock, until)
ACQUIRES(pthread_rwlock_clockwrlock, (pthread_rwlock_t * it, clockid_t clock, deadline until), it, clock, until)
ACQUIRES(sem_clockwait, (sem_t * it, clockid_t clock, deadline until), it, clock, until)
WAITS(pthread_cond_clockwait, (pthread_cond_t * it, pthread_mutex_t *mutex, clockid_t clock, deadline until), it,
      mutex, clock, until)
#endif

WRAP(int, pthread_barrier_wait, (pthread_barrier_t * barrier))
{
    if (!detector->is_on)
        return __real_pthread_barrier_wait(barrier);
    release((uintptr_t)barrier);
    __real_pthread_barrier_wait(barrier);
    acquire((uintptr_t)barrier);
    /* Or a slow thread would acquire what a fast one releases at the next meeting. */
    return __real_pthread_barrier_wait(barrier);
}

THREAD_LOCAL struct once {
    void *control;
    void (*routine)(void);
} next_once;

static void run_once(void)
{
    struct once once = next_once;
    once.routine();
    release((uintptr_t)once.control);
}

WRAP(int, pthread_once, (pthread_once_t * control, void (*routine)(void)))
{
    next_once = (struct once){control, routine};
    int error = __real_pthread_once(control, run_once);
    acquire((uintptr_t)control);
    return error;
}

WRAP(void, call_once, (once_flag * control, void (*routine)(void)))
{
    next_once = (struct once){control, routine};
    __real_call_once(control, run_once);
    acquire((uintptr_t)control);
}
