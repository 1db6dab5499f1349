#include "server/cli/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

enum {
    MAX_NAME = 64,
    HELP_COLUMN = 32,
};

// Negative numbers, and text such as "- an item", are values.
static bool is_flag(const char *argument) {
    return argument[0] == '-' &&
           (isalpha((uint8_t)argument[1]) || (argument[1] == '-' && isalpha((uint8_t)argument[2])));
}

// Levenshtein's, over one row. `typed` is shorter than MAX_NAME.
static size_t edit_distance(const char *typed, const char *name) {
    const size_t size = strlen(typed);
    size_t row[MAX_NAME];
    for (size_t j = 0; j <= size; j++)
        row[j] = j;
    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            const size_t replaced = diagonal + (typed[j - 1] != *name);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[size];
}

static Status find_flag(const FlagGroup *const *groups, Str typed, const Flag **found,
                        Error *error) {
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%.*s", STR_ARG(typed));
    for (char *underscore = name; (underscore = strchr(underscore, '_'));)
        *underscore = '-';

    const Flag *nearest = NULL;
    size_t least = 1 + strlen(name) / 3; // anything further is no likely slip
    for (; *groups; groups++) {
        for (size_t i = 0; i < (*groups)->count; i++) {
            const Flag *flag = &(*groups)->flags[i];
            size_t distance = edit_distance(name, flag->name);
            if (strncmp(flag->name, name, strlen(name)) == 0)
                distance = MIN(distance, 1); // an abbreviation
            if (distance < least) {
                least = distance;
                nearest = flag;
            }
        }
    }
    if (!nearest)
        return FAIL(error, STATUS_INVALID, "unknown flag %s; --help lists the flags", name);
    if (least > 0)
        return FAIL(error, STATUS_INVALID, "unknown flag %s; did you mean %s?", name,
                    nearest->name);
    *found = nearest;
    return STATUS_OK;
}

static Status parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error) {
    static const char suffixes[] = "kmgKMG";
    static const double scales[] = {1e3, 1e6, 1e9, 0x1p10, 0x1p20, 0x1p30};
    char *end;
    double number = strtod(text, &end);
    const bool has_digits = end > text;
    const char *suffix = *end ? strchr(suffixes, *end) : NULL;
    if (suffix) {
        number = round(number * scales[suffix - suffixes]);
        end++;
    }
    if (!has_digits || *end || number != floor(number) || number < (double)flag->min ||
        number > (double)flag->max)
        return FAIL(error, STATUS_INVALID,
                    "%s cannot be '%.100s'; give a whole number from %" PRId64 " to %" PRId64,
                    flag->name, text, flag->min, flag->max);
    *whole = (int64_t)number;
    return STATUS_OK;
}

static Status parse_float(const Flag *flag, const char *text, float *number, Error *error) {
    char *end;
    *number = strtof(text, &end);
    if (end == text || *end || !isfinite(*number))
        return FAIL(error, STATUS_INVALID, "%s cannot be '%.100s'; give a number", flag->name,
                    text);
    return STATUS_OK;
}

// `text` is NULL if the flag came without a value.
static Status store(const Flag *flag, const char *text, void *options, Error *error) {
    void *member = (char *)options + flag->offset;
    if (flag->type == FLAG_SWITCH) {
        *(bool *)member = true;
        return text ? FAIL(error, STATUS_INVALID, "%s takes no value; leave it out", flag->name)
                    : STATUS_OK;
    }
    if (!text)
        return FAIL(error, STATUS_INVALID, "%s needs a value; write %s=%s", flag->name, flag->name,
                    flag->value);
    Words *words = member;
    int64_t whole;
    switch (flag->type) {
    case FLAG_WORDS:
        words->items = mem_grow(words->items, &words->capacity, words->count + 1, sizeof(char *));
        words->items[words->count++] = text;
        return STATUS_OK;
    case FLAG_INT:
        TRY(parse_whole(flag, text, &whole, error));
        *(int *)member = (int)whole;
        return STATUS_OK;
    case FLAG_BYTES:
        TRY(parse_whole(flag, text, &whole, error));
        *(size_t *)member = (size_t)whole;
        return STATUS_OK;
    case FLAG_FLOAT:
        return parse_float(flag, text, member, error);
    default:
        *(const char **)member = text;
        return STATUS_OK;
    }
}

// Takes the next argument, if it is a value.
static const char *take_value(char *const **arguments) {
    return **arguments && !is_flag(**arguments) ? *(*arguments)++ : NULL;
}

// Takes a flag and its values.
static Status take_flag(const FlagGroup *const *groups, char *const **arguments, void *options,
                        Error *error) {
    const char *argument = *(*arguments)++;
    const size_t name_size = strcspn(argument, "=");
    const Flag *flag;
    TRY(find_flag(groups, (Str){argument, name_size}, &flag, error));
    if (argument[name_size] == '=')
        return store(flag, argument + name_size + 1, options, error);
    TRY(store(flag, flag->type == FLAG_SWITCH ? NULL : take_value(arguments), options, error));
    for (const char *word; flag->type == FLAG_WORDS && (word = take_value(arguments));)
        TRY(store(flag, word, options, error));
    return STATUS_OK;
}

Status flags_parse(const FlagGroup *const *groups, char *const *arguments, void *options,
                   const char **operand, Error *error) {
    *operand = NULL;
    while (*arguments) {
        if (is_flag(*arguments))
            TRY(take_flag(groups, &arguments, options, error));
        else if (!*operand)
            *operand = *arguments++;
        else
            return FAIL(error, STATUS_INVALID,
                        "unexpected argument '%.100s'; put quotes around a value that has spaces",
                        *arguments);
    }
    return STATUS_OK;
}

void flags_print_help(const FlagGroup *const *groups) {
    for (; *groups; groups++) {
        printf("\n%s:\n", (*groups)->title);
        for (size_t i = 0; i < (*groups)->count; i++) {
            const Flag *flag = &(*groups)->flags[i];
            const int width = printf("  %s %s", flag->name, flag->value);
            printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", flag->help);
        }
    }
}
