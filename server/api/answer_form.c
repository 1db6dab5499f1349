#include "server/api/answer_form.h"

#include "engine/base/sizes.h"

static bool is_list_of_strings(const Json *list) {
    JSON_FOR_EACH (item, list)
        if (json_type(item) != JSON_STRING)
            return false;
    return json_type(list) == JSON_ARRAY && json_first(list);
}

// vLLM takes a schema as text too.
static const Json *parse_schema(Call *call, const Json *value, const char *field) {
    if (json_type(value) != JSON_STRING)
        return value;
    Error error;
    call_relay(call, field, json_parse(json_string(value), &call->schema, &error), &error);
    return call->schema;
}

static void set_form(Call *call, AnswerForm *form, AnswerForm wish, const char *field) {
    if (form->kind != ANSWER_FREE) {
        call_reject(call, field, "%s is a second form for the answer; send only one", field);
        return;
    }
    if (wish.kind == ANSWER_SCHEMA)
        wish.value = parse_schema(call, wish.value, field);
    const JsonType type = json_type(wish.value);
    const char *wanted = NULL;
    if (wish.kind == ANSWER_SCHEMA && type != JSON_OBJECT && type != JSON_BOOL)
        wanted = "a schema, which is an object";
    else if (wish.kind == ANSWER_CHOICE && !is_list_of_strings(wish.value))
        wanted = "a list of at least one string as its choice";
    else if (wish.kind == ANSWER_REGEX && type != JSON_STRING)
        wanted = "a string as its regex";
    if (wanted)
        call_reject(call, field, "%s needs %s", field, wanted);
    *form = wish;
}

static void read_format(Call *call, AnswerForm *form, const Json *format, const char *field) {
    if (!format) {
        field = "response_format";
        format = field_of_type(call, call->body, field, JSON_OBJECT);
    }
    const Str type = json_get_string(format, "type");
    const Json *schema = json_get(json_get(format, "json_schema"), "schema");
    if (str_is(type, "json_schema") || (str_is(type, "json_object") && json_get(format, "schema")))
        set_form(call, form,
                 (AnswerForm){ANSWER_SCHEMA, .value = schema ? schema : json_get(format, "schema")},
                 field);
    else if (str_is(type, "json_object"))
        set_form(call, form, (AnswerForm){ANSWER_OBJECT, .value = NULL}, field);
    else if (format && !str_is(type, "text"))
        call_reject(call, field, "%s must have the type text, json_object or json_schema", field);
}

AnswerForm answer_form_read(Call *call, const Json *format, const char *format_field) {
    static const struct {
        const char *member, *older_field;
        AnswerKind kind;
    } forms[] = {{"json", "guided_json", ANSWER_SCHEMA},
                 {"choice", "guided_choice", ANSWER_CHOICE},
                 {"regex", "guided_regex", ANSWER_REGEX}};
    static const char *const unsupported[] = {"grammar", "structural_tag", "whitespace_pattern"};
    const char *field = "structured_outputs";
    const Json *outputs = field_of_type(call, call->body, field, JSON_OBJECT);
    AnswerForm form = {0};
    read_format(call, &form, format, format_field);
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const Json *newer = json_get(outputs, forms[i].member);
        const Json *older = json_get(call->body, forms[i].older_field);
        if (newer)
            set_form(call, &form, (AnswerForm){forms[i].kind, .value = newer}, field);
        if (older)
            set_form(call, &form, (AnswerForm){forms[i].kind, .value = older},
                     forms[i].older_field);
    }
    if (field_bool(call, outputs, "json_object", false))
        set_form(call, &form, (AnswerForm){ANSWER_OBJECT, .value = NULL}, field);
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const Json *value = json_get(outputs, unsupported[i]);
        if (value && !json_is_false(value))
            call_reject(call, field, "%s.%s is not supported; leave it out", field, unsupported[i]);
    }
    if (json_first(outputs) && form.kind == ANSWER_FREE)
        call_reject(call, field, "%s needs json, json_object, choice or regex", field);
    form.is_compact = field_bool(call, outputs, "disable_any_whitespace",
                                 engine_info(call->engine)->prefers_compact_json);
    return form;
}
