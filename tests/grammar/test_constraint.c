// Constraints: what their pool reuses, and how their memory and their work in a step are bounded.
#include "engine/generate/job_batch.h"
#include "tests/unit.h"

// To show that nothing but x may follow takes a search through millions of states.
#define ENDLESS_SEARCH "x|(?=[ab]*a[ab]{22}$)[ab]*b[ab]{22}"

typedef struct {
    Tokenizer *tokenizer;
    Json *schema;
    ConstraintPool pool;
} Fixture;

static int set_up(void **state) {
    Fixture *fixture = *state = mem_alloc(1, sizeof *fixture);
    fixture->pool = CONSTRAINT_POOL_INITIALIZER;
    Error error;
    return tokenizer_open("tests/fixtures/miniature", &fixture->tokenizer, &error) != STATUS_OK ||
           json_parse(STR("{\"type\": \"string\", \"maxLength\": 99999}"), &fixture->schema,
                      &error) != STATUS_OK;
}

static int tear_down(void **state) {
    Fixture *fixture = *state;
    assert_int_equal(fixture->pool.bytes, 0);
    constraint_pool_free(&fixture->pool);
    json_free(&fixture->schema);
    tokenizer_close(&fixture->tokenizer);
    free(fixture);
    return 0;
}

static Status acquire(Fixture *fixture, Str salt, Constraint **constraint) {
    const GrammarSpec spec = {.form = {ANSWER_SCHEMA, .value = fixture->schema}};
    return constraint_acquire(&fixture->pool, fixture->tokenizer, spec, salt, constraint,
                              &(Error){{0}});
}

static Status acquire_regex(Fixture *fixture, const char *json, Constraint **constraint) {
    Error error;
    Json *regex;
    assert_int_equal(json_parse(str_from(json), &regex, &error), STATUS_OK);
    const Status status = constraint_acquire(&fixture->pool, fixture->tokenizer,
                                             (GrammarSpec){.form = {ANSWER_REGEX, .value = regex}},
                                             STR(""), constraint, &error);
    json_free(&regex);
    return status;
}

static bool is_stuck(Constraint *constraint) {
    assert_non_null(
        constraint_mask(constraint, 0, NULL, 0, &(TokenList){0}, &(int64_t){STEP_FUEL}));
    return constraint_is_stuck(constraint, 0);
}

static Token token_of(const Fixture *fixture, const char *text) {
    Token id = 0;
    while (!str_is(tokenizer_bytes(fixture->tokenizer, id), text))
        id++;
    return id;
}

static void test_only_the_same_salt_reuses_a_grammar(void **state) {
    Fixture *fixture = *state;
    Constraint *first, *other, *again;
    assert_int_equal(acquire(fixture, STR("a"), &first), STATUS_OK);
    const Constraint *kept = first;
    constraint_advance(first, token_of(fixture, "x"));
    assert_true(is_stuck(first));
    constraint_release(&first);

    assert_int_equal(acquire(fixture, STR("b"), &other), STATUS_OK);
    assert_int_equal(acquire(fixture, STR("a"), &again), STATUS_OK);
    assert_ptr_equal(again, kept);
    assert_false(is_stuck(again));
    constraint_release(&other);
    constraint_release(&again);
}

static void test_memory_is_bounded(void **state) {
    Fixture *fixture = *state;
    Constraint *first, *second;
    assert_int_equal(acquire(fixture, STR(""), &first), STATUS_OK);
    fixture->pool.budget = fixture->pool.bytes;
    assert_int_equal(acquire(fixture, STR(""), &second), STATUS_BUSY);
    assert_null(second);

    const Token letter = token_of(fixture, "x");
    constraint_advance(first, token_of(fixture, "\""));
    int length = 0;
    for (; !is_stuck(first); length++)
        constraint_advance(first, letter);
    assert_in_range(length, 100, 50000);
    constraint_release(&first);
}

static void test_choices_share_one_compilation_and_its_first_mask(void **state) {
    Fixture *fixture = *state;
    const char *regex = "\"x|(?=[ab]*a[ab]{8}$)[ab]*b[ab]{8}\"";
    Constraint *choices[3];
    const Constraint *original = NULL;
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        assert_int_equal(acquire_regex(fixture, regex, &choices[i]), STATUS_OK);
        assert_true(i == 0 || fixture->pool.original == original);
        original = fixture->pool.original;
        int64_t budget = 1;
        assert_non_null(constraint_mask(choices[i], 0, NULL, 0, &(TokenList){0}, &budget));
        assert_int_equal(budget, 1);
        assert_false(constraint_is_stuck(choices[i], 0));
    }
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        constraint_release(&choices[i]);
}

static void test_costly_masks_share_one_budget_and_hold_up_no_other(void **state) {
    enum {
        COSTLY = 4,
        STEPS = 10
    };
    Fixture *fixture = *state;
    Job jobs[COSTLY + 1] = {0}, *cheap = &jobs[COSTLY], *order[COSTLY + 1];
    Token zero = token_of(fixture, "0");
    for (Job *job = jobs; job <= cheap; job++) {
        const char *regex = job == cheap ? "\"0*\"" : "\"0(" ENDLESS_SEARCH ")\"";
        assert_int_equal(acquire_regex(fixture, regex, &job->constraint), STATUS_OK);
        job->tokens.ids = &zero;
        constraint_advance(job->constraint, zero);
    }
    BatchSampler batch_sampler = {0};
    int64_t spent[COSTLY] = {0};
    for (int round = 0; round < STEPS; round++) {
        int64_t halves[COSTLY], sum = 0;
        for (int i = 0; i < COSTLY; i++)
            halves[i] = jobs[i].mask_cost / 2;
        for (int i = 0; i <= COSTLY; i++)
            order[i] = &jobs[i];
        batch_sampler_find_masks(&batch_sampler, order, COSTLY + 1);
        for (int i = 0; i < COSTLY; i++) {
            assert_true(jobs[i].awaits_mask);
            sum += jobs[i].mask_cost - halves[i];
            spent[i] += jobs[i].mask_cost - halves[i];
        }
        assert_in_range(sum, STEP_FUEL / 2, STEP_FUEL + STEP_FUEL / 100);
        assert_true(round < COSTLY || !cheap->awaits_mask); // once each has shown its cost
    }
    for (int i = 0; i < COSTLY; i++)
        assert_true(spent[i] > STEP_FUEL);
    for (int i = 0; i <= COSTLY; i++)
        constraint_release(&jobs[i].constraint);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_only_the_same_salt_reuses_a_grammar, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_memory_is_bounded, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_choices_share_one_compilation_and_its_first_mask,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_costly_masks_share_one_budget_and_hold_up_no_other,
                                        set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
