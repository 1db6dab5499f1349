#include "engine/grammar/grammar.h"

#include "engine/grammar/calls.h"
#include "engine/grammar/pattern.h"

static const ToolList *tools_of(GrammarSpec spec) {
    return spec.chat ? spec.chat->tools : NULL;
}

bool grammar_spec_binds(GrammarSpec spec) {
    const ToolList *tools = tools_of(spec);
    for (size_t i = 0; tools && i < tools->count; i++)
        if (spec.chat->must_call || spec.chat->bars_other_tools || tools->items[i].is_strict)
            return true;
    return spec.form.kind != ANSWER_FREE;
}

void form_describe(AnswerForm form, Buffer *out) {
    buffer_printf(out, "%d %d ", (int)form.kind, form.is_compact);
    json_write(out, form.value);
}

void calls_describe(GrammarSpec spec, Buffer *out) {
    if (!tools_of(spec))
        return;
    buffer_printf(out, " %s %d %d ", spec.syntax->name, spec.chat->must_call,
                  spec.chat->single_call);
    json_write_string(out, spec.chat->forced_tool);
    for (size_t i = 0; i < spec.chat->tools->count; i++) {
        const Tool *tool = &spec.chat->tools->items[i];
        json_write_string(out, tool->name);
        json_write(out, tool->parameters);
        buffer_printf(out, " %d", tool->is_strict);
    }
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

Status grammar_compile(Terms *terms, GrammarSpec spec, Term *start, Error *error) {
    const ToolList *tools = tools_of(spec);
    const bool must_call = tools && spec.chat->must_call;
    const bool has_prose = tools && !must_call && spec.form.kind == ANSWER_FREE;
    Term answer = TERM_NONE;
    if (has_prose)
        answer = compile_prose(terms, spec.syntax, tools);
    else if (!must_call)
        TRY(compile_form(terms, spec.form, &answer, error));
    Calls calls = {0};
    if (tools)
        TRY(compile_calls(terms, spec.syntax, spec.chat, &calls, error));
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
