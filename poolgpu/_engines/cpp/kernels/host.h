// What a kernel needs from its process: memory, torch's threads, and a way to report.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define EXPORT extern "C" __attribute__((visibility("default")))

typedef int64_t Int;

INLINE Int min(Int a, Int b) { return a < b ? a : b; }
INLINE Int max(Int a, Int b) { return a > b ? a : b; }
INLINE Int ceil_div(Int a, Int b) { return b == 1 ? a : (a + b - 1) / b; }

// What a kernel returns. `library.py` has the same.
enum Status { DONE = 0, DOUBTFUL = 1, DECLINED = 2 };

// Memory that lasts to the end of its scope.
template <class T> struct Memory {
    T *at = nullptr;
    Int room = 0;

    Memory() = default;
    Memory(const Memory &) = delete;
    ~Memory() { free(at); }

    // False if there is no room for `count` items. The first `kept` stay as they are.
    bool reserve(Int count, Int kept = 0) {
        if (count <= room) return true;
        T *larger = (T *)aligned_alloc(64, ((count + kept) * sizeof(T) + 63) & -64);
        if (!larger) return false;
        if (kept) memcpy(larger, at, kept * sizeof(T));
        free(at);
        at = larger, room = count + kept;
        return true;
    }
    T &operator[](Int i) const { return at[i]; }
};

// The OpenMP runtime that torch has loaded. A second one would fight it for the cores.
static struct Runtime {
    void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
    int (*thread)();
    int (*threads)();
} runtime;

EXPORT void use_runtime(const Runtime *given) { runtime = *given; }

// Gives each thread one stretch of the tasks, as `work(first, stop)`, and joins their statuses.
template <class Work> int share(int threads, Int tasks, Work work) {
    if (min(threads, tasks) <= 1) return work(0, tasks);
    struct Job {
        Work &work;
        Int tasks;
        int status;
    } job{work, tasks, DONE};
    auto each = [](void *given) {
        Job &job = *(Job *)given;
        Int own = runtime.thread(), all = min(runtime.threads(), job.tasks);
        if (own >= all) return;
        int status = job.work(job.tasks * own / all, job.tasks * (own + 1) / all);
        __atomic_fetch_or(&job.status, status, __ATOMIC_RELAXED);
    };
    // Asking for fewer threads than torch does would make the runtime end the others.
    runtime.parallel(each, &job, threads, 0);
    return job.status;
}
