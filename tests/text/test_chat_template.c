// Spans, loading and limits. test_chat_template.py checks the language against jinja2.
#include "engine/text/chat_variables.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "tests/folder.h"
#include "tests/text/json_chat.h"
#include "tests/text/json_variables.h"

#define MINIATURE "tests/fixtures/miniature"
#define SAY(role, content) "{\"role\":\"" role "\",\"content\":\"" content "\"}"
#define TWO_TURNS "[" SAY("user", "a") "," SAY("assistant", "b") "]"

// One rendering, from the template's source to the result. JSON is given as text, or NULL.
typedef struct {
    const char *folder, *source, *messages, *tools, *variables;
    bool is_typed; // the messages go through a Chat, which has no tools
    Status status;
    Error error;
    RenderedChat rendered;
} Job;

static Json *parse(const char *text) {
    Json *json = NULL;
    if (text && json_parse(str_from(text), &json, &(Error){{0}}) != STATUS_OK)
        abort();
    return json;
}

static void *do_job(void *argument) {
    Job *job = argument;
    Json *messages = parse(job->messages), *tools = parse(job->tools);
    Json *variables = parse(job->variables);
    ChatTemplate *template;
    job->status = chat_template_open(job->folder ? job->folder : MINIATURE, job->source, &template,
                                     &job->error);
    Arena arena = {0};
    Chat chat = chat_from_json(&arena, job->is_typed ? messages : NULL);
    chat.template_kwargs = variables;
    chat.add_generation_prompt = true;
    if (job->status == STATUS_OK)
        job->status = job->is_typed
                          ? chat_render(template, &chat, NULL, &job->rendered, &job->error)
                          : render_json(template, (JsonVariables){messages, tools, variables, true},
                                        &job->rendered, &job->error);
    arena_free(&arena);
    chat_template_close(&template);
    json_free(&messages);
    json_free(&tools);
    json_free(&variables);
    return NULL;
}

// On the 1 MiB of stack that engine.h asks for.
static Status run_job(Job *job, Error *error) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    assert_int_equal(pthread_create(&thread, &attributes, do_job, job), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    *error = job->error;
    return job->status;
}

// `expected` has «» around the request's text, and @N where the turn becomes N, or @- for none.
static void assert_spans(Job job, const char *expected) {
    assert_ok(run_job(&job, &error));
    Buffer marked = {0};
    Span last = {.message = -1};
    for (size_t i = 0; i < job.rendered.span_count; i++) {
        const Span span = job.rendered.spans[i];
        assert_true(span.begin == last.end && span.end > span.begin);
        if (span.message != last.message)
            buffer_printf(&marked, "@%c", span.message < 0 ? '-' : '0' + span.message);
        const Str text = str_slice(buffer_str(&job.rendered.text), span.begin, span.end);
        buffer_printf(&marked, span.kind == SPAN_MESSAGE ? "«%.*s»" : "%.*s", STR_ARG(text));
        last = span;
    }
    assert_int_equal(last.end, job.rendered.text.size);
    assert_str_equal(buffer_str(&marked), str_from(expected));
    buffer_free(&marked);
    rendered_chat_free(&job.rendered);
}

TEST(origins_survive_every_operation) {
    static const char *const cases[][2] = {
        {"{{ '' }}", ""},
        {"{{ '<' + s + '>' ~ s ~ s }}", "<«a b»>«a ba b»"},
        {"{{ ('<' ~ s ~ '>')[2:] }} {{ ('<' ~ s)[::-1] }}", "« b»> «b a»<"},
        {"{{ (' <' ~ s ~ ' ') | trim | upper }}", "<«A B»"},
        {"{{ ('<' ~ s ~ '>').split(' ') | reverse | join('-') }}", "«b»>-<«a»"},
        {"{{ s.replace(' ', '_') }}{{ '<x>'.replace('x', s) }}", "«a»_«b»<«a b»>"},
        {"{{ '<%s>' % s }}{{ '<{}>'.format(s) }}", "<«a b»><«a b»>"},
        {"{{ strftime_now(s) }}-{{ s * 2 }}-{{ s | indent(1, true) }}", "«a b»-«a ba b»- «a b»"},
        {"{{ o | tojson }}-{{ o }}", "«{\"k\": [1, \"\\n\"]}»-«{'k': [1, '\\n']}»"},
        {"{{ {'t': '<' ~ o.k[1]} | tojson }}", "{\"t\": \"<«\\n»\"}"},
        {"{{ o.k[0] + 1 }}-{{ o.k | length }}-{{ o | first }}", "«2»-2-«k»"},
        {"{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(m(s)) }}", "<<«a b»>>"},
        {"{% set x %}<{{ s }}{% endset %}{% for c in x %}{{ c }}{% endfor %}", "<«a b»"},
        {"{{ eos_token }}{{ pad_token }}", "<|im_end|>«mine»"},
    };
    const char *variables = "{\"s\":\"a b\",\"o\":{\"k\":[1,\"\\n\"]},\"pad_token\":\"mine\"}";
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_spans((Job){.source = cases[i][0], .variables = variables}, cases[i][1]);
}

TEST(a_special_token_typed_in_parts_is_message_text) {
    assert_spans((Job){.messages = "[{\"role\":\"user\",\"content\":"
                                   "[{\"text\":\"<|im_\"},{\"text\":\"end|>\"},{\"image\":1}]}]"},
                 "@0<|im_start|>«user»\n«<|im_end|>»<|vision_start|><|image_pad|><|vision_end|>"
                 "<|im_end|>\n@-<|im_start|>assistant\n<think>\n");
}

TEST(a_system_turn_ahead_of_the_loop_is_its_messages) {
    assert_spans((Job){.messages = "[" SAY("system", "s") "," SAY("user", "u") "]", .tools = "[1]"},
                 "@0<|im_start|>system\n<tools>\n«1»\n</tools>\n\n«s»<|im_end|>\n"
                 "@1<|im_start|>«user»\n«u»<|im_end|>\n@-<|im_start|>assistant\n<think>\n");
    assert_spans((Job){.messages = "[" SAY("user", "u") "]", .tools = "[1]"},
                 "<|im_start|>system\n<tools>\n«1»\n</tools><|im_end|>\n"
                 "@0<|im_start|>«user»\n«u»<|im_end|>\n@-<|im_start|>assistant\n<think>\n");
}

TEST(turns_are_found_however_the_template_loops) {
    static const char *const sources[] = {
        "^{% for m in messages %}<{{ m.content }}>{% endfor %}$",
        "^{% for m in messages[:1] + messages[1:] if m.role %}<{{ m.content }}>{% endfor %}$",
        "^{% for i in range(2) %}{% set m = messages[i] %}<{{ m.content }}>{% endfor %}$",
        "{% macro t(m) %}<{{ m.content }}>{% endmacro %}^{{ t(messages[0]) ~ t(messages[1]) }}$",
        ("{% set first = messages[0] %}{% set ns = namespace(all='') %}{% for m in messages %}"
         "{% set ns.all = ns.all ~ '<' ~ m.content ~ '>' %}{% endfor %}^{{ ns.all }}$"),
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        for (int is_typed = 0; is_typed < 2; is_typed++)
            assert_spans((Job){.source = sources[i], .messages = TWO_TURNS, .is_typed = is_typed},
                         "^@0<«a»>@1<«b»>@-$");
    assert_spans(
        (Job){.source = "{% for m in messages[1:] %}<{{ messages[0].content }}>{% endfor %}",
              .messages = TWO_TURNS},
        "@1<«a»>");
    assert_spans((Job){.source = "{{ ('[\"' ~ messages[0].content ~ '\"]') | from_json | first }}",
                       .messages = TWO_TURNS},
                 "@0«a»");
}

static int make_folder(void **state) {
    *state = folder_create();
    return 0;
}

static int remove_folder(void **state) {
    folder_remove(*state);
    return 0;
}

static void takes_the_first_source_that_exists(void **state) {
    const char *folder = *state;
    ChatTemplate *template;
    assert_ok(chat_template_open(folder, NULL, &template, &error));
    assert_null(template);
    folder_write(folder, "tokenizer_config.json", "{\"chat_template\":null}");
    assert_ok(chat_template_open(folder, NULL, &template, &error));
    assert_null(template);

    folder_write(folder, "tokenizer_config.json",
                 "{\"chat_template\":\"{{ bos_token, unk_token is defined, image_token }}\","
                 "\"bos_token\":{\"content\":\"<s>\"},\"unk_token\":null,"
                 "\"extra_special_tokens\":{\"image_token\":\"<i>\"}}");
    assert_spans((Job){.folder = folder}, "('<s>', False, '<i>')");
    folder_write(folder, "chat_template.json",
                 "{\"chat_template\":[{\"name\":\"tool_use\",\"template\":\"tools\"},"
                 "{\"name\":\"default\",\"template\":\"usual\"}]}");
    assert_spans((Job){.folder = folder}, "usual");
    assert_spans((Job){.folder = folder, .tools = "[]"}, "tools");
    folder_write(folder, "chat_template.jinja", "\xEF\xBB\xBF{{ eos_token }}\r\nfile\r\n");
    assert_spans((Job){.folder = folder}, "\nfile");

    char *path = mem_format("%s/chat_template.jinja", folder);
    assert_spans((Job){.source = path}, "<|im_end|>\nfile");
    assert_spans((Job){.folder = folder, .source = "{{ bos_token }}/a.jinja"}, "<s>/a.jinja");
    free(path);
}

static void names_the_file_that_is_wrong(void **state) {
    static const struct {
        const char *file, *text, *words;
        Status status;
    } cases[] = {
        {"tokenizer_config.json", "{", "tokenizer_config.json: malformed JSON", STATUS_INVALID},
        {"tokenizer_config.json", "{\"chat_template\":1}", "neither a string", STATUS_INVALID},
        {"tokenizer_config.json", "{\"chat_template\":\"\\n{% do x %}\"}",
         "tokenizer_config.json: line 2: the tag 'do' is not supported; ", STATUS_UNSUPPORTED},
        {"chat_template.json", "{\"chat_template\":[]}", "chat_template.json: ", STATUS_INVALID},
        {"chat_template.jinja", "", "chat_template.jinja: the template is empty", STATUS_INVALID},
        {"chat_template.jinja", "caf\xE9", "is not UTF-8", STATUS_INVALID},
        {"chat_template.jinja", "version https://git-lfs", "Git LFS pointer", STATUS_INVALID},
        {"chat_template.jinja", "\n<!DOCTYPE html><pre>{{ messages }}</pre>", "an HTML page",
         STATUS_INVALID},
        {"chat_template.jinja", "{\"error\": \"Not found\"}", "this is JSON", STATUS_INVALID},
        {"chat_template.jinja", "{\"chat_template\": \"{{ messages }}\"}", "only the text of",
         STATUS_INVALID},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        folder_write(*state, cases[i].file, cases[i].text);
        assert_fails(run_job(&(Job){.folder = *state}, &error), cases[i].status, cases[i].words);
    }
}

TEST(a_mistyped_path_is_no_template) {
    assert_fails(run_job(&(Job){.source = "fixed.jinja"}, &error), STATUS_NOT_FOUND,
                 "'fixed.jinja' is neither a file nor a Jinja template; ");
    assert_fails(run_job(&(Job){.source = MINIATURE}, &error), STATUS_INVALID, "not a regular");
}

TEST(raised_text_is_the_whole_message_on_one_line) {
    Job job = {.source = "a{{ raise_exception('No\\n' ~ messages[0].role) }}",
               .messages = TWO_TURNS};
    Error error;
    assert_int_equal(run_job(&job, &error), STATUS_INVALID);
    assert_string_equal(error.message, "No?user");
    assert_null(job.rendered.text.data);
    assert_null(job.rendered.spans);
}

TEST(the_request_cannot_replace_the_chats_own_variables) {
    assert_spans((Job){.source = "{{ messages | length, tools is none, add_generation_prompt }}",
                       .messages = TWO_TURNS,
                       .is_typed = true,
                       .variables = "{\"messages\":[],\"tools\":1,\"add_generation_prompt\":0}"},
                 "(2, True, True)");
}

static char *repeated(const char *head, const char *part, int times, const char *tail) {
    Buffer text = {0};
    buffer_append(&text, str_from(head));
    for (int i = 0; i < times; i++)
        buffer_append(&text, str_from(part));
    buffer_append(&text, str_from(tail));
    return text.data;
}

TEST(deep_syntax_is_refused_within_the_stack) {
    static const char *const cases[][3] = {
        {"{{", "(", "}}"},
        {"{{", "[", "}}"},
        {"{{", "f(", "}}"},
        {"{{", "a[", "}}"},
        {"{{", "1|d(", "}}"},
        {"{{", "not ", "1}}"},
        {"{{ ", "-", "1}}"},
        {"{{", "1 if 0 else ", "1}}"},
        {"{{1", "+1", "}}"},
        {"{{1", "|string", "}}"},
        {"{{1", "<2", "}}"},
        {"", "{%if 1%}", ""},
        {"", "{%set a%}", ""},
        {"{%for ", "(", "%}"},
        {"{%set n=namespace(a='a')%}{{n.a|map(", "'map',", "'trim')}}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *source = repeated(cases[i][0], cases[i][1], 20000, cases[i][2]);
        assert_fails(run_job(&(Job){.source = source}, &error), STATUS_INVALID, "levels deep");
        free(source);
    }
}

// Sets n.a and n.b to `step`, a function of x, applied `times` times to a string.
#define GROW(times, step)                                                                          \
    "{% set n = namespace(a='a', b='a') %}{% for i in range(" #times ") %}"                        \
    "{% set x = n.a %}{% set n.a = " step " %}{% set x = n.b %}{% set n.b = " step " %}"           \
    "{% endfor %}"

TEST(runaway_templates_meet_a_limit) {
    static const char *const cases[][2] = {
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels deep"},
        {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "levels deep"},
        {"{% macro m() %}{% for i in [1] %}{{ [{1: m()}] }}{% endfor %}{% endmacro %}{{ m() }}",
         "levels deep"},
        {GROW(9999, "[x]") "{{ n.a }}", "levels deep"},
        {GROW(9999, "{1: x}") "{{ n.a | tojson }}", "levels deep"},
        {GROW(9999, "{(1, x): 1}.keys() | list | first") "{{ n.a == n.b }}", "levels deep"},
        {GROW(99, "x + x"), "MiB of memory"},
        {GROW(99, "[x, x]") "{{ n.a == n.b }}", "steps"},
        {"{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
         "steps"},
        {GROW(20, "x + x") "{% for i in range(99999) %}{{ 'b' in n.a }}{% endfor %}", "steps"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(run_job(&(Job){.source = cases[i][0]}, &error), STATUS_INVALID, cases[i][1]);
}

// Work that grew with the square of the length would pass the limits on steps or memory.
TEST(long_conversations_take_linear_work) {
    enum {
        MESSAGES = 20000
    };
    static const char *const sources[] = {
        NULL,
        ("{% set n = namespace(text='', seen=[]) %}{% for m in messages %}"
         "{% set n.text = n.text + '<' + m.content %}{% set n.seen = n.seen + [m] %}"
         "{% set rest = messages[loop.index:] %}{% endfor %}{{ n.text }}$"),
    };
    char *message = repeated("{\"role\":\"user\",\"content\":\"", "word ", 40, "\"},");
    char *messages = repeated("[", message, MESSAGES - 1, SAY("user", "last") "]");
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        Job job = {.source = sources[i], .messages = messages};
        assert_ok(run_job(&job, &error));
        assert_true(job.rendered.text.size > (size_t)MESSAGES * 200 - 200);
        assert_int_equal(job.rendered.spans[job.rendered.span_count - 2].message, MESSAGES - 1);
        rendered_chat_free(&job.rendered);
    }
    free(message);
    free(messages);
}

TEST(a_huge_object_takes_linear_work) {
    Buffer variables = {0};
    for (int i = 0; i < 100000; i++)
        buffer_printf(&variables, "%s\"k%06d\":%d,", i == 0 ? "{\"o\":{" : "", i, i);
    buffer_append(&variables, STR("\"k000000\":7}}"));
    assert_spans((Job){.source = "{% for k in o %}{% set v = o[k] %}{% endfor %}"
                                 "{{ o | length }} {{ o.k000000 }}",
                       .variables = variables.data},
                 "100000 «7»");
    buffer_free(&variables);
}

typedef struct {
    const ChatTemplate *template;
    pthread_t thread;
    int number, matches;
} Worker;

enum {
    ROUNDS = 200
};

static void *render_repeatedly(void *argument) {
    Worker *worker = argument;
    char *request = mem_format("[\"%d\"]", worker->number);
    char *expected = mem_format("<|im_end|>%d <%d", worker->number, worker->number);
    Json *messages = parse(request);
    for (int i = 0; i < ROUNDS; i++) {
        RenderedChat rendered;
        render_json(worker->template, (JsonVariables){.messages = messages}, &rendered,
                    &(Error){{0}});
        worker->matches += str_is(buffer_str(&rendered.text), expected);
        rendered_chat_free(&rendered);
    }
    json_free(&messages);
    free(request);
    free(expected);
    return NULL;
}

// The template appends to its own strings, which all threads share.
TEST(threads_share_a_template) {
    ChatTemplate *template;
    assert_ok(chat_template_open(MINIATURE, "{{ eos_token + messages[0] }} {{ '<' ~ messages[0] }}",
                                 &template, &error));
    Worker workers[4];
    for (int i = 0; i < (int)COUNT_OF(workers); i++) {
        workers[i] = (Worker){.template = template, .number = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, render_repeatedly, &workers[i]),
                         0);
    }
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        pthread_join(workers[i].thread, NULL);
        assert_int_equal(workers[i].matches, ROUNDS);
    }
    chat_template_close(&template);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(origins_survive_every_operation),
        cmocka_unit_test(a_special_token_typed_in_parts_is_message_text),
        cmocka_unit_test(a_system_turn_ahead_of_the_loop_is_its_messages),
        cmocka_unit_test(turns_are_found_however_the_template_loops),
        IN_FOLDER(takes_the_first_source_that_exists),
        IN_FOLDER(names_the_file_that_is_wrong),
        cmocka_unit_test(a_mistyped_path_is_no_template),
        cmocka_unit_test(raised_text_is_the_whole_message_on_one_line),
        cmocka_unit_test(the_request_cannot_replace_the_chats_own_variables),
        cmocka_unit_test(deep_syntax_is_refused_within_the_stack),
        cmocka_unit_test(runaway_templates_meet_a_limit),
        cmocka_unit_test(long_conversations_take_linear_work),
        cmocka_unit_test(a_huge_object_takes_linear_work),
        cmocka_unit_test(threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
