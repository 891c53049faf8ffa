/* Threads that share tasks of some tens of microseconds.

   Waking a sleeping thread takes as long as such a task, so these stay awake between jobs. The
   calling thread works too, and takes any task that nobody has begun: a helper that is late, or
   could not be started, costs only its share of the speed. */

#include <stdint.h>

enum { MOST_TASKS = 8 };
typedef void (*Work)(void *context, int64_t task);

#if defined(__GNUC__) && !defined(_WIN32)
#include <pthread.h>
#include <sched.h>
#include <time.h>

enum { SPINS_BEFORE_YIELDING = 200, SPINS_BEFORE_SLEEPING = 20000 };

/* All zeros is a crew without helpers. */
typedef struct {
    Work work;
    void *context;
    int is_waiting[MOST_TASKS], n_done, is_dismissed, n_helpers, n_seated;
    pthread_t helpers[MOST_TASKS];
} Crew;

static void idle(int n_spins) {
    if (n_spins >= SPINS_BEFORE_SLEEPING) nanosleep(&(struct timespec){0, 100000}, NULL);
    else if (n_spins >= SPINS_BEFORE_YIELDING) sched_yield();
#ifdef __x86_64__
    else __builtin_ia32_pause();
#endif
}

/* Each thread begins at its own place, so a task's rows tend to stay in one core's cache. */
static int take_tasks(Crew *crew, int first, int step) {
    int n_taken = 0;
    for (int turn = 0; turn < MOST_TASKS; turn++) {
        int task = (first + MOST_TASKS + step * turn) % MOST_TASKS, *flag = crew->is_waiting + task;
        if (__atomic_load_n(flag, __ATOMIC_RELAXED) &&
            __atomic_exchange_n(flag, 0, __ATOMIC_ACQUIRE)) {
            crew->work(crew->context, task), n_taken++;
            __atomic_add_fetch(&crew->n_done, 1, __ATOMIC_RELEASE);
        }
    }
    return n_taken;
}

static void *help(void *address) {
    Crew *crew = address;
    int first = MOST_TASKS - __atomic_add_fetch(&crew->n_seated, 1, __ATOMIC_RELAXED), n_spins = 0;
    while (!__atomic_load_n(&crew->is_dismissed, __ATOMIC_RELAXED))
        if (take_tasks(crew, first, -1)) n_spins = 0;
        else idle(n_spins += n_spins < SPINS_BEFORE_SLEEPING);
    return NULL;
}

static void hire(Crew *crew, int64_t n_threads) {
    while (crew->n_helpers + 1 < n_threads && crew->n_helpers + 1 < MOST_TASKS &&
           !pthread_create(crew->helpers + crew->n_helpers, NULL, help, crew))
        crew->n_helpers++;
}

static void dismiss(Crew *crew) {
    __atomic_store_n(&crew->is_dismissed, 1, __ATOMIC_RELAXED);
    while (crew->n_helpers) pthread_join(crew->helpers[--crew->n_helpers], NULL);
}

/* Returns once all of at most MOST_TASKS are done. */
static void share_out(Crew *crew, Work work, void *context, int64_t n_tasks) {
    crew->work = work, crew->context = context;
    __atomic_store_n(&crew->n_done, 1, __ATOMIC_RELAXED);
    for (int64_t task = n_tasks - 1; task > 0; task--)
        __atomic_store_n(crew->is_waiting + task, 1, __ATOMIC_RELEASE);
    work(context, 0);
    take_tasks(crew, 1, 1);
    for (int n_spins = 0; __atomic_load_n(&crew->n_done, __ATOMIC_ACQUIRE) < n_tasks;)
        idle(n_spins += n_spins < SPINS_BEFORE_SLEEPING);
}
#else
typedef struct { int unused; } Crew;
static void hire(Crew *crew, int64_t n_threads) {}
static void dismiss(Crew *crew) {}
static void share_out(Crew *crew, Work work, void *context, int64_t n_tasks) {
    for (int64_t task = 0; task < n_tasks; task++) work(context, task);
}
#endif
