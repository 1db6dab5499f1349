#include "engine/text/chat_template.h"

#include <stdlib.h>
#include <strings.h>

#include "engine/base/file.h"
#include "engine/base/sizes.h"
#include "engine/files/model_files.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/tokenizer/config.h"

enum {
    MAX_TEMPLATE_BYTES = 1 << 20
};

struct ChatTemplate {
    Arena arena; // holds the rest
    const Statement *usual, *with_tools;
    Scope special_tokens;
    Buffer source; // of `usual`
    char *name;    // of where that came from
    bool uses_messages;
};

// What a template is made from.
typedef struct {
    char *name; // for errors: a path, or the flag
    Buffer file;
    Json *tokenizer_config, *template_json;
    Str usual, with_tools; // point into the above or the flag; `data` is NULL if there is none
    ChatTemplate *template;
} Sources;

static Status read_override(const char *override, Sources *sources, Error *error) {
    const Str text = str_from(override);
    const bool has_tag = str_contains(text, STR("{{")) || str_contains(text, STR("{%"));
    if (has_tag && !file_exists(override)) {
        sources->name = mem_format("--chat-template");
        sources->usual = text;
        return STATUS_OK;
    }
    sources->name = mem_format("%s", override);
    const Status status = file_read(override, MAX_TEMPLATE_BYTES, &sources->file, error);
    if (status == STATUS_NOT_FOUND)
        return FAIL(error, status,
                    "--chat-template '%s' is neither a file nor a Jinja template; check the path",
                    override);
    sources->usual = buffer_str(&sources->file);
    return status;
}

// The "chat_template" of a JSON file is a string, or a list of named templates.
static Status choose_from_json(const Json *file, Sources *sources, Error *error) {
    const Json *field = json_get(file, "chat_template");
    if (json_type(field) == JSON_STRING)
        sources->usual = json_string(field);
    JSON_FOR_EACH (entry, field) {
        const Str name = json_get_string(entry, "name");
        if (str_is(name, "default"))
            sources->usual = json_get_string(entry, "template");
        else if (str_is(name, "tool_use"))
            sources->with_tools = json_get_string(entry, "template");
    }
    if (field && !sources->usual.data)
        return FAIL(error, STATUS_INVALID,
                    "%s: chat_template is neither a string nor a list with a \"default\"; give a "
                    "template with --chat-template",
                    sources->name);
    return STATUS_OK;
}

// Makes `file` the source that errors name, and gives its path.
static const char *turn_to(Sources *sources, const char *model, const char *file) {
    free(sources->name);
    return sources->name = model_file_path(model, file);
}

// The files that hold only a template. A folder may have neither.
static Status read_own_file(const char *folder, Sources *sources, Error *error) {
    const Status status = file_read(turn_to(sources, folder, "chat_template.jinja"),
                                    MAX_TEMPLATE_BYTES, &sources->file, error);
    if (status != STATUS_NOT_FOUND) {
        sources->usual = buffer_str(&sources->file);
        return status;
    }
    turn_to(sources, folder, "chat_template.json");
    TRY(model_read_optional_json(folder, "chat_template.json", &sources->template_json, error));
    return choose_from_json(sources->template_json, sources, error);
}

static Status read_sources(const char *model, const char *override, Sources *sources,
                           Error *error) {
    TRY(tokenizer_config_read(model, &sources->tokenizer_config, error));
    if (override)
        return read_override(override, sources, error);
    if (!model_is_gguf(model))
        TRY(read_own_file(model, sources, error));
    if (sources->usual.data)
        return STATUS_OK;
    turn_to(sources, model, "tokenizer_config.json");
    return choose_from_json(sources->tokenizer_config, sources, error);
}

// Takes the members whose names end in "_token". Each is a spelling, or an object that holds one.
static void define_special_tokens(Run *run, const Json *object, Dict *variables) {
    JSON_FOR_EACH (member, object) {
        const Json *token = json_type(member) == JSON_OBJECT ? json_get(member, "content") : member;
        if (str_ends_with(json_key(member), STR("_token")) && json_type(token) == JSON_STRING)
            dict_set(run, variables, value_string(text_copy(run, json_key(member), (Origin){0})),
                     value_string(text_copy(run, json_string(token), (Origin){0})));
    }
}

// A page that shows a template holds its tags too, but only after these.
static bool is_web_page(Str source) {
    const Str openings[] = {STR("<!doctype html"), STR("<html")};
    for (size_t at = 0; at < source.size && source.data[at] != '{'; at++)
        for (size_t i = 0; i < COUNT_OF(openings); i++)
            if (source.size - at >= openings[i].size &&
                strncasecmp(source.data + at, openings[i].data, openings[i].size) == 0)
                return true;
    return false;
}

// To Jinja, what a wrong link or file gives is a template like any other.
static void refuse_other_files(Run *run, Str source) {
    if (is_web_page(source))
        run_fail(
            run,
            "this is an HTML page, as the link to a file's page gives instead of the raw file");
    json_parse(source, &run->json, &(Error){{0}});
    if (json_get(run->json, "chat_template"))
        run_fail(run, "this is JSON, of which only the text of \"chat_template\" is the template");
    if (json_type(run->json) == JSON_OBJECT)
        run_fail(run, "this is JSON, such as a failed download leaves, and no Jinja template");
    json_free(&run->json);
}

static const Statement *parse_source(Run *run, Str source) {
    if (source.size == 0)
        run_fail(run, "the template is empty");
    if (source.size > MAX_TEMPLATE_BYTES)
        run_fail(run, "the template is larger than %d bytes", MAX_TEMPLATE_BYTES);
    refuse_other_files(run, source);
    return jinja_parse(run, source);
}

static void compile(Run *run, void *context) {
    const Sources *sources = context;
    ChatTemplate *template = sources->template;
    Dict *tokens = &template->special_tokens.variables;
    define_special_tokens(run, sources->tokenizer_config, tokens);
    define_special_tokens(run, json_get(sources->tokenizer_config, "extra_special_tokens"), tokens);
    template->usual = parse_source(run, sources->usual);
    template->with_tools =
        sources->with_tools.data ? parse_source(run, sources->with_tools) : template->usual;
    template->uses_messages = jinja_has_name(run, sources->usual, "messages");
    template->name = mem_format("%s", sources->name);
    buffer_append(&template->source, sources->usual);
    template->arena = run->arena;
    run->arena = (Arena){0};
}

Status chat_template_open(const char *model, const char *override, ChatTemplate **template,
                          Error *error) {
    Sources sources = {0};
    Status status = read_sources(model, override, &sources, error);
    if (status == STATUS_OK && sources.usual.data) {
        sources.template = mem_alloc(1, sizeof *sources.template);
        AUTO(run_free) Run run = {0};
        status = run_protected(&run, compile, &sources);
        if (status != STATUS_OK) {
            error_set(error, "%s: %s; edit the template, or give another with --chat-template",
                      sources.name, run.error.message);
            chat_template_close(&sources.template);
        }
    }
    *template = sources.template;
    free(sources.name);
    buffer_free(&sources.file);
    json_free(&sources.tokenizer_config);
    json_free(&sources.template_json);
    return status;
}

void chat_template_close(ChatTemplate **template) {
    if (*template) {
        arena_free(&(*template)->arena);
        buffer_free(&(*template)->source);
        free((*template)->name);
    }
    free(*template);
    *template = NULL;
}

Status chat_template_check(const ChatTemplate *template, Error *error) {
    if (!template || template->uses_messages)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s never uses `messages`, so every chat would get the same prompt; give a Jinja "
                "chat template with --chat-template",
                template->name);
}

Str chat_template_source(const ChatTemplate *template) {
    return buffer_str(&template->source);
}

typedef struct {
    const ChatTemplate *template;
    TemplateInputs inputs;
    Text output;
} Rendering;

static void render(Run *run, void *context) {
    Rendering *rendering = context;
    const ChatTemplate *template = rendering->template;
    Scope scope = {.outer = &template->special_tokens};
    dict_set(run, &scope.variables, value_literal(run, STR("documents")), value_none());
    rendering->inputs.define(run, rendering->inputs.source, &scope.variables);
    const Value *tools = dict_find(run, &scope.variables, value_literal(run, STR("tools")));
    const bool has_tools = tools && value_is_given(*tools);
    rendering->output =
        jinja_render(run, has_tools ? template->with_tools : template->usual, &scope);
}

// The turn that a text opens with. A system turn is often written ahead of the loop over messages,
// and shows only by quoting its message: then all that comes before the quote is part of it too.
static int opening_turn(Text text) {
    for (size_t at = 0; at < text.size;) {
        const Origin origin = text_next_origin(text, &at);
        if (origin.message > 0)
            return origin.in_turn ? 0 : origin.message;
    }
    return 0;
}

// Where the last turn ends. The generation prompt comes after it.
static size_t end_of_turns(Text text) {
    size_t end = 0;
    for (size_t at = 0; at < text.size;)
        if (text_next_origin(text, &at).message > 0)
            end = at;
    return end;
}

// Text between two turns is part of the first.
static void cut_into_spans(Text text, RenderedChat *rendered) {
    const size_t end = end_of_turns(text);
    int turn = opening_turn(text);
    size_t capacity = 0;
    for (size_t at = 0; at < text.size;) {
        const size_t begin = at;
        const Origin origin = text_next_origin(text, &at);
        if (origin.message > 0 || begin >= end)
            turn = origin.message;
        const Span span = {begin, at, origin.from_request ? SPAN_MESSAGE : SPAN_TEMPLATE, turn - 1};
        const size_t count = rendered->span_count;
        rendered->spans = mem_grow(rendered->spans, &capacity, count + 1, sizeof span);
        if (count > 0 && rendered->spans[count - 1].kind == span.kind &&
            rendered->spans[count - 1].message == span.message)
            rendered->spans[count - 1].end = span.end;
        else
            rendered->spans[rendered->span_count++] = span;
    }
}

Status chat_template_render(const ChatTemplate *template, TemplateInputs inputs,
                            RenderedChat *rendered, Error *error) {
    *rendered = (RenderedChat){0};
    AUTO(run_free) Run run = {0};
    Rendering rendering = {.template = template, .inputs = inputs};
    const Status status = run_protected(&run, render, &rendering);
    if (status == STATUS_OK) {
        buffer_append(&rendered->text, text_str(rendering.output));
        cut_into_spans(rendering.output, rendered);
    } else if (run.raised) {
        *error = run.error;
        // What stands in the template word for word is not the request's.
        const bool is_own = str_contains(buffer_str(&template->source), str_from(error->message));
        error_set_redacted(error, is_own ? error->message : "the chat template raised: ...");
    } else {
        error_set(error, "chat template: %s; check the request against the template",
                  run.error.message);
    }
    return status;
}

void rendered_chat_free(RenderedChat *rendered) {
    buffer_free(&rendered->text);
    free(rendered->spans);
    *rendered = (RenderedChat){0};
}
