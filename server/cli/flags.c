#include "server/cli/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/path.h"
#include "engine/base/sizes.h"

enum {
    MAX_NAME = 64,
    HELP_COLUMN = 38,
    HELP_WIDTH = 98,
};

void words_add(Words *words, const char *word) {
    words->items = mem_grow(words->items, &words->capacity, words->count + 1, sizeof(char *));
    words->items[words->count++] = word;
}

const char *flags_keep(Arena *arena, Buffer *text) {
    char *kept = memcpy(arena_alloc(arena, text->size + 1, 1), buffer_str(text).data, text->size);
    buffer_free(text);
    return kept;
}

void flags_write_json_value(Buffer *out, Str text) {
    Json *value = NULL;
    if (json_parse(text, &value, &(Error){{0}}) == STATUS_OK)
        buffer_append(out, text);
    else
        json_write_string(out, text);
    json_free(&value);
}

static bool value_is_among(const Flag *flag, const char *const *names) {
    for (; *names; names++)
        if (str_is((Str){flag->value, strcspn(flag->value, ".")}, *names))
            return true;
    return false;
}

bool flag_takes_path(const Flag *flag) {
    static const char *const names[] = {"FILE",     "FOLDER",   "MODEL", "SOURCE",
                                        "TEMPLATE", "TOPOLOGY", NULL};
    return flag->type < FLAG_IGNORED && value_is_among(flag, names);
}

bool flag_takes_any_text(const Flag *flag) {
    return value_is_among(flag, (const char *[]){"KEY", "TOKEN", "TEXT", "TEMPLATE", NULL});
}

Status flags_expand_path(Arena *arena, const char **path, Error *error) {
    if (strstr(*path, "://") || strstr(*path, "{{") || strstr(*path, "{%"))
        return STATUS_OK;
    char *expanded = path_expand(*path);
    const Str text = str_from(expanded);
    *path = memcpy(arena_alloc(arena, text.size + 1, 1), text.data, text.size);
    free(expanded);
    if (**path == '~' || **path == '$' || strstr(*path, "${"))
        return FAIL(error, STATUS_INVALID,
                    "'%.200s' names a home folder or a variable that does not exist; write the "
                    "whole path, or ./ before a name that starts so",
                    *path);
    return STATUS_OK;
}

// Negative numbers, and text such as "- an item", are values.
static bool is_flag(const char *argument) {
    return argument[0] == '-' &&
           (isalpha((uint8_t)argument[1]) || (argument[1] == '-' && isalpha((uint8_t)argument[2])));
}

static const Flag *find_exactly(const FlagGroup *const *groups, const char *name) {
    for (; *groups; groups++)
        for (const Flag *flag = (*groups)->flags; flag < (*groups)->flags + (*groups)->count;
             flag++)
            if (strcmp(flag->name, name) == 0 || (flag->alias && strcmp(flag->alias, name) == 0))
                return flag;
    return NULL;
}

// NULL if none is near.
static const Flag *find_nearest(const FlagGroup *const *groups, const char *name) {
    const Flag *nearest = NULL;
    size_t least = 1 + strlen(name) / 3; // anything further is no likely slip
    for (; *groups; groups++) {
        for (size_t i = 0; i < (*groups)->count; i++) {
            const Flag *flag = &(*groups)->flags[i];
            size_t distance = str_edit_distance(str_from(name), str_from(flag->name));
            if (strncmp(flag->name, name, strlen(name)) == 0)
                distance = MIN(distance, 1); // an abbreviation
            if (distance < least) {
                least = distance;
                nearest = flag;
            }
        }
    }
    return nearest;
}

Status flags_find(const FlagParser *parser, Str typed, FlagUse *use, Error *error) {
    const FlagGroup *const *groups = parser->groups;
    const size_t name_size = MIN(strcspn(typed.data, "."), typed.size);
    char name[MAX_NAME], positive[MAX_NAME];
    snprintf(name, sizeof name, "%.*s", (int)name_size, typed.data);
    for (char *underscore = name; (underscore = strchr(underscore, '_'));)
        *underscore = '-';

    *use = (FlagUse){find_exactly(groups, name), .keys = str_slice(typed, name_size, typed.size)};
    if (!use->flag && strncmp(name, "--no-", 5) == 0) {
        snprintf(positive, sizeof positive, "--%s", name + 5);
        const Flag *flag = find_exactly(groups, positive);
        use->flag = flag && !*flag->value ? flag : NULL;
        use->negated = true;
    }
    if (!use->flag) {
        const Flag *nearest = find_nearest(groups, name);
        if (!nearest)
            return FAIL(error, STATUS_INVALID, "unknown flag %s; --help lists the flags", name);
        return FAIL(error, STATUS_INVALID, "unknown flag %s; did you mean %s?", name,
                    nearest->name);
    }
    if (use->keys.size > 0 && use->flag->type != FLAG_JSON && use->flag->type < FLAG_IGNORED)
        return FAIL(error, STATUS_INVALID, "%s takes no JSON; leave out '%.*s'", name,
                    STR_ARG(use->keys));
    return STATUS_OK;
}

Status flags_parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error) {
    static const char suffixes[] = "kmgKMG";
    static const double scales[] = {1e3, 1e6, 1e9, 0x1p10, 0x1p20, 0x1p30};
    *whole = 0;
    if (flag->may_be_auto && (strcmp(text, "auto") == 0 || strcmp(text, "-1") == 0))
        return STATUS_OK;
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
    if (flag->min < flag->max && (*number < (float)flag->min || *number > (float)flag->max))
        return FAIL(error, STATUS_INVALID,
                    "%s cannot be '%.100s'; give a number from %" PRId64 " to %" PRId64, flag->name,
                    text, flag->min, flag->max);
    return STATUS_OK;
}

// Merges {"a": {"b": text}}, for the keys ".a.b", into the object that `*json` holds.
static Status store_json_member(FlagParser *parser, FlagUse use, const char *text,
                                const char **json, Error *error) {
    Buffer nested = {0}, merged = {0};
    size_t depth = 0;
    for (size_t at = 0, size; at < use.keys.size; at += 1 + size, depth++) {
        size = strcspn(use.keys.data + at + 1, ".=");
        buffer_append_byte(&nested, '{');
        json_write_string(&nested, (Str){use.keys.data + at + 1, size});
        buffer_append_byte(&nested, ':');
    }
    flags_write_json_value(&nested, str_from(text));
    for (; depth > 0; depth--)
        buffer_append_byte(&nested, '}');

    Json *object = NULL, *patch = NULL;
    const bool valid = !str_ends_with(use.keys, STR("+")) && // vLLM's way to extend a list
                       json_parse(str_from(*json ? *json : "{}"), &object, error) == STATUS_OK &&
                       json_type(object) == JSON_OBJECT &&
                       json_parse(buffer_str(&nested), &patch, error) == STATUS_OK &&
                       json_merge(object, patch, error) == STATUS_OK;
    json_write(&merged, object);
    *json = flags_keep(parser->arena, &merged);
    json_free(&object);
    json_free(&patch);
    buffer_free(&nested);
    return valid
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "%s%.*s cannot be set; give %s one whole JSON object",
                      use.flag->name, STR_ARG(use.keys), use.flag->name);
}

static void store_words(FlagParser *parser, const char *text, Words *words) {
    if (words->pass != parser->pass)
        words->count = 0;
    words->pass = parser->pass;
    words_add(words, text);
}

static Status check_choice(const Flag *flag, const char *text, Error *error) {
    for (const char *at = flag->choices; at && *at; at += strspn(at, " ")) {
        const Str choice = {at, strcspn(at, " ")};
        if (str_is(choice, text))
            return STATUS_OK;
        at += choice.size;
    }
    return !flag->choices
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "%s %.100s is not supported; use one of: %s",
                      flag->name, text, flag->choices);
}

static Status store(FlagParser *parser, FlagUse use, const char *text, Error *error) {
    const Flag *flag = use.flag;
    void *member = (char *)parser->options + flag->offset;
    int64_t whole;
    if (flag->check)
        TRY(flag->check(text, error));
    if (flag_takes_path(flag))
        TRY(flags_expand_path(parser->arena, &text, error));
    switch (flag->type) {
    case FLAG_IGNORED:
        return check_choice(flag, text, error);
    case FLAG_WORDS:
        store_words(parser, text, member);
        return STATUS_OK;
    case FLAG_INT:
        TRY(flags_parse_whole(flag, text, &whole, error));
        *(int *)member = (int)whole;
        return STATUS_OK;
    case FLAG_BYTES:
        TRY(flags_parse_whole(flag, text, &whole, error));
        *(size_t *)member = (size_t)whole;
        return STATUS_OK;
    case FLAG_FLOAT:
        return parse_float(flag, text, member, error);
    default:
        if (use.keys.size > 0)
            return store_json_member(parser, use, text, member, error);
        *(const char **)member = text;
        return STATUS_OK;
    }
}

// Takes the next argument, if it is a value.
static const char *take_value(char *const **arguments) {
    return **arguments && !is_flag(**arguments) ? *(*arguments)++ : NULL;
}

// `attached` is what followed an equals sign, or NULL.
static Status take_values(FlagParser *parser, FlagUse use, const char *attached,
                          char *const **arguments, Error *error) {
    const Flag *flag = use.flag;
    if (!*flag->value) {
        if (flag->type == FLAG_SWITCH)
            *(bool *)((char *)parser->options + flag->offset) = !use.negated;
        return attached ? FAIL(error, STATUS_INVALID, "%s takes no value; leave it out", flag->name)
                        : STATUS_OK;
    }
    const char *text = attached ? attached : take_value(arguments);
    if (!text)
        return FAIL(error, STATUS_INVALID, "%s needs a value; write %s=%s", flag->name, flag->name,
                    flag->value);
    const bool takes_more = !attached && str_ends_with(str_from(flag->value), STR("..."));
    do
        TRY(store(parser, use, text, error));
    while (takes_more && (text = take_value(arguments)));
    return STATUS_OK;
}

static Status take_flag(FlagParser *parser, char *const **arguments, Error *error) {
    const char *argument = *(*arguments)++;
    const size_t size = strcspn(argument, "=");
    FlagUse use;
    TRY(flags_find(parser, (Str){argument, size}, &use, error));
    const Flag *flag = use.flag;
    if (flag->type == FLAG_REFUSED && !use.negated)
        return FAIL(error, STATUS_UNSUPPORTED, "%s is not supported; %s", flag->name, flag->help);
    TRY(take_values(parser, use, argument[size] ? argument + size + 1 : NULL, arguments, error));
    if (flag->type == FLAG_IGNORED)
        log_info("%.*s has no effect: %s", (int)size, argument, flag->help);
    return STATUS_OK;
}

Status flags_parse(FlagParser *parser, char *const *arguments, Error *error) {
    parser->pass++;
    while (*arguments) {
        if (is_flag(*arguments))
            TRY(take_flag(parser, &arguments, error));
        else if (!parser->operand)
            parser->operand = *arguments++;
        else
            return FAIL(error, STATUS_INVALID,
                        "unexpected argument '%.100s'; put quotes around a value that has spaces",
                        *arguments);
    }
    return STATUS_OK;
}

// Flags that do nothing are only named.
static void print_names(const FlagGroup *group) {
    for (size_t i = 0, column = 0; i < group->count; i++) {
        if (column + strlen(group->flags[i].name) > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("  %s", group->flags[i].name);
    }
    putchar('\n');
}

static void print_lines(const FlagGroup *group) {
    for (const Flag *flag = group->flags; flag < group->flags + group->count; flag++) {
        const int width = printf("  %s%s%s %s", flag->name, flag->alias ? ", " : "",
                                 flag->alias ? flag->alias : "", flag->value);
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", flag->help);
    }
}

void flags_print_help(const FlagGroup *const *groups) {
    for (; *groups; groups++) {
        printf("\n%s:\n", (*groups)->title);
        ((*groups)->flags[0].type < FLAG_IGNORED ? print_lines : print_names)(*groups);
    }
}
