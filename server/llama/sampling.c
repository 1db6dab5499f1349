// Turns llama.cpp's "samplers" and their settings into a Sampling, and back.
#include <ctype.h>
#include <float.h>
#include <limits.h>
#include <math.h>

#include "engine/base/sizes.h"
#include "server/llama/request.h"

enum {
    PENALTIES = SAMPLER_KINDS, // no link of the engine's chain, which they always precede
    DEFAULT_REPEAT_LAST_N = 64,
    MAX_INFILL_TOP_K = 128, // that sampler compares every pair of candidates
};

static const struct {
    const char *name, *alias;
    char letter;
} samplers[] = {
    [SAMPLER_TEMPERATURE] = {"temperature", "temp", 't'},
    [SAMPLER_TOP_K] = {"top_k", NULL, 'k'},
    [SAMPLER_TOP_P] = {"top_p", "nucleus", 'p'},
    [SAMPLER_MIN_P] = {"min_p", NULL, 'm'},
    [SAMPLER_INFILL] = {"infill", NULL, 'i'},
    [PENALTIES] = {"penalties", NULL, 'e'},
};

// The switches of the samplers that the engine lacks. Each is off from `least` to `most`.
static const struct {
    const char *name;
    float neutral, least, most;
} lacking[] = {
    {"adaptive_target", -1, -INFINITY, -FLT_MIN},
    {"dry_multiplier", 0, 0, 0},
    {"dynatemp_range", 0, -INFINITY, 0},
    {"min_keep", 0, 0, 1},
    {"mirostat", 0, 0, 0},
    {"reasoning_budget_tokens", -1, -1, -1},
    {"top_n_sigma", -1, -INFINITY, 0},
    {"typical_p", 1, 1, INFINITY},
    {"xtc_probability", 0, -INFINITY, 0},
};

static void refuse_lacking(Call *call) {
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        const char *name = lacking[i].name;
        const float value = field_float(call, call->body, name, lacking[i].neutral);
        if (value < lacking[i].least || value > lacking[i].most)
            call_reject(call, name, "%s is not supported; leave it out, or set it to %g", name,
                        lacking[i].neutral);
    }
}

// Top-K and topk are top_k too.
static bool spells(Str text, const char *name) {
    const char *at = text.data;
    for (; name && *name; name++) {
        if (tolower((unsigned char)*at) == *name || (*name == '_' && *at == '-'))
            at++;
        else if (*name != '_')
            return false;
    }
    return name && at == text.data + text.size;
}

static int find_by_name(Str text) {
    int kind = PENALTIES;
    while (kind > SAMPLER_NONE && !spells(text, samplers[kind].name) &&
           !spells(text, samplers[kind].alias))
        kind--;
    return kind;
}

static int find_by_letter(char letter) {
    int kind = PENALTIES;
    while (kind > SAMPLER_NONE && samplers[kind].letter != letter)
        kind--;
    return kind;
}

static bool has_effect(const Sampling *sampling, int kind) {
    switch (kind) {
    case SAMPLER_TEMPERATURE:
        return sampling->temperature != 1;
    case SAMPLER_TOP_K:
        return sampling->top_k > 0;
    case SAMPLER_TOP_P:
        return sampling->top_p < 1;
    case SAMPLER_MIN_P:
        return sampling->min_p > 0;
    case PENALTIES:
        return sampling->penalty_window > 0 &&
               (sampling->repetition_penalty != 1 || sampling->presence_penalty != 0 ||
                sampling->frequency_penalty != 0);
    default:
        return kind == SAMPLER_INFILL;
    }
}

// As llama.cpp does, it clamps what is out of range.
static Sampling read_settings(Call *call) {
    const Json *body = call->body;
    const EngineInfo *info = engine_info(call->engine);
    const Sampling *model = &info->sampling;
    const int top_k = (int)field_integer(call, body, "top_k", INT_MIN, INT_MAX, model->top_k);
    const int window =
        (int)field_integer(call, body, "repeat_last_n", -1, INT_MAX, DEFAULT_REPEAT_LAST_N);
    return (Sampling){
        .temperature = fmaxf(field_float(call, body, "temperature", model->temperature), 0),
        .top_k = MAX(top_k, 0),
        .top_p = fmaxf(field_float(call, body, "top_p", model->top_p), FLT_MIN),
        .min_p = fminf(field_float(call, body, "min_p", model->min_p), 1),
        .presence_penalty = field_float(call, body, "presence_penalty", model->presence_penalty),
        .frequency_penalty = field_float(call, body, "frequency_penalty", model->frequency_penalty),
        .repetition_penalty = field_float(call, body, "repeat_penalty", model->repetition_penalty),
        .penalty_window = window < 0 ? info->max_model_len : window,
    };
}

// Begins neutral, and takes a setting only when its sampler is named.
typedef struct {
    Sampling wanted, made;
    int length;
    bool has[PENALTIES + 1];
} Chain;

// Why the engine cannot run this sampler next, or NULL.
static const char *find_obstacle(const Chain *chain, int kind) {
    if (chain->has[kind])
        return "twice; name it once";
    if (kind == PENALTIES && chain->length > 0)
        return "after another sampler; put it first";
    if (chain->has[SAMPLER_INFILL] && kind != SAMPLER_TEMPERATURE)
        return "after infill; put it before";
    return NULL;
}

static void add_sampler(Call *call, Chain *chain, int kind) {
    const Sampling *wanted = &chain->wanted;
    Sampling *made = &chain->made;
    if (!has_effect(wanted, kind) || made->temperature == 0) // which leaves one candidate
        return;
    const char *obstacle = find_obstacle(chain, kind);
    if (obstacle) {
        call_reject(call, "samplers", "samplers cannot have %s %s", samplers[kind].name, obstacle);
        return;
    }
    chain->has[kind] = true;
    if (kind == PENALTIES) {
        made->presence_penalty = wanted->presence_penalty;
        made->frequency_penalty = wanted->frequency_penalty;
        made->repetition_penalty = wanted->repetition_penalty;
        made->penalty_window = wanted->penalty_window;
        return;
    }
    made->chain[chain->length++] = kind;
    made->temperature = kind == SAMPLER_TEMPERATURE ? wanted->temperature : made->temperature;
    made->top_k = kind == SAMPLER_TOP_K ? wanted->top_k : made->top_k;
    made->top_p = kind == SAMPLER_TOP_P ? wanted->top_p : made->top_p;
    made->min_p = kind == SAMPLER_MIN_P ? wanted->min_p : made->min_p;
}

static void check_infill(Call *call, const Request *request) {
    if (request->sampling.top_k == 0 || request->sampling.top_k > MAX_INFILL_TOP_K)
        call_reject(call, "samplers",
                    "the infill sampler takes at most %d candidates; put top_k before it in "
                    "samplers, and set top_k to 1 to %d",
                    MAX_INFILL_TOP_K, MAX_INFILL_TOP_K);
    if (request->form.kind != ANSWER_FREE)
        call_reject(call, "samplers",
                    "infill in samplers cannot keep to json_schema; leave out one of the two");
    if (!engine_info(call->engine)->has_tokenizer)
        call_reject(call, "samplers",
                    "the infill sampler needs a tokenizer, and this model has none; leave it "
                    "out of samplers");
}

void llama_read_sampling(Call *call, Request *request) {
    refuse_lacking(call);
    Chain chain = {
        read_settings(call), {.temperature = 1, .top_p = 1, .repetition_penalty = 1}, .length = 0};
    const Json *field = json_get(call->body, "samplers");
    const Str letters = field ? json_string(field) : STR("ekpmt");
    for (size_t i = 0; i < letters.size; i++)
        add_sampler(call, &chain, find_by_letter(letters.data[i]));
    if (json_type(field) != JSON_STRING)
        JSON_FOR_EACH (name, field_of_type(call, call->body, "samplers", JSON_ARRAY))
            add_sampler(call, &chain, find_by_name(json_string(name)));

    request->sampling = chain.made;
    if (chain.has[SAMPLER_INFILL])
        check_infill(call, request);
    else if (chain.made.temperature == 0) // no cut drops the best token
        request->sampling.chain[0] = SAMPLER_NONE;
}

void llama_put_sampling(JsonWriter *out, const Sampling *sampling) {
    json_put_rounded(out, "temperature", sampling->temperature, FLT_DIG);
    json_put_integer(out, "top_k", sampling->top_k);
    json_put_rounded(out, "top_p", sampling->top_p, FLT_DIG);
    json_put_rounded(out, "min_p", sampling->min_p, FLT_DIG);
    json_put_integer(out, "repeat_last_n",
                     sampling->penalty_window > 0 ? sampling->penalty_window
                                                  : DEFAULT_REPEAT_LAST_N);
    json_put_rounded(out, "repeat_penalty", sampling->repetition_penalty, FLT_DIG);
    json_put_rounded(out, "presence_penalty", sampling->presence_penalty, FLT_DIG);
    json_put_rounded(out, "frequency_penalty", sampling->frequency_penalty, FLT_DIG);
    for (size_t i = 0; i < COUNT_OF(lacking); i++)
        json_put_rounded(out, lacking[i].name, lacking[i].neutral, FLT_DIG);

    static const SamplerKind usual[] = {SAMPLER_TOP_K, SAMPLER_TOP_P, SAMPLER_MIN_P,
                                        SAMPLER_TEMPERATURE, SAMPLER_NONE};
    json_begin_array(out, "samplers");
    json_put_text(out, NULL, samplers[PENALTIES].name);
    for (const SamplerKind *kind = sampling->chain[0] != SAMPLER_NONE ? sampling->chain : usual;
         *kind != SAMPLER_NONE; kind++)
        json_put_text(out, NULL, samplers[*kind].name);
    json_end(out);
}
