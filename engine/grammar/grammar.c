#include "engine/grammar/grammar.h"

#include "engine/grammar/calls.h"
#include "engine/grammar/pattern.h"

static const Json *tools_of(Demand demand) {
    return demand.chat ? demand.chat->tools : NULL;
}

bool demand_binds(Demand demand) {
    JSON_FOR_EACH (tool, tools_of(demand))
        if (demand.chat->must_call || demand.chat->bars_other_tools || tool_is_strict(tool))
            return true;
    return demand.form.kind != ANSWER_FREE;
}

void form_describe(AnswerForm form, Buffer *out) {
    buffer_printf(out, "%d %d ", (int)form.kind, form.is_compact);
    json_write(out, form.value);
}

void calls_describe(Demand demand, Buffer *out) {
    if (!tools_of(demand))
        return;
    buffer_printf(out, " %s %d %d ", demand.syntax->name, demand.chat->must_call,
                  demand.chat->single_call);
    json_write_string(out, demand.chat->forced_tool);
    json_write(out, demand.chat->tools);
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

static Status compile_form(Terms *terms, AnswerForm form, Term *term, Error *error) {
    if (form.kind == ANSWER_REGEX)
        return compile_regex(terms, json_string(form.value), term, error);
    if (form.kind == ANSWER_OBJECT || form.kind == ANSWER_SCHEMA)
        return schema_compile(terms, form.kind == ANSWER_SCHEMA ? form.value : NULL,
                              form.is_compact, term, error);
    *term = compile_choices(terms, form.value);
    return STATUS_OK;
}

Status grammar_compile(Terms *terms, Demand demand, Term *start, Error *error) {
    const Json *tools = tools_of(demand);
    const bool must_call = tools && demand.chat->must_call;
    const bool has_prose = tools && !must_call && demand.form.kind == ANSWER_FREE;
    Term answer = TERM_NONE;
    if (has_prose)
        answer = compile_prose(terms, demand.syntax, tools);
    else if (!must_call)
        TRY(compile_form(terms, demand.form, &answer, error));
    Calls calls = {0};
    if (tools)
        TRY(compile_calls(terms, demand.syntax, demand.chat, &calls, error));
    *start = has_prose ? term_or(terms, calls.bare,
                                 term_then(terms, answer, term_optional(terms, calls.wrapped)))
                       : term_or(terms, answer, calls.wrapped);
    terms_seal(terms);
    if (terms->exhausted)
        return FAIL(error, STATUS_UNSUPPORTED, TOO_COMPLEX);
    if (terms->nodes[must_call ? calls.wrapped : answer].barren)
        return FAIL(error, STATUS_INVALID, UNSATISFIABLE);
    return STATUS_OK;
}
