// Decides between values from noisy timings. A challenger wins only if it is the faster in nearly
// all of many pairs, taken in alternating order, and by enough to matter.
#pragma once

// The seconds that a product of `rows` takes with `value`.
typedef struct {
    double (*time)(void *context, int value, int rows);
    void *context;
} Timer;

typedef struct {
    int value;
    int rows;       // at which it beat the default
    double speedup; // the median there; 1 if the default stays
} Choice;

// The best of the default and some others.
Choice choose_value(Timer timer, int standard, const int *others, int count, int rows);

// For the most rows that the first of two kernels takes. It moves only over row counts at which the
// move wins, and stops at the first at which it does not.
Choice choose_threshold(Timer timer, int standard);

// For a value that serves two workloads: the smaller move, if both move the same way.
Choice choose_for_both(int standard, Choice a, Choice b);
