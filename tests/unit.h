// cmocka, and assertions on Tessera's own types.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/str.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

// `call` reports through a variable named `error`, which these two provide.
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        Error error = {{0}};                                                                       \
        if ((call) != STATUS_OK)                                                                   \
            fail_msg("%s", error.message);                                                         \
    } while (0)

#define assert_fails(call, status, words)                                                          \
    do {                                                                                           \
        Error error = {{0}};                                                                       \
        assert_int_equal(call, status);                                                            \
        if (!strstr(error.message, words))                                                         \
            fail_msg("\"%s\" lacks \"%s\"", error.message, words);                                 \
    } while (0)

static inline void assert_str_equal(Str actual, Str expected) {
    if (!str_equal(actual, expected))
        fail_msg("\"%.*s\" is not \"%.*s\"", STR_ARG(actual), STR_ARG(expected));
}
