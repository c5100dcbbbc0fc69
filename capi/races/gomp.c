/* What orders the threads and tasks of gcc's OpenMP runtime. */
#include "detector.h"

typedef void (*body)(void *);

/* Added to a team's key, which is 0 outside any region. SPAWN is left out. */
enum { FORK = SPAWN + 1, JOIN, ORDERED, TASKS, BARRIER };
enum { TASK_DEPENDS = 1 << 3, TASK_HAS_NO_GROUP = 1 << 11, TASK_REDUCES = 1 << 12, TASK_DETACHES = 1 << 13 };

__attribute__((visibility("default"))) int omp_get_thread_num(void), omp_get_num_threads(void);
__attribute__((visibility("default"))) void *__real_memcpy(void *, const void *, size_t);

/* What a thread is doing. Each team and each parent of tasks has keys of its own. */
THREAD_LOCAL struct role {
    uintptr_t team, children;
    /* Barriers take turns with two keys, or a slow thread would acquire what a fast one releases at the next. */
    unsigned barriers;
    unsigned sections, next_section;
} role;

static uintptr_t barrier_key(void)
{
    return role.team + BARRIER + role.barriers % 2;
}

struct region {
    /* The runtime reads the description of task reductions here. */
    uintptr_t first_word;
    body run;
    void *data;
    uintptr_t team;
    unsigned sections;
};

static void run_region(void *argument)
{
    const struct region *region = argument;
    struct role outer = role;
    role = (struct role){region->team, 0, 0, region->sections, 0};
    acquire(role.team + FORK);
    region->run(region->data);
    release(role.team + JOIN);
    role = outer;
}

static struct region fork_region(body run, void *data, unsigned sections)
{
    struct region region = {0, run, data, fresh_key(), sections};
    threads_begin();
    release(region.team + FORK);
    return region;
}

static void join_region(const struct region *region)
{
    acquire(region->team + JOIN);
    acquire(region->team + TASKS);
}

#define PARALLEL(name, sections, parameters, ...) \
    WRAP(void, name, parameters) \
    { \
        struct region region = fork_region(run, data, sections); \
        __real_##name(run_region, &region, threads, __VA_ARGS__); \
        join_region(&region); \
    }
#define CHUNKED_LOOP(kind) \
    PARALLEL(GOMP_parallel_loop_##kind, 0, \
             (body run, void *data, unsigned threads, long start, long end, long step, long chunk, unsigned flags), \
             start, end, step, chunk, flags)
#define RUNTIME_LOOP(kind) \
    PARALLEL(GOMP_parallel_loop_##kind, 0, \
             (body run, void *data, unsigned threads, long start, long end, long step, unsigned flags), start, end, \
             step, flags)

PARALLEL(GOMP_parallel, 0, (body run, void *data, unsigned threads, unsigned flags), flags)
PARALLEL(GOMP_parallel_sections, count, (body run, void *data, unsigned threads, unsigned count, unsigned flags),
         count, flags)
CHUNKED_LOOP(static)
CHUNKED_LOOP(dynamic)
CHUNKED_LOOP(guided)
CHUNKED_LOOP(nonmonotonic_dynamic)
CHUNKED_LOOP(nonmonotonic_guided)
RUNTIME_LOOP(runtime)
RUNTIME_LOOP(nonmonotonic_runtime)
RUNTIME_LOOP(maybe_nonmonotonic_runtime)

WRAP(unsigned, GOMP_parallel_reductions, (body run, void *data, unsigned threads, unsigned flags))
{
    struct region region = fork_region(run, data, 0);
    region.first_word = *(uintptr_t *)data;
    threads = __real_GOMP_parallel_reductions(run_region, &region, threads, flags);
    join_region(&region);
    return threads;
}

static void pass_barrier(void)
{
    acquire(barrier_key());
    role.barriers++;
}

#define MEETS(name) \
    WRAP(void, name, (void)) \
    { \
        release(barrier_key()); \
        __real_##name(); \
        pass_barrier(); \
    } \
    WRAP(bool, name##_cancel, (void)) \
    { \
        release(barrier_key()); \
        bool is_cancelled = __real_##name##_cancel(); \
        pass_barrier(); \
        return is_cancelled; \
    }

MEETS(GOMP_barrier)
MEETS(GOMP_loop_end)
MEETS(GOMP_sections_end)

WRAP(void *, GOMP_single_copy_start, (void))
{
    release(barrier_key());
    void *data = __real_GOMP_single_copy_start();
    if (data)
        pass_barrier();
    return data;
}

WRAP(void, GOMP_single_copy_end, (void *data))
{
    release(barrier_key());
    __real_GOMP_single_copy_end(data);
    pass_barrier();
}

/* Sections are dealt out in turn. If the first thread to come took them all, that would hide their races. */
WRAP(unsigned, GOMP_sections_next, (void))
{
    if (!role.sections || !detector->is_on)
        return __real_GOMP_sections_next();
    role.next_section += role.next_section ? omp_get_num_threads() : omp_get_thread_num() + 1;
    if (role.next_section <= role.sections)
        return role.next_section;
    return role.sections = role.next_section = 0;
}

WRAP(unsigned, GOMP_sections_start, (unsigned count))
{
    unsigned first = __real_GOMP_sections_start(count);
    role.sections = detector->is_on ? count : 0;
    role.next_section = 0;
    return role.sections ? __wrap_GOMP_sections_next() : first;
}

#define EXCLUDES(start, end, key, parameters, ...) \
    WRAP(void, start, parameters) \
    { \
        __real_##start(__VA_ARGS__); \
        acquire((uintptr_t)(key)); \
    } \
    WRAP(void, end, parameters) \
    { \
        release((uintptr_t)(key)); \
        __real_##end(__VA_ARGS__); \
    }

EXCLUDES(GOMP_critical_start, GOMP_critical_end, __real_GOMP_critical_start, (void), )
EXCLUDES(GOMP_atomic_start, GOMP_atomic_end, __real_GOMP_atomic_start, (void), )
EXCLUDES(GOMP_ordered_start, GOMP_ordered_end, role.team + ORDERED, (void), )
EXCLUDES(GOMP_critical_name_start, GOMP_critical_name_end, name, (void **name), name)

/* Fortran's names end with an underscore. */
#define LOCK(kind) \
    EXCLUDES(omp_set_##kind, omp_unset_##kind, it, (void *it), it) \
    WRAP(int, omp_test_##kind, (void *it)) \
    { \
        int depth = __real_omp_test_##kind(it); \
        if (depth) \
            acquire((uintptr_t)it); \
        return depth; \
    }

LOCK(lock)
LOCK(nest_lock)
LOCK(lock_)
LOCK(nest_lock_)

/* It comes before a task's own data, in the block that the runtime keeps for that. */
struct task {
    /* The runtime uses the first words of a task's data for a loop's bounds, a reduction or an event. */
    uintptr_t first_words[3];
    body run;
    void (*copy)(void *, void *);
    void *data;
    size_t len, offset;
    uintptr_t key, barrier;
    struct role parent;
    bool depends, is_loop, detaches;
};

static void copy_task(void *to, void *from)
{
    const struct task *task = from;
    *(struct task *)to = *task;
    if (task->detaches && task->len >= sizeof(uintptr_t))
        *(uintptr_t *)task->data = task->first_words[0];
    if (task->copy)
        task->copy((char *)to + task->offset, task->data);
    else if (task->len > 0)
        __real_memcpy((char *)to + task->offset, task->data, task->len);
    release(task->key);
}

static void run_task(void *block)
{
    const struct task *task = block;
    void *data = (char *)block + task->offset;
    struct role outer = role;
    role = task->parent;
    role.children = 0;
    acquire(task->key);
    /* It depends on some of its siblings that have ended. */
    if (task->depends)
        acquire(task->parent.children + 1);
    if (task->is_loop)
        __real_memcpy(data, task->first_words, 2 * sizeof(uintptr_t));
    task->run(data);
    if (task->depends)
        release(task->parent.children + 1);
    release(task->parent.children);
    release(task->parent.team + TASKS);
    release(task->barrier);
    forget(data, task->len);
    role = outer;
}

static struct task new_task(body run, void *data, void (*copy)(void *, void *), long len, long align)
{
    role.children = role.children ? role.children : fresh_key();
    size_t offset = (sizeof(struct task) + align - 1) / align * align;
    return (struct task){.run = run, .copy = copy, .data = data, .len = len, .offset = offset, .key = fresh_key(),
                         .barrier = barrier_key(), .parent = role};
}

static long task_alignment(long align)
{
    return align > (long)sizeof(uintptr_t) ? align : (long)sizeof(uintptr_t);
}

WRAP(void, GOMP_task, (body run, void *data, void (*copy)(void *, void *), long len, long align, bool is_deferred,
                       unsigned flags, void **depend, int priority, void *event))
{
    if (!detector->is_on) {
        __real_GOMP_task(run, data, copy, len, align, is_deferred, flags, depend, priority, event);
        return;
    }
    struct task task = new_task(run, data, copy, len, align);
    task.depends = flags & TASK_DEPENDS;
    task.detaches = flags & TASK_DETACHES;
    __real_GOMP_task(run_task, &task, copy_task, task.offset + len, task_alignment(align), is_deferred, flags, depend,
                     priority, event);
}

#define TASKLOOP(name, bound) \
    WRAP(void, name, (body run, void *data, void (*copy)(void *, void *), long len, long align, unsigned flags, \
                      unsigned long tasks, int priority, bound start, bound end, bound step)) \
    { \
        struct task task = new_task(run, data, copy, len, align); \
        task.is_loop = true; \
        task.first_words[2] = flags & TASK_REDUCES ? ((uintptr_t *)data)[2] : 0; \
        __real_##name(run_task, &task, copy_task, task.offset + len, task_alignment(align), flags, tasks, priority, \
                      start, end, step); \
        if (!(flags & TASK_HAS_NO_GROUP)) \
            acquire(role.team + TASKS); \
    }

TASKLOOP(GOMP_taskloop, long)
TASKLOOP(GOMP_taskloop_ull, unsigned long long)

WRAP(void, GOMP_taskwait, (void))
{
    __real_GOMP_taskwait();
    acquire(role.children);
}

WRAP(void, GOMP_taskwait_depend, (void **depend))
{
    __real_GOMP_taskwait_depend(depend);
    acquire(role.children + 1);
}

WRAP(void, GOMP_taskgroup_end, (void))
{
    __real_GOMP_taskgroup_end();
    acquire(role.team + TASKS);
}
