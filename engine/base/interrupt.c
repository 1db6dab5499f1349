#include "engine/base/interrupt.h"

#include <math.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "engine/base/clock.h"

static atomic_int pending;
static sem_t noted;
static void (*_Atomic at_end)(void);

static void end_process(int signal) {
    if (at_end)
        at_end();
    _exit(128 + signal);
}

static void note(int signal) {
    if (atomic_exchange(&pending, signal) != 0)
        end_process(signal);
    sem_post(&noted);
}

static void set_handler(int signal, void (*handler)(int)) {
    sigaction(signal, &(struct sigaction){.sa_handler = handler}, NULL);
}

void interrupt_init(void) {
    sem_init(&noted, 0, 0);
    set_handler(SIGINT, end_process);
    set_handler(SIGTERM, end_process);
}

void interrupt_defer(int signal) {
    set_handler(signal, note);
}

void interrupt_at_end(void (*tidy)(void)) {
    at_end = tidy;
}

int interrupt_pending(void) {
    return pending;
}

void interrupt_clear(void) {
    pending = 0;
}

int interrupt_wait_for(double seconds) {
    const double end = clock_seconds() + seconds;
    const struct timespec deadline = {(time_t)end, (long)(1e9 * fmod(end, 1))};
    if (!pending)
        sem_clockwait(&noted, CLOCK_MONOTONIC, &deadline);
    return pending;
}
