#include "server/cli/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/path.h"
#include "engine/base/sizes.h"

enum {
    MAX_NAME = 64,
    HELP_COLUMN = 38,
    HELP_WIDTH = 98,
};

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

void flags_drop_underscores(Buffer *out, Str text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '_' || i == 0 || i + 1 == text.size ||
            !isdigit((uint8_t)text.data[i - 1]) || !isdigit((uint8_t)text.data[i + 1]))
            buffer_append_byte(out, text.data[i]);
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

bool argument_is_flag(const char *argument) {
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

static FlagUse find_use(const FlagGroup *const *groups, const char *name) {
    const Flag *flag = find_exactly(groups, name);
    if (flag || strncmp(name, "--no-", 5) != 0)
        return (FlagUse){.flag = flag};
    char positive[MAX_NAME];
    snprintf(positive, sizeof positive, "--%s", name + 5);
    flag = find_exactly(groups, positive);
    return (FlagUse){flag && !*flag->value ? flag : NULL, .negated = true};
}

Status flags_find(const FlagParser *parser, Str typed, FlagUse *use, Error *error) {
    const size_t name_size = MIN(strcspn(typed.data, "."), typed.size);
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%.*s", (int)name_size, typed.data);
    for (char *underscore = name; (underscore = strchr(underscore, '_'));)
        *underscore = '-';

    *use = find_use(parser->groups, name);
    if (!use->flag && parser->server_groups) {
        *use = find_use(parser->server_groups, name);
        use->is_servers = true;
    }
    use->keys = str_slice(typed, name_size, typed.size);
    if (!use->flag) {
        const Flag *nearest = find_nearest(parser->groups, name);
        if (!nearest && parser->server_groups)
            nearest = find_nearest(parser->server_groups, name);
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

// What a suffix multiplies by, or 0 if it is none. As in vLLM, the case of its first letter picks
// the base, so GB is G. An i always makes it 1024.
static double suffix_scale(const char *suffix, bool is_bytes) {
    static const char letters[] = "kmgt";
    const char *letter = *suffix ? strchr(letters, tolower((uint8_t)*suffix)) : NULL;
    const char *rest = suffix + (letter != NULL);
    const bool says_binary = letter && is_bytes && tolower((uint8_t)*rest) == 'i';
    rest += says_binary;
    rest += is_bytes && tolower((uint8_t)*rest) == 'b';
    if (*rest)
        return 0;
    const double base = says_binary || isupper((uint8_t)*suffix) ? 1024 : 1000;
    return letter ? pow(base, (double)(letter - letters + 1)) : 1;
}

// NaN if it is none.
static double read_scaled(const char *text, bool is_bytes) {
    Buffer plain = {0};
    flags_drop_underscores(&plain, str_trim(str_from(text)));
    const char *start = buffer_str(&plain).data;
    char *end;
    const double number = strtod(start, &end);
    const double scale = end > start ? suffix_scale(end + strspn(end, " "), is_bytes) : 0;
    buffer_free(&plain);
    return scale == 0 ? NAN : scale == 1 ? number : round(number * scale);
}

Status flags_parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error) {
    *whole = 0;
    if (flag->may_be_auto && (strcmp(text, "auto") == 0 || strcmp(text, "-1") == 0))
        return STATUS_OK;
    const bool is_bytes = flag->type == FLAG_BYTES;
    const double number = read_scaled(text, is_bytes);
    if (number != floor(number) || number < (double)flag->min || number > (double)flag->max)
        return FAIL(error, STATUS_INVALID,
                    "%s cannot be '%.100s'; give a whole number%s from %" PRId64 " to %" PRId64
                    "%s",
                    flag->name, text, is_bytes ? " of bytes" : "", flag->min, flag->max,
                    is_bytes                                ? ", such as 512M, 4G or 4GiB"
                    : isnan(number) && flag->max >= 1 << 16 ? ", such as 32768, 32_768 or 32K"
                                                            : "");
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
    return **arguments && !argument_is_flag(**arguments) ? *(*arguments)++ : NULL;
}

// `attached` is what followed an equals sign, or NULL.
static Status take_values(FlagParser *parser, FlagUse use, const char *attached,
                          char *const **arguments, Error *error) {
    const Flag *flag = use.flag;
    if (!*flag->value) {
        if (flag->type == FLAG_SWITCH)
            *(bool *)((char *)parser->options + flag->offset) = !use.negated;
        const char *next = **arguments;
        const bool has_truth =
            next && (strcasecmp(next, "true") == 0 || strcasecmp(next, "false") == 0);
        if (!attached && !has_truth)
            return STATUS_OK;
        const bool is_negative = strncmp(flag->name, "--no-", 5) == 0;
        return FAIL(error, STATUS_INVALID,
                    "%s takes no value; write it alone, or --%s%s for the opposite", flag->name,
                    is_negative ? "" : "no-", flag->name + (is_negative ? 5 : 2));
    }
    const char *text = attached ? attached : take_value(arguments);
    if (!text)
        return FAIL(error, STATUS_INVALID, "%s needs a value; write %s=%s", flag->name, flag->name,
                    flag->value);
    const char *unit = **arguments; // of 4 GiB, without quotes
    if (flag->type == FLAG_BYTES && unit && *unit && suffix_scale(unit, true) > 0) {
        Buffer size = {0};
        buffer_printf(&size, "%s %s", text, take_value(arguments));
        text = flags_keep(parser->arena, &size);
    }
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
    parser->unknown = argument;
    TRY(flags_find(parser, (Str){argument, size}, &use, error));
    const Flag *flag = use.flag;
    if (use.is_servers && !parser->takes_servers && flag->type != FLAG_REFUSED)
        return FAIL(error, STATUS_INVALID, "%s is a flag of `tessera serve`; leave it out",
                    flag->name);
    parser->unknown = NULL;
    if (flag->type == FLAG_REFUSED && !use.negated)
        return FAIL(error, STATUS_UNSUPPORTED, "%s is not supported; %s", flag->name, flag->help);
    TRY(take_values(parser, use, argument[size] ? argument + size + 1 : NULL, arguments, error));
    if (flag->type == FLAG_IGNORED && !use.is_servers)
        log_info("%.*s has no effect: %s", (int)size, argument, flag->help);
    return STATUS_OK;
}

// A word processor makes an en or em dash of two hyphens.
static bool starts_with_long_dash(const char *argument) {
    return str_starts_with(str_from(argument), STR("\u2013")) ||
           str_starts_with(str_from(argument), STR("\u2014"));
}

// `previous` is the argument before it.
static Status refuse_argument(const FlagParser *parser, const char *argument, const char *previous,
                              Error *error) {
    const char *remedy = "put quotes around a value that has spaces";
    if (str_trim(str_from(argument)).size == 0 || strcmp(argument, "\\") == 0)
        remedy = "remove it, and any space after a backslash that ends a line";
    else if (previous == parser->operand && find_exactly(parser->groups, "--prompt"))
        remedy = "the text comes after --prompt";
    else if (previous == parser->operand)
        remedy = "give one MODEL, in quotes if it has spaces, and then only flags";
    return FAIL(error, STATUS_INVALID, "unexpected argument '%.100s'; %s", argument, remedy);
}

Status flags_parse(FlagParser *parser, char *const *arguments, Error *error) {
    parser->pass++;
    while (*arguments) {
        if (argument_is_flag(*arguments))
            TRY(take_flag(parser, &arguments, error));
        else if (starts_with_long_dash(*arguments))
            return FAIL(error, STATUS_INVALID, "'%.*s' starts with a long dash; type two hyphens",
                        (int)MIN(strcspn(*arguments, "="), MAX_NAME), *arguments);
        else if (!parser->operand)
            parser->operand = *arguments++;
        else
            return refuse_argument(parser, *arguments, arguments[-1], error);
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
