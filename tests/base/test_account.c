#include "engine/base/account.h"

#include "engine/base/json.h"
#include "tests/unit.h"

#define MIB ((size_t)1 << 20)

TEST(large_requests_leave_room_for_replies_and_for_small_ones) {
    MemoryBudget budget = {.limit = 32 * MIB};
    Account first = {.budget = &budget}, second = first, small = first;
    assert_ok(account_claim(&first, 24 * MIB, &error));
    second.is_large = true;
    assert_fails(account_claim(&second, 1, &error), STATUS_BUSY, "32 MiB");
    first.is_admitted = true;
    assert_ok(account_claim(&first, 4 * MIB, &error));
    assert_fails(account_claim(&first, 1, &error), STATUS_NO_MEMORY, "28 MiB");
    assert_ok(account_claim(&small, 4 * MIB, &error));
    assert_int_equal(budget.used, 32 * MIB);
    assert_int_equal(budget.refusals, 2);
    account_close(&first);
    account_close(&second);
    account_close(&small);
    assert_int_equal(budget.used, 0);
}

TEST(a_refusal_lasts) {
    MemoryBudget budget = {.limit = 32 * MIB};
    Account account = {.budget = &budget};
    assert_ok(account_claim(&account, 10, &error));
    assert_fails(account_claim(&account, SIZE_MAX, &error), STATUS_NO_MEMORY, "24 MiB");
    assert_fails(account_claim(&account, 0, &error), STATUS_NO_MEMORY, "24 MiB");
    account_close(&account);
}

TEST(a_tree_is_claimed_until_it_is_freed) {
    MemoryBudget budget = {.limit = 32 * MIB};
    Account account = {.budget = &budget};
    mem_charge_to(&account);
    Json *root;
    assert_fails(json_parse(STR("[1, 2"), &root, &error), STATUS_INVALID, "malformed");
    assert_int_equal(account.held, 0);
    assert_ok(json_parse(STR("{\"a\": [1.5, \"\\u0000\xFF\", null], \"\": {}}"), &root, &error));
    assert_int_equal(account.held, 6 * JSON_VALUE_BYTES + 2 * JSON_KEY_BYTES + 8);
    json_remove(root, json_get(root, "a"));
    assert_int_equal(account.held, 2 * JSON_VALUE_BYTES + JSON_KEY_BYTES);
    json_free(&root);
    assert_int_equal(budget.used, 0);
    mem_charge_to(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_requests_leave_room_for_replies_and_for_small_ones),
        cmocka_unit_test(a_refusal_lasts),
        cmocka_unit_test(a_tree_is_claimed_until_it_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
