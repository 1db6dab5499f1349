#include "engine/grammar/grammar.h"

#include "engine/base/log.h"
#include "engine/grammar/pattern.h"
#include "engine/text/reply/tool_call.h"

static const Json *tools_of(Demand demand) {
    return demand.chat ? demand.chat->tools : NULL;
}

static bool is_strict(const Json *tool) {
    return json_is_true(json_get(json_get(tool, "function"), "strict"));
}

bool demand_binds(Demand demand) {
    JSON_FOR_EACH (tool, tools_of(demand))
        if (demand.chat->must_call || is_strict(tool))
            return true;
    return demand.form.kind != ANSWER_FREE;
}

void form_describe(AnswerForm form, Buffer *out) {
    buffer_printf(out, "%d ", (int)form.kind);
    json_write(out, form.value);
}

void calls_describe(Demand demand, Buffer *out) {
    if (!tools_of(demand))
        return;
    buffer_printf(out, " %d %d ", demand.chat->must_call, demand.chat->single_call);
    json_write_string(out, demand.chat->forced_tool);
    json_write(out, demand.chat->tools);
}

// One call, and with `single_call` no more.
static Term compile_calls(Terms *terms, const ChatRules *rules) {
    const Term unchecked = schema_any_arguments(terms);
    bool has_warned = false;
    const size_t height = terms->height;
    JSON_FOR_EACH (tool, rules->tools) {
        const Json *function = json_get(tool, "function");
        const Str name = json_string(json_get(function, "name"));
        if ((rules->forced_tool.size > 0 && !str_equal(name, rules->forced_tool)) ||
            schema_find_tool(rules->tools, name) != function) // of two, the first is read
            continue;
        Term arguments = unchecked;
        Error lapse;
        const bool has_lapsed =
            (rules->must_call || is_strict(tool)) &&
            schema_compile_arguments(terms, function, &arguments, &lapse) != STATUS_OK;
        if (has_lapsed && is_strict(tool) && !has_warned) {
            log_warning("the strict tool \"%.80s\" is not held to all of its schema: %s", name.data,
                        lapse.message);
            has_warned = true;
        }
        terms_push(terms, SEQUENCE(terms, term_text(terms, name), term_text(terms, STR(">\n")),
                                   arguments));
    }
    const Term functions = terms_pop_choices(terms, height);
    const Term call = SEQUENCE(terms, term_text(terms, STR(CALL_OPEN "\n" FUNCTION_OPEN "=")),
                               functions, term_text(terms, STR("</function>\n</tool_call>")));
    const Term another = term_then(terms, term_text(terms, STR("\n")), call);
    return term_then(terms, call,
                     term_repeat(terms, another, 0, rules->single_call ? 0 : UNBOUNDED));
}

static Term compile_choices(Terms *terms, const Json *list) {
    const size_t height = terms->height;
    JSON_FOR_EACH (choice, list)
        terms_push(terms, term_text(terms, json_string(choice)));
    return terms_pop_choices(terms, height);
}

static Status compile_regex(Terms *terms, Str regex, Term *term, Error *error) {
    const Status status = pattern_compile(terms, regex, SPELL_RAW, MATCH_WHOLE, term, error);
    if (status != STATUS_OK)
        return FAIL(error, status, "the regex cannot be enforced: %s; change it", error->message);
    *term = term_prune(terms, *term);
    return STATUS_OK;
}

// Text in which nothing would be read as a call.
static Term compile_prose(Terms *terms) {
    const Term openings = pattern_term(terms, SPELL_RAW, CALL_OPEN "|" FUNCTION_OPEN "=");
    const Term text = term_repeat(terms, term_any_character(terms, SPELL_RAW), 0, UNBOUNDED);
    return term_and(terms, text, term_not(terms, SEQUENCE(terms, TERM_ALL, openings, TERM_ALL)));
}

static Status compile_form(Terms *terms, AnswerForm form, Term *term, Error *error) {
    if (form.kind == ANSWER_REGEX)
        return compile_regex(terms, json_string(form.value), term, error);
    if (form.kind == ANSWER_OBJECT || form.kind == ANSWER_SCHEMA)
        return schema_compile(terms, form.kind == ANSWER_SCHEMA ? form.value : NULL, term, error);
    *term = form.kind == ANSWER_CHOICE ? compile_choices(terms, form.value) : compile_prose(terms);
    return STATUS_OK;
}

Status grammar_compile(Terms *terms, Demand demand, Term *start, Error *error) {
    const bool must_call = tools_of(demand) && demand.chat->must_call;
    Term calls = TERM_NONE, answer = TERM_NONE;
    if (!must_call)
        TRY(compile_form(terms, demand.form, &answer, error));
    if (tools_of(demand))
        calls = compile_calls(terms, demand.chat);
    *start = must_call || demand.form.kind != ANSWER_FREE
                 ? term_or(terms, answer, calls)
                 : term_then(terms, answer, term_optional(terms, calls));
    terms_seal(terms);
    if (terms->exhausted)
        return FAIL(error, STATUS_UNSUPPORTED, TOO_COMPLEX);
    if (terms->nodes[must_call ? calls : answer].barren)
        return FAIL(error, STATUS_INVALID, UNSATISFIABLE);
    return STATUS_OK;
}
