// The chooser, on machines whose timings are scripted.
#include <math.h>

#include "bench/kernels/chooser.h"
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "tests/unit.h"

typedef struct {
    double costs[4];  // by value
    int crossing;     // or for a threshold: the most rows at which the first kernel is faster
    double noise;     // the most that a timing is slowed by
    double drift;     // the share by which each timing is faster than the one before
    int stalled_call; // takes ten times as long; they count from 1
    int calls;
    Random random;
} Machine;

static double disturb(Machine *machine, double seconds) {
    machine->calls++;
    return seconds * (1 + machine->noise * random_unit(&machine->random)) *
           pow(1 - machine->drift, machine->calls) *
           (machine->calls == machine->stalled_call ? 10 : 1);
}

static double time_value(void *context, int value, int rows) {
    Machine *machine = context;
    return disturb(machine, rows * machine->costs[value]);
}

static double time_threshold(void *context, int value, int rows) {
    Machine *machine = context;
    return disturb(machine, (rows <= value) == (rows <= machine->crossing) ? 1 : 1.25);
}

static Choice pick(Machine machine) {
    return choose_value((Timer){time_value, &machine}, 0, (int[]){1, 2, 3}, 3, 64);
}

static int threshold(int standard, int crossing) {
    Machine machine = {.crossing = crossing, .noise = 0.1};
    return choose_threshold((Timer){time_threshold, &machine}, standard).value;
}

TEST(the_fastest_value_wins_and_its_gain_is_over_the_default) {
    const Choice choice = pick((Machine){.costs = {1, 0.9, 0.5, 0.7}});
    assert_int_equal(choice.value, 2);
    assert_int_equal(choice.rows, 64);
    assert_true(fabs(choice.speedup - 2) < 1e-9);
    assert_int_equal(pick((Machine){.costs = {1, 1.1, 2, 1.05}}).value, 0);
}

TEST(a_gain_must_be_worth_having_and_beyond_the_noise) {
    assert_int_equal(pick((Machine){.costs = {1, 0.99, 2, 2}}).value, 0);
    assert_int_equal(pick((Machine){.costs = {1, 0.95, 2, 2}, .noise = 0.02}).value, 1);
    assert_int_equal(pick((Machine){.costs = {1, 0.95, 2, 2}, .noise = 0.8}).value, 0);
}

TEST(noise_alone_moves_nothing) {
    int moved = 0;
    for (uint64_t seed = 0; seed < 1000; seed++)
        moved += pick((Machine){.costs = {1, 1, 1, 1}, .noise = 0.5, .random = {seed}}).value != 0;
    assert_in_range(moved, 0, 1);
}

TEST(a_machine_that_speeds_up_does_not_favour_the_later_value) {
    assert_int_equal(pick((Machine){.costs = {1, 1, 1, 1}, .drift = 0.05}).value, 0);
}

TEST(one_stall_neither_makes_nor_breaks_a_winner) {
    for (int call = 1; call < 60; call++) {
        assert_int_equal(pick((Machine){.costs = {1, 0.8, 2, 2}, .stalled_call = call}).value, 1);
        assert_int_equal(pick((Machine){.costs = {1, 1.1, 2, 2}, .stalled_call = call}).value, 0);
    }
}

TEST(a_threshold_moves_towards_the_crossing_and_never_past_it) {
    assert_int_equal(threshold(4, 4), 4);
    assert_int_equal(threshold(4, 16), 16);
    assert_int_equal(threshold(4, 20), 16);
    assert_int_equal(threshold(32, 20), 24);
    assert_int_equal(threshold(14, 2), 2);
    assert_int_equal(threshold(4, 0), 0);
    assert_int_equal(threshold(4, 9999), 256);
}

TEST(two_workloads_get_the_move_that_both_want) {
    static const int cases[][3] = {{16, 32, 16}, {2, 4, 4}, {16, 4, 8}, {16, 8, 8}, {8, 2, 8}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(
            choose_for_both(8, (Choice){.value = cases[i][0]}, (Choice){.value = cases[i][1]})
                .value,
            cases[i][2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fastest_value_wins_and_its_gain_is_over_the_default),
        cmocka_unit_test(a_gain_must_be_worth_having_and_beyond_the_noise),
        cmocka_unit_test(noise_alone_moves_nothing),
        cmocka_unit_test(a_machine_that_speeds_up_does_not_favour_the_later_value),
        cmocka_unit_test(one_stall_neither_makes_nor_breaks_a_winner),
        cmocka_unit_test(a_threshold_moves_towards_the_crossing_and_never_past_it),
        cmocka_unit_test(two_workloads_get_the_move_that_both_want),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
