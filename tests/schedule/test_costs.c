#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "tests/schedule/machines.h"
#include "tests/unit.h"

static Costs costs_for(const Machine *machine) {
    const Geometry geometry = machine_geometry(machine);
    Costs costs;
    costs_init(&costs, &geometry);
    return costs;
}

// Each block's time is off by up to `noise`, and one in 30 by ten times that.
static void watch_pass(Costs *costs, const Machine *machine, Load load, double noise,
                       Random *random) {
    for (int block = 0; block < 2 * machine->layers; block++) {
        Effort effort = {0};
        costs_add_block(costs, load, block, 1, &effort);
        const double error = random_below(random, 30) == 0 ? 10 : 2 * random_unit(random) - 1;
        costs_learn(costs, &effort, machine_block(machine, load, block) * (1 + noise * error));
    }
}

static void assert_predicts(const Costs *costs, const Machine *machine, Load load, double factor) {
    double seconds = 0;
    for (int block = 0; block < 2 * machine->layers; block++)
        seconds += machine_block(machine, load, block);
    const Effort effort = costs_whole_pass(costs, load);
    assert_in_range(lround(1000 * costs_seconds(costs, &effort) / seconds), lround(1000 / factor),
                    lround(1000 * factor));
}

TEST(one_short_prompt_gives_the_scale_of_any_machine) {
    const double slowdowns[] = {0.05, 1, 20};
    for (size_t i = 0; i < COUNT_OF(slowdowns); i++) {
        Machine machine = two_cores;
        machine.decode *= slowdowns[i];
        machine.token *= slowdowns[i];
        machine.experts *= slowdowns[i];
        machine.pair *= slowdowns[i];
        Costs costs = costs_for(&machine);
        watch_pass(&costs, &machine, load_of(0, 20), 0, &(Random){1});
        assert_predicts(&costs, &machine, load_of(0, 2048), 2);
    }
}

TEST(noisy_times_teach_the_fixed_cost_the_rate_and_the_growth_with_position) {
    const Machine *machines[] = {&two_cores, &xeon};
    for (uint64_t seed = 0; seed < 20; seed++) {
        const Machine *machine = machines[seed % 2];
        Random random = {seed};
        Costs costs = costs_for(machine);
        for (int i = 0; i < 30; i++) {
            const Load load = load_of(random_below(&random, 8000), 16 << random_below(&random, 8));
            watch_pass(&costs, machine, load, 0.2, &random);
        }
        assert_predicts(&costs, machine, load_of(0, 32), 1.35);
        assert_predicts(&costs, machine, load_of(0, 2048), 1.35);
        assert_predicts(&costs, machine, load_of(100000, 512), 1.5);
    }
}

TEST(a_stall_is_shrugged_off_and_a_lasting_change_is_followed) {
    Costs costs = costs_for(&two_cores);
    const Load load = load_of(0, 1024);
    for (int i = 0; i < 5; i++)
        watch_pass(&costs, &two_cores, load, 0, &(Random){1});
    Effort effort = {0};
    costs_add_block(&costs, load, 0, 1, &effort);
    costs_learn(&costs, &effort, 3600);
    assert_predicts(&costs, &two_cores, load, 1.15);

    Machine busy = two_cores;
    busy.token *= 3;
    busy.experts *= 3;
    busy.pair *= 3;
    for (int i = 0; i < 2; i++)
        watch_pass(&costs, &busy, load, 0, &(Random){1});
    assert_predicts(&costs, &busy, load, 1.15);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_short_prompt_gives_the_scale_of_any_machine),
        cmocka_unit_test(noisy_times_teach_the_fixed_cost_the_rate_and_the_growth_with_position),
        cmocka_unit_test(a_stall_is_shrugged_off_and_a_lasting_change_is_followed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
