// The pool of constraints: what it reuses, and how it bounds their memory.
#include "engine/grammar/constraint.h"
#include "tests/unit.h"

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
    const Demand demand = {.form = {ANSWER_SCHEMA, fixture->schema}};
    return constraint_acquire(&fixture->pool, fixture->tokenizer, demand, salt, constraint,
                              &(Error){{0}});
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
    assert_true(constraint_is_stuck(first, &(TokenList){0}));
    constraint_release(&first);

    assert_int_equal(acquire(fixture, STR("b"), &other), STATUS_OK);
    assert_int_equal(acquire(fixture, STR("a"), &again), STATUS_OK);
    assert_ptr_equal(again, kept);
    assert_false(constraint_is_stuck(again, &(TokenList){0}));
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
    for (; !constraint_is_stuck(first, &(TokenList){0}); length++)
        constraint_advance(first, letter);
    assert_in_range(length, 100, 50000);
    constraint_release(&first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_only_the_same_salt_reuses_a_grammar, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_memory_is_bounded, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
