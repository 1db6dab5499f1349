#include "engine/flags/flag.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/path.h"

const Flag *flag_named(const FlagGroup *const *groups, const char *name) {
    for (; *groups; groups++)
        FOR_EACH_FLAG (flag, *groups)
            if (strcmp(flag->name, name) == 0 || (flag->alias && strcmp(flag->alias, name) == 0))
                return flag;
    return NULL;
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

Status flag_expand_path(Arena *arena, const char **path, Error *error) {
    if (strstr(*path, "://") || strstr(*path, "{{") || strstr(*path, "{%"))
        return STATUS_OK;
    AUTO_FREE char *expanded = path_expand(*path);
    *path = arena_copy(arena, str_from(expanded)).data;
    if (**path == '~' || **path == '$' || strstr(*path, "${"))
        return FAIL(error, STATUS_INVALID,
                    "'%.200s' names a home folder or a variable that does not exist; write the "
                    "whole path, or ./ before a name that starts so",
                    *path);
    return STATUS_OK;
}

const OptionChoice *flag_choices(const Flag *flag, OptionChoice room[MAX_RECORDS]) {
    if (!flag->list_records)
        return flag->choices;
    flag->list_records(room);
    return room;
}

void flag_clear(const Flag *flag, void *options) {
    void *member = (char *)options + flag->offset;
    if (flag->type == FLAG_WORDS)
        free(((Words *)member)->items);
    else if (flag->type == FLAG_JSON || flag->type == FLAG_JSON_LIST)
        json_free(member);
    memset(member, 0, flag->size);
}

static Status store_choice(const Flag *flag, const char *text, void *member, Error *error) {
    OptionChoice room[MAX_RECORDS] = {0}, choice;
    TRY(choice_find(flag_choices(flag, room), flag->name, text, &choice, error));
    if (choice.note)
        log_info("%s %s %s", flag->name, text, choice.note);
    if (flag->type == FLAG_RECORD)
        memcpy(member, &choice.record, sizeof choice.record);
    else if (flag->type == FLAG_CHOICE)
        *(unsigned *)member = choice.value | (flag->has_commas ? *(unsigned *)member : 0);
    return STATUS_OK;
}

static Status store_object(const Flag *flag, const char *text, Json **object, Error *error) {
    json_free(object);
    if (json_parse(str_from(text), object, error) != STATUS_OK)
        return FAIL(error, STATUS_INVALID,
                    "%s is not a JSON object: %s; put single quotes around the JSON", flag->name,
                    error->message);
    if (json_type(*object) == JSON_OBJECT)
        return STATUS_OK;
    json_free(object);
    return FAIL(error, STATUS_INVALID,
                "%s is not a JSON object; write it like '{\"key\": 1}', or as %s.key 1", flag->name,
                flag->name);
}

static Status store_list(const Flag *flag, const char *text, Json **list, Error *error) {
    json_free(list);
    bool valid =
        json_parse(str_from(text), list, error) == STATUS_OK && json_type(*list) == JSON_ARRAY;
    JSON_FOR_EACH (item, valid ? *list : NULL)
        valid &= json_string(item).size > 0;
    if (!valid)
        return FAIL(error, STATUS_INVALID,
                    "%s is not a JSON list of strings; write it like '[\"*\"]'", flag->name);
    return STATUS_OK;
}

static Status store_switch(const Flag *flag, const char *text, bool *member, Error *error) {
    const bool is_on = strcmp(text, "on") == 0 || strcmp(text, "1") == 0;
    if (!is_on && *text && strcmp(text, "off") != 0 && strcmp(text, "0") != 0)
        return FAIL(error, STATUS_INVALID, "%s cannot be '%.40s'; use 1 or 0", flag->name, text);
    *member = is_on != flag->is_inverse;
    return STATUS_OK;
}

static Status store_value(const Flag *flag, const char *text, void *member, Error *error) {
    int64_t whole;
    if (flag->check)
        TRY(flag->check(text, error));
    switch (flag->type) {
    case FLAG_SWITCH:
        return store_switch(flag, text, member, error);
    case FLAG_INT:
        TRY(flag_parse_whole(flag, text, &whole, error));
        *(int *)member = (int)whole;
        break;
    case FLAG_BYTES:
        TRY(flag_parse_whole(flag, text, &whole, error));
        *(size_t *)member = (size_t)whole;
        break;
    case FLAG_FLOAT:
        return flag_parse_float(flag, text, member, error);
    case FLAG_CHOICE:
    case FLAG_RECORD:
        return store_choice(flag, text, member, error);
    case FLAG_TEXT:
        *(const char **)member = text;
        break;
    case FLAG_WORDS:
        words_add(member, text);
        break;
    case FLAG_JSON:
        return store_object(flag, text, member, error);
    case FLAG_JSON_LIST:
        return store_list(flag, text, member, error);
    case FLAG_CUSTOM:
        return flag->read(flag, text, member, error);
    case FLAG_IGNORED:
    case FLAG_REFUSED:
        return flag->choices ? store_choice(flag, text, member, error) : STATUS_OK;
    }
    return STATUS_OK;
}

Status flag_store(const Flag *flag, const char *text, void *options, Arena *arena, Error *error) {
    void *member = (char *)options + flag->offset;
    if (flag_takes_path(flag))
        TRY(flag_expand_path(arena, &text, error));
    if (!flag->has_commas)
        return store_value(flag, text, member, error);
    flag_clear(flag, options);
    for (Str rest = str_from(text);;) {
        const size_t size = strcspn(rest.data, ",");
        const Str item = arena_copy(arena, str_trim(str_slice(rest, 0, size)));
        TRY(store_value(flag, item.data, member, error));
        if (size == rest.size)
            return STATUS_OK;
        rest = str_rest(rest, size + 1);
    }
}
