#include "numa/barrier.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/base/clock.h"

void barrier_init(Barrier *barrier, int threads, bool crowded) {
    *barrier = (Barrier){.threads = threads, .spin_seconds = crowded ? 0 : 300e-6};
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// False if the time ran out.
static bool spin(Barrier *barrier, unsigned generation) {
    for (double deadline = 0;;) {
        for (int i = 0; i < 64; i++) {
            if (atomic_load_explicit(&barrier->generation, memory_order_acquire) != generation)
                return true;
            relax();
        }
        const double now = clock_seconds();
        if (deadline == 0)
            deadline = now + barrier->spin_seconds;
        if (now >= deadline)
            return false;
    }
}

void barrier_wait(Barrier *barrier) {
    const unsigned generation = atomic_load_explicit(&barrier->generation, memory_order_relaxed);
    if (atomic_fetch_add(&barrier->arrived, 1) + 1 == barrier->threads) {
        atomic_store_explicit(&barrier->arrived, 0, memory_order_relaxed);
        // Sequentially consistent: either this sees a sleeper, or the sleeper sees the new value.
        atomic_fetch_add(&barrier->generation, 1);
        if (atomic_load(&barrier->sleepers) > 0)
            syscall(SYS_futex, &barrier->generation, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    } else if (!spin(barrier, generation)) {
        atomic_fetch_add(&barrier->sleepers, 1);
        while (atomic_load(&barrier->generation) == generation)
            syscall(SYS_futex, &barrier->generation, FUTEX_WAIT_PRIVATE, generation, NULL, NULL, 0);
        atomic_fetch_sub(&barrier->sleepers, 1);
    }
}
