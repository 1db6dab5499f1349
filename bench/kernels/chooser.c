#include "bench/kernels/chooser.h"

#include <stdlib.h>

#include "engine/base/median.h"
#include "engine/base/sizes.h"

// Between equals, chance alone gives so few losses in 0.6% of duels.
enum {
    PAIRS = 11,
    MOST_LOSSES = 1,
};

static const double least_speedup = 1.02;

static const int thresholds[] = {0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256};

static Choice stay(int value) {
    return (Choice){.value = value, .speedup = 1};
}

// Returns the winner.
static Choice duel(Timer timer, int holder, int challenger, int rows) {
    const int values[2] = {holder, challenger};
    double speedups[PAIRS];
    for (int pair = 0, losses = 0; pair < PAIRS; pair++) {
        double seconds[2];
        for (int turn = pair; turn < pair + 2; turn++)
            seconds[turn % 2] = timer.time(timer.context, values[turn % 2], rows);
        speedups[pair] = seconds[0] / seconds[1];
        losses += !(speedups[pair] > 1);
        if (losses > MOST_LOSSES)
            return stay(holder);
    }
    const double speedup = median(speedups, PAIRS);
    return speedup >= least_speedup ? (Choice){challenger, rows, speedup} : stay(holder);
}

Choice choose_value(Timer timer, int standard, const int *others, int count, int rows) {
    int best = standard;
    for (int i = 0; i < count; i++)
        if (others[i] != best)
            best = duel(timer, best, others[i], rows).value;
    // The best of several has had luck on its side, so it must win afresh.
    return best == standard ? stay(standard) : duel(timer, standard, best, rows);
}

// Each step is judged at the row count that is hardest for it: the farthest that it affects.
static Choice climb(Timer timer, int standard, int direction) {
    Choice best = stay(standard);
    const int count = COUNT_OF(thresholds);
    for (int i = direction > 0 ? 0 : count - 1; i >= 0 && i < count; i += direction) {
        const int next = thresholds[i];
        if ((next - standard) * direction <= 0)
            continue;
        const Choice step = duel(timer, best.value, next, direction > 0 ? next : next + 1);
        if (step.value != next)
            break;
        if (step.speedup > best.speedup)
            best = step;
        best.value = next;
    }
    return best;
}

Choice choose_threshold(Timer timer, int standard) {
    const Choice raised = climb(timer, standard, 1);
    return raised.value != standard ? raised : climb(timer, standard, -1);
}

Choice choose_for_both(int standard, Choice a, Choice b) {
    if ((a.value > standard) != (b.value > standard))
        return stay(standard);
    return abs(a.value - standard) <= abs(b.value - standard) ? a : b;
}
