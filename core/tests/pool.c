/* The pool runs every share exactly once, whoever is calling and however the workers lag. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runtime/pool.h"
#include "runtime/processor.h"

enum { MOST_SHARES = 70, CALLERS = 3 };

static atomic_int failures;

static void expect(int condition, const char *what)
{
    if (!condition && atomic_fetch_add(&failures, 1) < 10)
        fprintf(stderr, "failed: %s\n", what);
}

/* Plain memory, so that ThreadSanitizer sees a missing hand-over. */
typedef struct {
    int round;
    int *results;
} Job;

static void count_share(const sf_run *run, const void *context, sf_int32 share, sf_int32 count)
{
    const Job *job = context;
    volatile float tiny = 1e-30F, scale = 1e-10F;
    expect(tiny * scale == 0, "denormals are flushed");
    expect(run->thread_count == 1 && share < count, "a task sees one thread");
    run->workspace[SF_WORKSPACE_BYTES - 1] = (char)share;
    job->results[share] += job->round;
}

static void nest(const sf_run *run, const void *context, sf_int32 share, sf_int32 count)
{
    const Job *outer = context;
    (void)count;
    run->parallel(run, count_share, &(Job){outer->round, outer->results + 2 * share}, 2);
}

static void lead_team(const sf_run *run, const void *context, sf_int32 share, sf_int32 count)
{
    const Job *outer = context;
    expect(run->thread_count == MOST_SHARES / count, "a leader sees its team");
    for (int step = 0; step < 2; step++)
        run->parallel(run, count_share, &(Job){1, outer->results + share * run->thread_count},
                      run->thread_count);
}

static void test_teams(void)
{
    sf_run run = {.thread_count = MOST_SHARES, .parallel = pool_parallel};
    run.workspace = malloc(SF_WORKSPACE_BYTES);
    processor_flush_denormals();
    for (int teams = 1; teams <= MOST_SHARES; teams += 3) {
        int results[MOST_SHARES] = {0};
        pool_in_teams(&run, lead_team, &(Job){0, results}, teams);
        for (int i = 0; i < MOST_SHARES; i++)
            expect(results[i] == (i < MOST_SHARES / teams * teams ? 2 : 0), "teams run each share");
    }
    free(run.workspace);
}

static void run_rounds(int rounds, int share_count, long pause_ns)
{
    sf_run run = {.thread_count = share_count, .parallel = pool_parallel};
    run.workspace = malloc(SF_WORKSPACE_BYTES);
    processor_flush_denormals();
    for (int round = 1; round <= rounds; round++) {
        int results[2 * MOST_SHARES] = {0};
        int nested = round % 5 == 0;
        pool_parallel(&run, nested ? nest : count_share, &(Job){round, results}, share_count);
        for (int i = 0; i < 2 * MOST_SHARES; i++)
            expect(results[i] == (i < share_count << nested ? round : 0), "each share runs once");
        if (pause_ns)
            nanosleep(&(struct timespec){.tv_nsec = pause_ns}, NULL);
    }
    free(run.workspace);
}

static void *call_from_thread(void *unused)
{
    run_rounds(2000, 3, 0);
    return unused;
}

static void test_concurrent_callers(void)
{
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        pthread_create(&callers[i], NULL, call_from_thread, NULL);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
}

static atomic_int worker_has_begun;

/* Share 0 holds the caller until a worker takes share 1, which then outlasts the caller's spin. */
static void lag(const sf_run *run, const void *context, sf_int32 share, sf_int32 count)
{
    if (share == 1)
        worker_has_begun = 1;
    for (int waited = 0; !worker_has_begun && waited < 10000; waited++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    expect(worker_has_begun, "a worker takes a share");
    if (share == 1)
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    count_share(run, context, share, count);
}

static void test_late_worker(void)
{
    int results[2] = {0};
    sf_run run = {.thread_count = 2, .workspace = malloc(SF_WORKSPACE_BYTES)};
    worker_has_begun = 0;
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL); /* Outlast any pause of the pool. */
    pool_parallel(&run, lag, &(Job){1, results}, 2);
    expect(results[0] == 1 && results[1] == 1, "the caller waits for a late worker");
    free(run.workspace);
}

/* ThreadSanitizer does not follow threads that start after a fork, nor does qemu-user. */
static void test_fork(void)
{
#if !defined(__SANITIZE_THREAD__) && defined(__x86_64__)
    pid_t child = fork();
    if (child == 0) {
        test_late_worker();
        run_rounds(200, 2, 0);
        _exit(failures != 0);
    }
    int status = 1;
    waitpid(child, &status, 0);
    expect(status == 0, "a child of fork has a pool");
#endif
}

int main(void)
{
    run_rounds(5000, 2, 0);
    run_rounds(40, 3, 600000); /* The workers fall asleep between rounds. */
    test_concurrent_callers();
    test_teams();
    test_late_worker();
    test_fork();
    run_rounds(10, MOST_SHARES, 0); /* More shares than the pool has workers. */
    return failures != 0;
}
