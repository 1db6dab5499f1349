#include "server/cli/parser.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/log.h"

enum {
    MAX_NAME = 64
};

void flags_write_json_value(Buffer *out, Str text) {
    AUTO(json_free) Json *value = NULL;
    if (json_parse(text, &value, &(Error){{0}}) == STATUS_OK)
        buffer_append(out, text);
    else
        json_write_string(out, text);
}

bool argument_is_flag(const char *argument) {
    return argument[0] == '-' &&
           (isalpha((uint8_t)argument[1]) || (argument[1] == '-' && isalpha((uint8_t)argument[2])));
}

// NULL if none is near.
static const Flag *find_nearest(const FlagGroup *const *groups, const char *name) {
    const Flag *nearest = NULL;
    size_t least = 1 + strlen(name) / 3; // anything further is no likely slip
    for (; *groups; groups++) {
        FOR_EACH_FLAG (flag, *groups) {
            size_t distance = str_edit_distance(str_from(name), str_from(flag->name));
            if (starts_with(flag->name, name))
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
    const Flag *flag = flag_named(groups, name);
    if (flag || !starts_with(name, "--no-"))
        return (FlagUse){.flag = flag};
    char positive[MAX_NAME];
    snprintf(positive, sizeof positive, "--%s", name + 5);
    flag = flag_named(groups, positive);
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
    use->keys = str_rest(typed, name_size);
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

// Merges {"a": {"b": text}}, for the keys ".a.b", into the flag's object.
static Status store_json_member(FlagParser *parser, FlagUse use, const char *text, Error *error) {
    AUTO(buffer_free) Buffer nested = {0};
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

    Json **object = (Json **)((char *)parser->options + use.flag->offset);
    AUTO(json_free) Json *patch = NULL;
    const bool valid = !str_ends_with(use.keys, STR("+")) && // vLLM's way to extend a list
                       (*object || json_parse(STR("{}"), object, error) == STATUS_OK) &&
                       json_parse(buffer_str(&nested), &patch, error) == STATUS_OK &&
                       json_merge(*object, patch, error) == STATUS_OK;
    return valid
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "%s%.*s cannot be set; give %s one whole JSON object",
                      use.flag->name, STR_ARG(use.keys), use.flag->name);
}

// Whether a flag has been used, from the `first` of the parser's uses on.
static bool is_used(const FlagParser *parser, const Flag *flag, size_t first) {
    for (size_t i = first; i < parser->used.count; i++)
        if (strcmp(parser->used.items[i], flag->name) == 0)
            return true;
    return false;
}

static Status store(FlagParser *parser, FlagUse use, const char *text, Error *error) {
    const Flag *flag = use.flag;
    if (!is_used(parser, flag, parser->used_earlier)) {
        words_add(&parser->used, flag->name);
        if (flag->type == FLAG_WORDS)
            flag_clear(flag, parser->options);
    }
    if (flag->given)
        *(bool *)((char *)parser->options + flag->given) = true;
    return flag->type == FLAG_JSON && use.keys.size > 0
               ? store_json_member(parser, use, text, error)
               : flag_store(flag, text, parser->options, parser->arena, error);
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
        const char *next = **arguments;
        const bool has_truth =
            next && (strcasecmp(next, "true") == 0 || strcasecmp(next, "false") == 0);
        if (!attached && !has_truth)
            return store(parser, use, use.negated ? "off" : "on", error);
        const bool is_negative = starts_with(flag->name, "--no-");
        return FAIL(error, STATUS_INVALID,
                    "%s takes no value; write it alone, or --%s%s for the opposite", flag->name,
                    is_negative ? "" : "no-", flag->name + (is_negative ? 5 : 2));
    }
    const char *text = attached ? attached : take_value(arguments);
    if (!text)
        return FAIL(error, STATUS_INVALID, "%s needs a value; write %s=%s", flag->name, flag->name,
                    flag->value);
    const char *unit = **arguments; // of 4 GiB, without quotes
    if (flag->type == FLAG_BYTES && unit && is_unit_of_bytes(unit))
        text = arena_format(parser->arena, "%s %s", text, take_value(arguments));
    const bool takes_more = !attached && ends_with(flag->value, "...");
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
    return starts_with(argument, "\u2013") || starts_with(argument, "\u2014");
}

// `previous` is the argument before it.
static Status refuse_argument(const FlagParser *parser, const char *argument, const char *previous,
                              Error *error) {
    const char *remedy = "put quotes around a value that has spaces";
    if (str_trim(str_from(argument)).size == 0 || strcmp(argument, "\\") == 0)
        remedy = "remove it, and any space after a backslash that ends a line";
    else if (previous == parser->operand && flag_named(parser->groups, "--prompt"))
        remedy = "the text comes after --prompt";
    else if (previous == parser->operand)
        remedy = "give one MODEL, in quotes if it has spaces, and then only flags";
    return FAIL(error, STATUS_INVALID, "unexpected argument '%.100s'; %s", argument, remedy);
}

Status flags_parse(FlagParser *parser, char *const *arguments, Error *error) {
    parser->used_earlier = parser->used.count;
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

Status flags_store_presets(FlagParser *parser, Error *error) {
    FOR_EACH_GROUP (group, parser->groups)
        FOR_EACH_FLAG (flag, *group)
            if (flag->preset)
                TRY(flag_store(flag, flag->preset, parser->options, parser->arena, error));
    return STATUS_OK;
}

Status flags_fall_back(FlagParser *parser, const Flag *flag, const char *source, const char *text,
                       Error *error) {
    const Status status =
        is_used(parser, flag, 0) ? STATUS_OK : store(parser, (FlagUse){.flag = flag}, text, error);
    return error_within(source, status, error);
}

// An empty one counts as unset only if there is a preset to take its place: it is also what a
// secret looks like that failed to arrive.
Status flags_read_variables(FlagParser *parser, Error *error) {
    FOR_EACH_GROUP (group, parser->groups) {
        FOR_EACH_FLAG (flag, *group) {
            const char *text = flag->variable ? getenv(flag->variable) : NULL;
            if (text && (*text || !flag->preset))
                TRY(flags_fall_back(parser, flag, flag->variable, text, error));
        }
    }
    return STATUS_OK;
}
