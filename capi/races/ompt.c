/* What orders the threads and tasks of LLVM's OpenMP runtime, which tells a tool through OMPT.
 *
 * gcc has no omp-tools.h. The numbers and types here are those of OpenMP 5.0, chapter 4. */
#include "detector.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    ON_PARALLEL_BEGIN = 3,
    ON_PARALLEL_END = 4,
    ON_TASK_CREATE = 5,
    ON_TASK_SCHEDULE = 6,
    ON_IMPLICIT_TASK = 7,
    ON_MUTEX_RELEASED = 17,
    ON_SYNC_REGION = 23,
    ON_MUTEX_ACQUIRED = 27,
    ON_FLUSH = 29
};
enum { SCOPE_BEGIN = 1 };
enum { SYNC_TASKWAIT = 5, SYNC_TASKGROUP = 6, SYNC_REDUCTION = 7 };
enum { TASK_COMPLETE = 1, TASK_CANCEL = 3, TASK_DETACH = 4, TASK_EARLY_FULFILL = 5, TASK_LATE_FULFILL = 6 };
enum { TASKWAIT_COMPLETE = 8, TASK_IS_TASKWAIT = 0x10 };

/* Added to a team's key, and to a task's. */
enum { FORK = SPAWN + 1, TASKS, BARRIER };
enum { START, CHILDREN, DEPENDENCES };

typedef union {
    uint64_t value;
    void *pointer;
} tool_data;

struct task {
    uintptr_t key, parent, team;
    /* Barriers take turns with two keys, or a slow thread would acquire what a fast one releases at the next. */
    unsigned barriers;
    bool depends, has_begun;
};

void __tsan_atomic_thread_fence(int order);
__attribute__((visibility("default"))) void __real_free(void *);

static uintptr_t barrier_key(const struct task *task)
{
    return task->team + BARRIER + task->barriers % 2;
}

static void give(tool_data *data, struct task task)
{
    data->pointer = malloc(sizeof task);
    if (data->pointer)
        *(struct task *)data->pointer = task;
}

static void take(tool_data *data)
{
    __real_free(data->pointer);
    data->pointer = NULL;
}

static void parallel_begin(tool_data *task, const void *frame, tool_data *team, unsigned threads, int flags,
                           const void *code)
{
    (void)task, (void)frame, (void)threads, (void)flags, (void)code;
    team->value = fresh_key();
    threads_begin();
    release(team->value + FORK);
}

static void parallel_end(tool_data *team, tool_data *task, int flags, const void *code)
{
    (void)task, (void)flags, (void)code;
    acquire(team->value + BARRIER);
    acquire(team->value + BARRIER + 1);
}

static void implicit_task(int scope, tool_data *team, tool_data *task, unsigned threads, unsigned index, int flags)
{
    (void)threads, (void)index, (void)flags;
    if (scope != SCOPE_BEGIN) {
        take(task);
        return;
    }
    uintptr_t key = team ? team->value : 0;
    give(task, (struct task){.key = fresh_key(), .team = key, .has_begun = true});
    acquire(key + FORK);
}

static void sync_region(int kind, int scope, tool_data *team, tool_data *data, const void *code)
{
    (void)code;
    struct task *task = data ? data->pointer : NULL;
    if (!task || kind == SYNC_REDUCTION)
        return;
    if (kind == SYNC_TASKWAIT || kind == SYNC_TASKGROUP) {
        if (scope != SCOPE_BEGIN)
            acquire(kind == SYNC_TASKWAIT ? task->key + CHILDREN : task->team + TASKS);
    } else if (scope == SCOPE_BEGIN) {
        release(barrier_key(task));
    } else if (team) {
        /* Without a team, the region is long over and its thread is being woken for the next. */
        acquire(barrier_key(task));
        task->barriers++;
    }
}

static void task_create(tool_data *data, const void *frame, tool_data *child, int flags, int depends, const void *code)
{
    (void)frame, (void)code;
    const struct task *parent = data ? data->pointer : NULL;
    if (!parent)
        return;
    struct task task = {fresh_key(), parent->key, parent->team, parent->barriers, depends, false};
    task.depends |= (flags & TASK_IS_TASKWAIT) != 0;
    give(child, task);
    release(task.key + START);
}

static void task_schedule(tool_data *from, int status, tool_data *to)
{
    struct task *task = from ? from->pointer : NULL;
    if (status == TASK_EARLY_FULFILL || status == TASK_LATE_FULFILL)
        return;
    if (task && status == TASKWAIT_COMPLETE) {
        acquire(task->parent + DEPENDENCES);
        take(from);
    } else if (task && (status == TASK_COMPLETE || status == TASK_CANCEL || status == TASK_DETACH)) {
        if (task->depends)
            release(task->parent + DEPENDENCES);
        release(task->parent + CHILDREN);
        release(task->team + TASKS);
        release(barrier_key(task));
        take(from);
    } else if (task) {
        /* An untied task may go on on another thread. */
        release(task->key + START);
    }
    task = to ? to->pointer : NULL;
    if (task) {
        acquire(task->key + START);
        /* It depends on some of its siblings that have ended. */
        if (task->depends && !task->has_begun)
            acquire(task->parent + DEPENDENCES);
        task->has_begun = true;
    }
}

/* The runtime tells of a release only after it, so the next holder waits here until that has been recorded. */
#define HANDOVERS 1021
#define MOST_NAPS 20000
static uint64_t handovers[HANDOVERS];

static void mutex_acquired(int kind, uint64_t lock, const void *code)
{
    (void)kind, (void)code;
    uint64_t *holder = &handovers[lock % HANDOVERS];
    /* A lock that was made anew while it was held has no release to wait for. */
    for (int naps = 0; naps < MOST_NAPS && __atomic_load_n(holder, __ATOMIC_ACQUIRE) == lock; naps++)
        usleep(50);
    __atomic_store_n(holder, lock, __ATOMIC_RELAXED);
    acquire(lock);
}

static void mutex_released(int kind, uint64_t lock, const void *code)
{
    (void)kind, (void)code;
    release(lock);
    __atomic_compare_exchange_n(&handovers[lock % HANDOVERS], &lock, 0, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

static void flush(tool_data *thread, const void *code)
{
    (void)thread, (void)code;
    __tsan_atomic_thread_fence(__ATOMIC_SEQ_CST);
}

typedef void (*callback)(void);

static int initialize(callback (*look_up)(const char *), int device, tool_data *data)
{
    (void)device, (void)data;
    int (*set)(int, callback) = (int (*)(int, callback))look_up("ompt_set_callback");
    set(ON_PARALLEL_BEGIN, (callback)parallel_begin);
    set(ON_PARALLEL_END, (callback)parallel_end);
    set(ON_IMPLICIT_TASK, (callback)implicit_task);
    set(ON_SYNC_REGION, (callback)sync_region);
    set(ON_TASK_CREATE, (callback)task_create);
    set(ON_TASK_SCHEDULE, (callback)task_schedule);
    set(ON_MUTEX_ACQUIRED, (callback)mutex_acquired);
    set(ON_MUTEX_RELEASED, (callback)mutex_released);
    set(ON_FLUSH, (callback)flush);
    return 1;
}

static void finalize(tool_data *data)
{
    (void)data;
}

/* The runtime looks for this name, perhaps before shmem_init has read the settings. */
__attribute__((visibility("default"), weak)) void *ompt_start_tool(unsigned version, const char *runtime)
{
    static struct {
        int (*initialize)(callback (*)(const char *), int, tool_data *);
        void (*finalize)(tool_data *);
        tool_data data;
    } tool = {initialize, finalize, {0}};
    (void)version, (void)runtime;
    return getenv("SHMEM_RACES") ? &tool : NULL;
}

/* `oshcc --races` names this, so that the linker takes this file though the runtime has an ompt_start_tool too. */
const char oneside_races_ompt;
