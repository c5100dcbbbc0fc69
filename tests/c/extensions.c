/* The shmemx_ calls. With no argument, every case, in two lives of the library; otherwise the one named. */
#include "common.h"

#include <shmemx.h>
#include <stdatomic.h>

static int me, npes, next, previous;

static void fill(unsigned char *bytes, size_t size, int pe)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)(i * 7 + i / 251 + (size_t)pe);
}

static void messages(void)
{
    static const size_t sizes[] = {0, 1, 4 * KIB, 16 * KIB + 1, MIB};
    unsigned char *sources[] = {malloc(MIB), shmem_malloc(MIB)}, *dest = malloc(MIB + 1), *wanted = malloc(MIB);
    fill(wanted, MIB, previous);
    for (size_t round = 0; round < 4 * COUNT_OF(sizes); round++) {
        size_t size = sizes[round / 4];
        unsigned char *source = sources[round % 2];
        shmemx_request_t request = SHMEMX_REQUEST_NULL;
        shmemx_status_t status;
        fill(source, size, me);
        memset(dest, 0xee, size + 1);
        if (round & 2) {
            shmemx_recv_nbi(dest, MIB, round, previous, &request);
            REQUIRE(shmemx_request_test(&request, &status) == SHMEMX_PENDING);
            shmem_barrier_all();
            REQUIRE(shmemx_send(source, size, round, next) == SHMEMX_OK);
            REQUIRE(shmemx_request_wait(&request, &status) == SHMEMX_OK);
        } else {
            shmemx_send_nbi(source, size, round, next, &request);
            shmem_barrier_all();
            REQUIRE(shmemx_recv(dest, MIB, SHMEMX_ANY_TAG, SHMEMX_ANY_PE, &status) == SHMEMX_OK);
            REQUIRE(shmemx_request_wait(&request, NULL) == SHMEMX_OK);
        }
        REQUIRE(request == SHMEMX_REQUEST_NULL && shmemx_request_wait(&request, NULL) == SHMEMX_EMPTY);
        REQUIRE(status.pe == previous && status.tag == round && status.size == size && status.lost == 0);
        REQUIRE(memcmp(dest, wanted, size) == 0 && dest[size] == 0xee);
        shmem_barrier_all();
    }
    shmem_free(sources[1]);
    free(sources[0]), free(dest), free(wanted);
}

static void multi_receive(void)
{
    char buffer[] = "..........#";
    shmemx_request_t request;
    shmemx_status_t status;
    shmemx_recv_multi(buffer, 10, 2, 5, SHMEMX_ANY_PE, &request);
    shmemx_send("abc", 3, 5, next), shmemx_send("defg", 4, 5, next), shmemx_send("hijkl", 5, 5, next);
    REQUIRE(shmemx_request_wait(&request, &status) == SHMEMX_OK && status.offset == 0 && status.size == 3);
    REQUIRE(shmemx_request_wait(&request, &status) == SHMEMX_OK && status.offset == 3 && status.size == 4);
    REQUIRE(shmemx_request_wait(&request, &status) == SHMEMX_TRUNCATED && status.size == 3 && status.lost == 2);
    REQUIRE(request == SHMEMX_REQUEST_NULL && same(buffer, "abcdefghij#"));
    shmemx_recv_nbi(buffer, 10, 6, me, &request);
    shmemx_request_cancel(request);
    REQUIRE(shmemx_request_wait(&request, &status) == SHMEMX_EMPTY && request == SHMEMX_REQUEST_NULL);
}

/* A context numbers PEs by its team, and a message stays in its team. */
static void teams(void)
{
    shmem_team_t reversed;
    shmem_ctx_t ctx;
    shmemx_status_t status;
    int got, in_world = -1;
    REQUIRE(shmem_team_split_strided(SHMEM_TEAM_WORLD, npes - 1, -1, npes, NULL, 0, &reversed) == 0);
    REQUIRE(shmem_team_create_ctx(reversed, 0, &ctx) == 0);
    shmemx_send(&in_world, sizeof in_world, 1, next);
    shmemx_ctx_send(ctx, &me, sizeof me, 1, npes - 1 - next);
    shmemx_ctx_recv(ctx, &got, sizeof got, 1, SHMEMX_ANY_PE, &status);
    REQUIRE(got == previous && status.pe == npes - 1 - previous);
    REQUIRE(shmemx_recv(&got, sizeof got, 1, previous, NULL) == SHMEMX_OK && got == -1);
    shmem_team_destroy(reversed);
}

static void counters(void)
{
    static shmemx_counter_t touched;
    static long word;
    long value = me;
    shmem_ctx_t ctx;
    REQUIRE(shmem_ctx_create(SHMEMX_CTX_COUNTING, &ctx) == 0);
    shmem_ctx_long_p(ctx, &word, 1, next);
    shmem_ctx_long_atomic_add(ctx, &word, 2, next);
    REQUIRE(shmem_ctx_long_atomic_fetch(ctx, &word, next) == 3);
    shmemx_ctx_putmem_counted(ctx, &word, &value, sizeof word, &touched, next);
    shmemx_ctx_getmem_counted(ctx, &value, &word, sizeof word, &touched, next);
    shmemx_getmem_counted(&value, &word, sizeof word, &touched, next);
    shmemx_ctx_send(ctx, &value, sizeof value, 0, me);
    REQUIRE(shmemx_ctx_recv(ctx, &value, 1, 0, me, NULL) == SHMEMX_TRUNCATED);
    const uint64_t completed[] = {2, 3, 1, 0};
    for (int operation = SHMEMX_COUNT_READS; operation <= SHMEMX_COUNT_RECEIVES; operation++) {
        shmemx_counter_t *counter = shmemx_ctx_counter(ctx, operation);
        REQUIRE(shmemx_counter_read(counter) == completed[operation]);
        REQUIRE(shmemx_counter_failures(counter) == (operation == SHMEMX_COUNT_RECEIVES));
    }
    REQUIRE(shmemx_counter_wait(shmemx_ctx_counter(ctx, SHMEMX_COUNT_RECEIVES), 1) == SHMEMX_FAILED);
    REQUIRE(shmemx_counter_wait(&touched, 3) == SHMEMX_OK && word == previous);
    shmem_barrier_all();
    REQUIRE(shmemx_counter_read(&touched) == 3);
    shmemx_counter_reset(&touched);
    REQUIRE(shmemx_counter_read(&touched) == 0);
    shmem_ctx_destroy(ctx);
}

/* A value goes round the ring while every PE stays out of the library. */
static void triggers(void)
{
    static shmemx_counter_t arrived;
    static volatile long relay, back;
    shmemx_request_t request;
    const long value = 42;
    relay = back = 0;
    shmemx_putmem_triggered((void *)(next ? &relay : &back), (void *)&relay, sizeof relay, next ? &arrived : NULL,
                            next, &arrived, 1, &request);
    REQUIRE(shmemx_request_test(&request, NULL) == SHMEMX_PENDING);
    shmem_barrier_all();
    if (me == 0) {
        shmemx_putmem_counted((void *)&relay, &value, sizeof value, &arrived, 0);
        while (back != value)
            nap_us(200);
    }
    shmem_barrier_all();
    REQUIRE(shmemx_request_wait(&request, NULL) == SHMEMX_OK && relay == value);
    shmemx_counter_reset(&arrived);
}

static void doubler(shmemx_am_token_t token, const void *payload, size_t size, int pe, void *replies)
{
    long twice = 2 * *(const long *)payload;
    REQUIRE(size == sizeof twice && pe >= 0 && pe < npes);
    for (intptr_t i = 0; i < (intptr_t)replies; i++)
        shmemx_am_reply(token, 1, &twice, sizeof twice);
}

static void adder(shmemx_am_token_t token, const void *payload, size_t size, int pe, void *total)
{
    (void)token, (void)size, (void)pe;
    atomic_fetch_add((atomic_long *)total, *(const long *)payload);
}

static void ask_everyone(intptr_t replies)
{
    atomic_long total = 0;
    shmemx_am_register(0, doubler, (void *)replies);
    shmemx_am_register(1, adder, &total);
    shmem_barrier_all();
    for (long pe = 0; pe < npes; pe++)
        shmemx_am_request(0, &(long){pe + 1}, sizeof pe, (int)pe);
    shmemx_am_quiet();
    REQUIRE(total == replies * npes * (npes + 1));
    shmem_barrier_all();
}

static void active_messages(void)
{
    ask_everyone(1);
    ask_everyone(0);
}

static void forward(shmemx_mailbox_t mailbox, const void *items, size_t count, int pe, void *handled)
{
    const int(*item)[3] = (const int(*)[3])items;
    for (size_t i = 0; i < count; i++, ++*(long *)handled) {
        REQUIRE(item[i][1] == pe && pe == previous);
        if (item[i][0] > 0)
            shmemx_mailbox_send(mailbox, (int[3]){item[i][0] - 1, me, 0}, next);
    }
}

static void mailboxes(void)
{
    shmemx_mailbox_t mailbox;
    long handled = 0;
    shmemx_mailbox_create(SHMEM_TEAM_WORLD, sizeof(int[3]), forward, &handled, &mailbox);
    for (long round = 1; round <= 2; round++) {
        for (int i = 0; i < 10000; i++)
            shmemx_mailbox_send(mailbox, (int[3]){2, me, 0}, next);
        shmemx_mailbox_finish(mailbox);
        REQUIRE(handled == round * 30000);
    }
    shmemx_mailbox_destroy(mailbox);
}

/* None of this may show in the library's next life. */
static void leftovers(void)
{
    static shmemx_counter_t never;
    static char bytes[64 * KIB];
    shmemx_request_t request;
    shmemx_send(bytes, 1, 99, next), shmemx_send(bytes, sizeof bytes, 99, next);
    shmemx_recv_nbi(bytes, 1, 0, SHMEMX_ANY_PE, &request);
    shmemx_putmem_triggered(bytes, bytes + 1, 1, NULL, next, &never, 1, &request);
}

/* Under injected errors: a counting context counts them, and the job goes on. */
static void failures(void)
{
    /* Short puts travel as commands, which are sent again rather than failed. */
    static char block[32 * KIB];
    shmem_ctx_t ctx;
    REQUIRE(shmem_ctx_create(SHMEMX_CTX_COUNTING, &ctx) == 0);
    for (size_t i = 0; i < 100; i++)
        shmem_ctx_putmem(ctx, block, block, sizeof block, next);
    shmemx_counter_t *writes = shmemx_ctx_counter(ctx, SHMEMX_COUNT_WRITES);
    REQUIRE(shmemx_counter_failures(writes) > 0);
    REQUIRE(shmemx_counter_read(writes) + shmemx_counter_failures(writes) == 100);
}

static void sleeper(shmemx_am_token_t token, const void *payload, size_t size, int pe, void *arg)
{
    (void)token, (void)payload, (void)size, (void)pe, (void)arg;
    nap_us(500000);
}

/* A slow handler is no deadlock, and a put that nothing triggers does not hide one. */
static void deadlock(void)
{
    static shmemx_counter_t never;
    shmemx_request_t request;
    shmemx_am_register(0, sleeper, NULL);
    shmem_barrier_all();
    shmemx_am_request(0, NULL, 0, next), shmemx_am_quiet();
    shmemx_putmem_triggered(NULL, NULL, 0, &never, next, &never, 1, &request);
    shmemx_counter_wait(&never, 1);
}

static void misuse(const char *what)
{
    char byte;
    shmemx_request_t request;
    if (same(what, "two replies"))
        ask_everyone(2);
    if (same(what, "deadlock"))
        deadlock();
    if (same(what, "no handler"))
        shmemx_am_request(7, NULL, 0, next), shmemx_am_quiet();
    if (same(what, "no counters"))
        shmemx_ctx_counter(SHMEM_CTX_DEFAULT, SHMEMX_COUNT_READS);
    if (same(what, "no minimum"))
        shmemx_recv_multi(&byte, 1, 0, 0, 0, &request);
    if (same(what, "no such PE"))
        shmemx_send(&byte, 1, 0, npes);
    if (same(what, "pinned")) {
        shmemx_counter_t *trigger = shmem_calloc(1, sizeof *trigger);
        shmemx_putmem_triggered(NULL, NULL, 0, NULL, next, trigger, 1, &request);
        shmem_free(trigger);
    }
}

int main(int argc, char **argv)
{
    void (*const cases[])(void) = {messages, multi_receive,   teams,     counters,
                                   triggers, active_messages, mailboxes, leftovers};
    for (int life = 0; life < (argc > 1 ? 1 : 2); life++) {
        shmem_init();
        me = shmem_my_pe(), npes = shmem_n_pes(), next = (me + 1) % npes, previous = (me + npes - 1) % npes;
        for (size_t i = 0; argc == 1 && i < COUNT_OF(cases); i++)
            cases[i](), shmem_barrier_all();
        if (argc > 1)
            same(argv[1], "failures") ? failures() : misuse(argv[1]);
        shmem_finalize();
    }
    printf("PE %d\n", me);
    return 0;
}
