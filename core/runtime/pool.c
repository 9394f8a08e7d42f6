#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/processor.h"

enum {
    MAX_WORKERS = 1023,
    STACK_BYTES = 8 << 20,
    SPINS_PER_CLOCK_READ = 32,
    /* In nanoseconds: a waiting thread spins, then offers its core to others, then sleeps. */
    YIELD_AFTER = 30000,
    SLEEP_AFTER = 300000,
    NAP = 50000,
    /* A worker this much later than the caller has probably lost its core. */
    LATE = 1000000,
    LONGEST_PAUSE = 40000000,
};

/* The caller moves IDLE to POSTED. Whoever first moves it on from POSTED runs the share. */
enum { IDLE, POSTED, RUNNING };

typedef struct {
    const sf_run *run;
    sf_task task;
    const void *context;
    sf_int32 share_count, team_size;
    sf_int32 first_helper, helper_count; /* the workers that it may use */
} Job;

typedef struct {
    /* A hand-over touches this one cache line. */
    alignas(128) atomic_int state;
    atomic_bool asleep;
    sf_int32 share;
    Job job;
    char *workspace;

    alignas(128) pthread_mutex_t mutex;
    pthread_cond_t woken;
} Worker;

static struct {
    atomic_bool taken; /* whoever sets this owns the other fields */
    sf_int32 worker_count;
    _Atomic int64_t paused_until; /* the leader of any team may set it */
    Worker workers[MAX_WORKERS];
} pool;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Returns false if the worker has not reached `state` by the time to sleep. */
static bool spin_until(Worker *worker, int state)
{
    for (int64_t began = 0;;) {
        for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
            if (atomic_load_explicit(&worker->state, memory_order_acquire) == state)
                return true;
            processor_relax();
        }
        int64_t time = now();
        began = began ? began : time;
        if (time - began > SLEEP_AFTER)
            return false;
        if (time - began > YIELD_AFTER)
            sched_yield();
    }
}

static bool claim(Worker *worker, int next)
{
    int expected = POSTED;
    return atomic_compare_exchange_strong(&worker->state, &expected, next);
}

/* It wakes even if the caller has taken the share back, so as to be spinning for the next. */
static void sleep_until_woken(Worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    atomic_store(&worker->asleep, true);
    while (atomic_load(&worker->asleep) && atomic_load(&worker->state) != POSTED)
        pthread_cond_wait(&worker->woken, &worker->mutex);
    atomic_store(&worker->asleep, false);
    pthread_mutex_unlock(&worker->mutex);
}

static void wake(Worker *worker)
{
    if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false)) {
        pthread_mutex_lock(&worker->mutex);
        pthread_mutex_unlock(&worker->mutex);
        pthread_cond_signal(&worker->woken);
    }
}

static Worker *leader_of(const Job *job, sf_int32 share)
{
    return &pool.workers[job->first_helper + share * job->team_size - 1];
}

static void run_share(const Job *job, sf_int32 share, char *workspace)
{
    sf_int32 before = share * job->team_size, left = job->helper_count - before;
    sf_run view = *job->run;
    view.workspace = workspace;
    view.thread_count = job->team_size;
    view.first_helper = job->first_helper + before;
    view.helper_count = left < 0 ? 0 : left < job->team_size ? left : job->team_size - 1;
    job->task(&view, job->context, share, job->share_count);
}

static void *work(void *argument)
{
    Worker *worker = argument;
    processor_flush_denormals();
    for (;;) {
        if (!spin_until(worker, POSTED)) {
            sleep_until_woken(worker);
        } else if (claim(worker, RUNNING)) {
            run_share(&worker->job, worker->share, worker->workspace);
            atomic_store_explicit(&worker->state, IDLE, memory_order_release);
        }
    }
    return NULL;
}

/* A child of fork has none of our threads. It starts its own, with the same workspaces. */
static void forget_workers(void)
{
    pool.worker_count = 0;
    atomic_store(&pool.taken, false);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}

static bool start_worker(Worker *worker)
{
    if (!worker->workspace)
        worker->workspace = aligned_alloc(SF_ALIGNMENT, SF_WORKSPACE_BYTES);
    pthread_attr_t attributes;
    if (!worker->workspace || pthread_attr_init(&attributes) != 0)
        return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    atomic_store(&worker->state, IDLE);
    atomic_store(&worker->asleep, false);
    pthread_mutex_init(&worker->mutex, NULL);
    pthread_cond_init(&worker->woken, NULL);

    /* Workers inherit this mask, which leaves Ctrl-C to the script's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, work, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

/* Returns how many workers, of those wanted, may be given a share. */
static sf_int32 muster(sf_int32 wanted)
{
    if (pool.paused_until) {
        if (now() < pool.paused_until)
            return 0;
        pool.paused_until = 0;
    }
    while (pool.worker_count < wanted && pool.worker_count < MAX_WORKERS &&
           start_worker(&pool.workers[pool.worker_count]))
        pool.worker_count++;
    return wanted < pool.worker_count ? wanted : pool.worker_count;
}

/* When other threads keep taking a worker's core in mid-share, every step would wait for the
 * scheduler. So after a long wait the callers work alone for a while. */
static void await(Worker *worker, int64_t own_share_began)
{
    if (spin_until(worker, IDLE))
        return;
    int64_t began = now();
    while (atomic_load_explicit(&worker->state, memory_order_acquire) != IDLE)
        nanosleep(&(struct timespec){.tv_nsec = NAP}, NULL);
    int64_t ended = now(), waited = ended - began;
    if (waited > LATE + 2 * (began - own_share_began))
        pool.paused_until = ended + (8 * waited < LONGEST_PAUSE ? 8 * waited : LONGEST_PAUSE);
}

/* The caller leads the first team, and every `team_size`-th helper another. */
static void run_teams(const sf_run *run, Job job)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool owner = !run->helper_count && job.share_count * job.team_size > 1 &&
                 run->thread_count > 1 && pthread_once(&once, watch_forks) == 0 &&
                 !atomic_exchange_explicit(&pool.taken, true, memory_order_acquire);
    job.first_helper = owner ? 0 : run->first_helper;
    job.helper_count = owner ? muster(job.share_count * job.team_size - 1) : run->helper_count;
    sf_int32 leaders = job.helper_count / job.team_size;
    leaders = leaders < job.share_count ? leaders : job.share_count - 1;
    for (sf_int32 share = 1; share <= leaders; share++) {
        Worker *worker = leader_of(&job, share);
        worker->job = job;
        worker->share = share;
        atomic_store(&worker->state, POSTED);
        wake(worker);
    }

    int64_t began = leaders ? now() : 0;
    for (sf_int32 share = 0; share < job.share_count; share++)
        if (share == 0 || share > leaders || claim(leader_of(&job, share), IDLE))
            run_share(&job, share, run->workspace);

    for (sf_int32 share = 1; share <= leaders; share++)
        await(leader_of(&job, share), began);
    if (owner)
        atomic_store_explicit(&pool.taken, false, memory_order_release);
}

void pool_parallel(const sf_run *run, sf_task task, const void *context, sf_int32 share_count)
{
    run_teams(run, (Job){run, task, context, share_count, 1});
}

void pool_in_teams(const sf_run *run, sf_task task, const void *context, sf_int32 share_count)
{
    sf_int32 team_size = run->thread_count / share_count;
    run_teams(run, (Job){run, task, context, share_count, team_size ? team_size : 1});
}
