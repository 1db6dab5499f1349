#include "engine/base/random.h"
#include "engine/kernel/kernel.h"
#include "engine/schedule/scheduler.h"
#include "tests/schedule/in_order.h"
#include "tests/unit.h"

enum {
    MAX_PAGES = 16
};

typedef struct {
    Sequence sequence;
    int pages[MAX_PAGES];
    int final_length;
    bool live;
} Subject;

static const TokenList text = {.ids = (Token[MAX_PAGES * PAGE_TOKENS]){0}};

// With no prefix cache.
static void init(Scheduler *scheduler, int pages, int slots, int token_budget) {
    scheduler_init(scheduler,
                   (SchedulerOptions){pages, slots, pages, slots, .page_bytes = 1,
                                      .budget.pool_bytes = pages, .token_budget = token_budget});
}

static void add(Scheduler *scheduler, Subject *subject, int length, int final_length) {
    *subject = (Subject){.final_length = final_length, .live = true};
    subject->sequence = (Sequence){.tokens = &text, .length = length, .pages = subject->pages};
    scheduler_add(scheduler, &subject->sequence);
}

static void finish(Scheduler *scheduler, Subject *subject) {
    scheduler_remove(scheduler, &subject->sequence);
    subject->live = false;
}

// Does what the step loop does with a plan.
static void carry_out(Scheduler *scheduler, const Assignment *plan, int count) {
    for (int i = 0; i < count; i++) {
        Sequence *sequence = plan[i].sequence;
        scheduler_advance(scheduler, &plan[i]);
        if (sequence->computed == sequence->length &&
            ++sequence->length == ((Subject *)sequence)->final_length)
            finish(scheduler, (Subject *)sequence);
    }
}

TEST(a_reply_keeps_flowing_while_a_long_prompt_is_read) {
    Scheduler scheduler;
    init(&scheduler, MAX_PAGES, 2, 100);
    Subject talker, reader;
    Assignment plan[2];
    add(&scheduler, &talker, 10, 50);
    add(&scheduler, &reader, 250, 251);

    const int expected[][2] = {{10, 90}, {1, 99}, {1, 61}};
    for (size_t step = 0; step < COUNT_OF(expected); step++) {
        assert_int_equal(plan_in_order(&scheduler, plan), 2);
        assert_ptr_equal(plan[0].sequence, &talker.sequence);
        assert_int_equal(plan[0].tokens, expected[step][0]);
        assert_int_equal(plan[1].tokens, expected[step][1]);
        carry_out(&scheduler, plan, 2);
    }
    assert_false(reader.live);
    finish(&scheduler, &talker);
    scheduler_free(&scheduler);
}

TEST(the_youngest_gives_way_and_is_computed_again) {
    Scheduler scheduler;
    init(&scheduler, 2, 2, 1000);
    Subject old, young;
    Assignment plan[2];
    add(&scheduler, &old, PAGE_TOKENS, PAGE_TOKENS + 2);
    add(&scheduler, &young, 10, 12);
    carry_out(&scheduler, plan, plan_in_order(&scheduler, plan));

    assert_int_equal(plan_in_order(&scheduler, plan), 1);
    assert_ptr_equal(plan[0].sequence, &old.sequence);
    assert_int_equal(scheduler.waiting_count, 1);
    carry_out(&scheduler, plan, 1);

    assert_int_equal(plan_in_order(&scheduler, plan), 1);
    assert_int_equal(young.sequence.computed, 0);
    assert_int_equal(plan[0].tokens, 11);
    carry_out(&scheduler, plan, 1);
    scheduler_free(&scheduler);
}

TEST(priority_decides_who_starts_and_who_gives_way) {
    Scheduler scheduler;
    init(&scheduler, 2, 2, 1000);
    Subject old, waiting, urgent = {.final_length = PAGE_TOKENS + 2, .live = true};
    Assignment plan[2];
    add(&scheduler, &old, 10, 20);
    carry_out(&scheduler, plan, plan_in_order(&scheduler, plan));
    add(&scheduler, &waiting, 10, 20);
    urgent.sequence =
        (Sequence){.tokens = &text, .length = PAGE_TOKENS, .pages = urgent.pages, .priority = -1};
    scheduler_add(&scheduler, &urgent.sequence);
    carry_out(&scheduler, plan, plan_in_order(&scheduler, plan));
    assert_true(old.sequence.running && urgent.sequence.running);

    assert_int_equal(plan_in_order(&scheduler, plan), 1);
    assert_ptr_equal(plan[0].sequence, &urgent.sequence);
    assert_ptr_equal(TAILQ_FIRST(&scheduler.waiting), &old.sequence);
    assert_int_equal(scheduler.preemptions, 1);
    carry_out(&scheduler, plan, 1);
    finish(&scheduler, &old);
    finish(&scheduler, &waiting);
    scheduler_free(&scheduler);
}

static void assert_nothing_is_shared_or_lost(const Scheduler *scheduler, const Subject *subjects,
                                             int count) {
    unsigned pages = 0, slots = 0;
    for (const Subject *subject = subjects; subject < subjects + count; subject++) {
        if (!subject->live || !subject->sequence.running)
            continue;
        assert_true(subject->sequence.page_count * PAGE_TOKENS >= subject->sequence.length);
        assert_false(slots >> subject->sequence.slot & 1);
        slots |= 1U << subject->sequence.slot;
        for (int i = 0; i < subject->sequence.page_count; i++) {
            assert_false(pages >> subject->pages[i] & 1);
            pages |= 1U << subject->pages[i];
        }
    }
    assert_int_equal(__builtin_popcount(pages) + scheduler->tree.pages.free_count, MAX_PAGES);
    assert_int_equal(__builtin_popcount(slots), scheduler->running_count);
}

TEST(random_loads_with_cancellations_all_finish) {
    enum {
        COUNT = 30,
        SLOTS = 6
    };
    for (uint64_t seed = 0; seed < 50; seed++) {
        Random random = {seed};
        const int budget = 1 + random_below(&random, seed % 2 ? 8 : 300);
        Scheduler scheduler;
        init(&scheduler, MAX_PAGES, SLOTS, budget);
        Subject subjects[COUNT];
        for (int i = 0; i < COUNT; i++) {
            const int length = 1 + random_below(&random, 400);
            add(&scheduler, &subjects[i], length, length + 1 + random_below(&random, 600));
        }

        Assignment plan[SLOTS];
        for (int count; (count = plan_in_order(&scheduler, plan)) > 0;) {
            assert_nothing_is_shared_or_lost(&scheduler, subjects, COUNT);
            int tokens = 0;
            for (int i = 0; i < count; i++)
                tokens += plan[i].tokens;
            assert_in_range(tokens, 1, budget);
            carry_out(&scheduler, plan, count);

            const int victim = random_below(&random, 500 * COUNT);
            if (victim < COUNT && subjects[victim].live)
                finish(&scheduler, &subjects[victim]);
        }
        for (int i = 0; i < COUNT; i++)
            assert_false(subjects[i].live);
        assert_int_equal(scheduler.tree.slots.free_count, SLOTS);
        scheduler_free(&scheduler);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_keeps_flowing_while_a_long_prompt_is_read),
        cmocka_unit_test(the_youngest_gives_way_and_is_computed_again),
        cmocka_unit_test(priority_decides_who_starts_and_who_gives_way),
        cmocka_unit_test(random_loads_with_cancellations_all_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
