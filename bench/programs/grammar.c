// bench-grammar MODEL: times what a constraint adds to a step, with that model's vocabulary. The
// times are the thread's own, so other work on the machine counts only through the caches.
#include <stdio.h>
#include <time.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/grammar/constraint.h"

enum {
    WARM_ROUNDS = 20
};

#define PROSE "The river rose for three days, and on the fourth the town moved its market uphill. "
#define OBJECT(properties) "{\"type\":\"object\",\"properties\":{" properties "}}"
#define STRING(keywords) "{\"type\":\"string\"" keywords "}"

static const struct {
    const char *name;
    bool is_call;
    const char *schema, *reply;
} cases[] = {
    {"any JSON", false, "{}",
     "{\n  \"title\": \"" PROSE "\",\n  \"tags\": [\"flood\", \"town\"],\n  \"days\": 3.5\n}"},
    {"nested objects", false,
     OBJECT("\"name\":" STRING("") ",\"age\":{\"type\":\"integer\",\"minimum\":0,\"maximum\":150},"
                                   "\"mood\":{\"enum\":[\"calm\",\"cross\"]},"
                                   "\"children\":{\"type\":\"array\",\"items\":{\"$ref\":\"#\"}}"),
     "{\"name\": \"" PROSE "\", \"age\": 61, \"children\": [{\"name\": \"fox\", \"age\": 33, "
     "\"mood\": \"calm\"}, {\"name\": \"owl\", \"children\": [{\"name\": \"hare\"}]}]}"},
    {"maxLength 200", false, STRING(",\"maxLength\":200"), "\"" PROSE PROSE "\""},
    {"patterns and formats", false,
     OBJECT("\"slug\":" STRING(",\"pattern\":\"^[a-z]+(-[a-z]+)*$\"") ",\"at\":" STRING(
         ",\"format\":\"date-time\"") ",\"by\":" STRING(",\"format\":\"email\"")),
     "{\"slug\": \"the-river-rose\", \"at\": \"2024-02-29T12:30:00Z\", \"by\": "
     "\"market@example.org\"}"},
    {"a tool call", true, OBJECT("\"path\":" STRING("") ",\"text\":" STRING("")),
     "<tool_call>\n<function=write>\n<parameter=path>\nnotes.txt\n</parameter>\n<parameter=text>"
     "\n" PROSE "\n" PROSE "\n</parameter>\n</function>\n</tool_call>"},
};

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

typedef struct {
    double setup, sum, worst;
} Times;

static Status time_reply(ConstraintPool *pool, const Tokenizer *tokenizer, GrammarSpec spec,
                         TokenList reply, Times *times, Error *error) {
    Constraint *constraint;
    double start = microseconds();
    TRY(constraint_acquire(pool, tokenizer, spec, STR(""), &constraint, error));
    times->setup += microseconds() - start;
    bool allowed = true;
    double worst = 0;
    for (size_t i = 0; i < reply.count && allowed; i++) {
        const Token id = reply.ids[i];
        start = microseconds();
        const uint64_t *mask =
            constraint_mask(constraint, 0, NULL, 0, &(TokenList){0}, &(int64_t){STEP_FUEL});
        allowed = mask && mask[id / 64] >> id % 64 & 1;
        constraint_advance(constraint, id);
        const double taken = microseconds() - start;
        times->sum += taken;
        worst = MAX(worst, taken);
    }
    times->worst += worst;
    constraint_release(&constraint);
    return allowed ? STATUS_OK : FAIL(error, STATUS_INVALID, "a mask bars the reply; mend it");
}

static Status time_case(ConstraintPool *pool, const Tokenizer *tokenizer, size_t index,
                        Error *error) {
    Json *schema;
    TRY(json_parse(str_from(cases[index].schema), &schema, error));
    const ToolList tools = {&(Tool){STR("write"), .parameters = schema}, 1};
    const ChatParams params = {.tools = &tools, .must_call = true};
    const GrammarSpec spec =
        cases[index].is_call
            ? (GrammarSpec){.chat = &params, .syntax = tool_syntax_named("qwen3_coder")}
            : (GrammarSpec){.form = {ANSWER_SCHEMA, .value = schema}};
    TokenList reply = {0};
    Status status = tokenizer_encode(tokenizer, str_from(cases[index].reply), (EncodeOptions){0},
                                     &reply, error);
    Times cold = {0}, warm = {0};
    for (int round = 0; round <= WARM_ROUNDS && status == STATUS_OK; round++)
        status = time_reply(pool, tokenizer, spec, reply, round == 0 ? &cold : &warm, error);
    const double steps = (double)reply.count;
    printf("%-22s%8.0f%11.1f%9.0f%11.1f%9.1f\n", cases[index].name, cold.setup, cold.sum / steps,
           cold.worst, warm.sum / steps / WARM_ROUNDS, warm.worst / WARM_ROUNDS);
    token_list_free(&reply);
    json_free(&schema);
    return status;
}

int main(int argc, char **argv) {
    Error error = {"usage: bench-grammar MODEL"};
    AUTO(tokenizer_close) Tokenizer *tokenizer = NULL;
    Status status = argc == 2 ? tokenizer_open(argv[1], &tokenizer, &error) : STATUS_INVALID;
    AUTO(constraint_pool_free) ConstraintPool pool = CONSTRAINT_POOL_INITIALIZER;
    if (status == STATUS_OK) {
        const double start = microseconds();
        pool.lexicon = lexicon_create(tokenizer);
        printf("%d tokens, arranged in %.0f ms\n", tokenizer_size(tokenizer),
               1e-3 * (microseconds() - start));
        puts("microseconds           compile  cold step  slowest  warm step  slowest");
    }
    for (size_t i = 0; i < COUNT_OF(cases) && status == STATUS_OK; i++)
        status = time_case(&pool, tokenizer, i, &error);
    if (status != STATUS_OK)
        log_error("%s", error.message);
    return status == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
