#include "server/cli/llama_flags.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"

enum {
    MAX_QUOTED_COMMAND = 500 // a longer one has a line of its own
};

// Makes the value of our flag from theirs. False if no flag is needed for it.
typedef bool Convert(const char *value, Buffer *out);

typedef struct {
    const char *names; // patterns, parted by spaces; one that takes a value ends in =
    const char *ours;  // likewise: the first that the command has is used. NULL if there is none
    Convert *convert;  // NULL keeps the value
    const char *note;
    bool is_lost; // without it the replies, or who may ask for them, are not the same
} LlamaFlag;

// 0 and -1 ask for the default.
static bool positive(const char *value, Buffer *out) {
    buffer_append(out, str_from(value));
    return *value != '-' && strcmp(value, "0") != 0;
}

static bool not_negative(const char *value, Buffer *out) {
    buffer_append(out, str_from(value));
    return *value != '-';
}

static bool mebibytes(const char *value, Buffer *out) {
    const bool is_size = positive(value, out);
    buffer_append_byte(out, 'M');
    return is_size;
}

static bool kv_type(const char *value, Buffer *out) {
    buffer_append(out, STR("int8"));
    return strchr(value, 'q');
}

static bool thinking(const char *value, Buffer *out) {
    buffer_append(out, strcmp(value, "on") == 0 ? STR("true") : STR("false"));
    return strcmp(value, "on") == 0 || strcmp(value, "off") == 0 || strcmp(value, "0") == 0;
}

static bool only_none(const char *value, Buffer *out) {
    buffer_append(out, str_from(value));
    return strcmp(value, "none") == 0;
}

static bool draft_method(const char *value, Buffer *out) {
    buffer_append(out, str_from(strstr(value, "mtp")     ? "mtp"
                                : strstr(value, "ngram") ? "ngram"
                                                         : "none"));
    return strstr(value, "mtp") || strstr(value, "ngram") || strcmp(value, "none") == 0;
}

// And not the name of one that llama.cpp has built in.
static bool template_text(const char *value, Buffer *out) {
    buffer_append(out, str_from(value));
    return strpbrk(value, "{./");
}

#define SAMPLING(names, flag, key)                                                                 \
    { names, flag " --override-generation-config." key, NULL, NULL, false }
#define SAME(names, flag, converter, remark)                                                       \
    { names, flag, converter, remark, false }
#define NEEDLESS(names, reason)                                                                    \
    { names, NULL, NULL, reason, false }
#define LOST(names, remedy)                                                                        \
    { names, NULL, NULL, remedy, true }

// The first rows, which together name the model.
enum {
    MODEL_FILE,
    HUB_REPO,
    HUB_FILE,
    MODEL_FLAGS,
};

static const LlamaFlag llama_flags[] = {
    [MODEL_FILE] = SAME("-m= --model=", "--model", NULL, NULL),
    [HUB_REPO] = SAME("-hf= -hfr= --hf-repo=", "--model", NULL, NULL),
    [HUB_FILE] = SAME("-hff= --hf-file=", "--model", NULL, NULL),
    SAME("-hft=", "--hf-token", NULL, NULL),
    SAME("-c= --ctx-size=", "--max-model-len", positive,
         "it is for each request, and is by default the model's whole context"),
    SAME("-np= --parallel=", "--max-num-seqs", positive, NULL),
    SAME("-t= --threads=", "--threads", positive, NULL),
    SAME("-a= --alias=", "--served-model-name", NULL, NULL),
    SAME("-ctk= --cache-type-k= -ctv= --cache-type-v=", "--kv-cache-dtype", kv_type,
         "keys and values are both BF16, or both int8"),
    SAME("-n= --predict= --n-predict=",
         "--max-tokens --output-len --override-generation-config.max_new_tokens", positive, NULL),
    SAME("-s= --seed=", "--seed", not_negative, NULL),
    SAME("-p=", "--prompt --input-len", NULL, NULL),
    SAME("-sys=", "--system-prompt", NULL, NULL),
    SAME("-r= --reverse-prompt=", "--stop --repeats", NULL, NULL),
    SAME("-cram= --cache-ram=", "--prefix-cache-memory-bytes", mebibytes,
         "by default the prefix cache takes half of the memory that is left"),
    SAME("--no-cache-prompt", "--no-enable-prefix-caching", NULL, NULL),
    SAME("--slot-save-path=", "--prefix-cache-dir", NULL, "prompts are saved without being asked"),
    SAME("--api-prefix=", "--root-path", NULL, NULL),
    SAME("--chat-template-file=", "--chat-template", NULL, NULL),
    SAME("--chat-template=", "--chat-template", template_text,
         "the template is the model's own, or a Jinja file"),
    SAME("--chat-template-kwargs=", "--default-chat-template-kwargs", NULL, NULL),
    SAME("-rea= --reasoning=", "--default-chat-template-kwargs.enable_thinking", thinking, NULL),
    SAME("--reasoning-budget=", "--default-chat-template-kwargs.enable_thinking", thinking,
         "a request sets its own budget, with thinking_token_budget"),
    SAME("--reasoning-format=", "--reasoning-parser", only_none,
         "by default reasoning is split from content"),
    SAME("-mm=", "--mmproj", NULL, NULL),
    SAME("--no-mmproj-auto", "--language-model-only", NULL, NULL),
    SAME("--spec-type=", "--speculative-config.method", draft_method,
         "drafts come from the model's MTP head, or from n-grams"),
    SAMPLING("--temp= --temperature=", "--temperature", "temperature"),
    SAMPLING("--top-k=", "--top-k", "top_k"),
    SAMPLING("--top-p=", "--top-p", "top_p"),
    SAMPLING("--min-p=", "--min-p", "min_p"),
    SAMPLING("--repeat-penalty=", "--repetition-penalty", "repetition_penalty"),
    SAMPLING("--presence-penalty=", "--presence-penalty", "presence_penalty"),
    SAMPLING("--frequency-penalty=", "--frequency-penalty", "frequency_penalty"),

    NEEDLESS("-ngl= --gpu-layers= --n-gpu-layers= -dev= --list-devices -ot= --override-tensor= "
             "-cmoe --cpu-moe -ncmoe= --n-cpu-moe= -sm= --split-mode= -ts= --tensor-split= -mg= "
             "--main-gpu= -kvo -nkvo --*kv-offload --*op-offload --*mmproj-offload --no-host -bs "
             "--backend-sampling",
             "the model runs on the CPU, and --offload moves parts of it to a GPU"),
    NEEDLESS("-fa= --flash-attn= --jinja -cb --cont-batching --cache-prompt --metrics --slots "
             "--props -kvu --kv-unified --cache-idle-slots --webui --ui --mmproj-auto --repack "
             "-fit= --fit= --check-tensors --no-context-shift --perf -cnv --conversation",
             "that is always on"),
    NEEDLESS("-b= --batch-size= -ub= --ubatch-size=",
             "the scheduler sizes each step, up to --max-num-batched-tokens"),
    NEEDLESS("-tb= --threads-batch= --threads-http= -C= -Cr= -Cb= -Crb= --cpu-mask*= --cpu-range*= "
             "--cpu-strict*= --prio= --prio-batch= --poll= --poll-batch= --numa=",
             "threads and memory are placed by themselves, within --threads and --numa-nodes"),
    NEEDLESS("--mlock --mmap --no-mmap -dio -ndio --*direct-io -nr --no-repack --*warmup",
             "weights are always read into memory, and packed"),
    NEEDLESS("-fitt= --fit-target= -fitc= --fit-ctx=",
             "the caches shrink to fit, within --gpu-memory-utilization"),
    NEEDLESS("--cache-reuse= -ctxcp= --ctx-checkpoints= --swa-checkpoints= --swa-full -cpent= "
             "--checkpoint-every-n-tokens= -sps= --slot-prompt-similarity= -dt= --defrag-thold= "
             "-no-kvu --no-kv-unified --no-cache-idle-slots",
             "all requests share one paged KV cache, and its prefixes"),
    NEEDLESS("-v --verbose --log-verbose -lv= --verbosity= --log-verbosity= --log-disable "
             "--log-file= --log-colors= --*log-prefix --*log-timestamps --no-perf",
             "the log goes to standard error"),
    NEEDLESS("-td= -tbd= -Cd= -Crd= -Cbd= -otd= -cmoed -ncmoed= -devd= -ngld= -ctkd= -ctvd= -md= "
             "-hfd= -hfrd= -lcs= -lcd= --lookup-cache-*= --spec-default --spec-draft-*= "
             "--spec-ngram-*= --draft*= --*-draft=",
             "there is no draft model, and --speculative-config sets the drafts of MTP or n-grams"),
    NEEDLESS("-e --escape --no-escape -to= --timeout= --tags= --reuse-port -nocb -sp --special "
             "--no-cont-batching --no-jinja --sleep-idle-seconds= --spm-infill --webui-*= --ui-*= "
             "--no-*ui-mcp-proxy --*skip-chat-parsing --*prefill-assistant",
             "there is no such setting"),

    LOST("-mmu= --mmproj-url=", "download the file, and give its path to --mmproj"),
    LOST("--image-min-tokens= --image-max-tokens=",
         "set min_pixels and max_pixels with --mm-processor-kwargs"),
    LOST("--api-key-file=", "put the keys under api-key in a --config file"),
    LOST("--ssl-key-file= --ssl-cert-file=", "put a proxy in front for TLS"),
    LOST("--no-webui --no-ui --no-slots --path=", "these routes are fixed, and --api-key guards "
                                                  "all that runs or reveals the model"),
    LOST("--offline", "set HF_HUB_OFFLINE=1"),
    LOST("-mu= --model-url= -dr= --docker-repo=", "download the file, and give its path as MODEL"),
    LOST("--models-*= --no-models-autoload --*-default --fim-*", "name one MODEL for each server"),
    LOST("--lora= --lora-scaled= --lora-init-without-apply --control-vector*=",
         "merge it into the weights"),
    LOST("--rope-scaling= --rope-scale= --rope-freq-*= --yarn-*= --override-kv=",
         "change config.json's keys, such as rope_parameters, with --hf-overrides"),
    LOST("--context-shift --keep=", "a request that outgrows the context ends, or is refused"),
    LOST("-l= --logit-bias= -j= --json-schema= -jf= --json-schema-file= --ignore-eos",
         "send it with each request"),
    LOST("--grammar= --grammar-file=", "send a JSON schema or a regex with each request"),
    LOST("--reasoning-budget-message=", "set reasoning_end_str with --reasoning-config"),
    LOST("--samplers= --sampler-seq= --sampling-seq= --top-nsigma= --top-n-sigma= --xtc-*= "
         "--typical*= --repeat-last-n= --dry-*= --adaptive-*= --dynatemp-*= --mirostat*=",
         "sample with temperature, top-k, top-p, min-p and the penalties"),
    LOST("--embedding --embeddings --embd-*= --rerank --reranking --pooling= -mv= -hfv= -hfrv= "
         "-hffv= --model-vocoder= --hf-*-v= --tts-*",
         "Tessera only generates text"),
    LOST("--tools= --media-path=", "no request may run a tool or read a file"),
};

// One flag of the command line, with its value.
typedef struct {
    const char *name, *value; // the value is NULL if there is none
    const LlamaFlag *theirs;  // or NULL
    const Flag *ours;         // of the same name, or NULL
} Typed;

typedef struct {
    FlagParser parser;
    Buffer flags, lost;
    const char *model[MODEL_FLAGS];
    bool has_port;
} Translation;

static bool matches(Arena *arena, const LlamaFlag *flag, const char *name, bool *takes_value) {
    const char *with_value = arena_format(arena, "%s=", name);
    for (char *rest = arena_format(arena, "%s", flag->names); rest;) {
        const char *pattern = strsep(&rest, " ");
        *takes_value = strchr(pattern, '=');
        if (fnmatch(pattern, *takes_value ? with_value : name, 0) == 0)
            return true;
    }
    return false;
}

static const LlamaFlag *find_theirs(const char *name, bool *takes_value) {
    AUTO(arena_free) Arena arena = {0};
    size_t i = 0;
    while (i < COUNT_OF(llama_flags) && !matches(&arena, &llama_flags[i], name, takes_value))
        i++;
    return i < COUNT_OF(llama_flags) ? &llama_flags[i] : NULL;
}

static const Flag *find_ours(const FlagParser *parser, const char *name) {
    FlagUse use;
    const bool found = flags_find(parser, str_from(name), &use, &(Error){{0}}) == STATUS_OK;
    return found && (!use.is_servers || parser->takes_servers) ? use.flag : NULL;
}

static Typed take_typed(const FlagParser *parser, char *const **arguments) {
    const char *argument = *(*arguments)++, *equals = strchr(argument, '=');
    char *name = arena_format(parser->arena, "%.*s", (int)strcspn(argument, "="), argument);
    for (char *at = name; *at && *at != '.'; at++)
        *at = (char)(*at == '_' ? '-' : *at);
    Typed typed = {name, .value = equals ? equals + 1 : NULL};
    bool takes_value;
    typed.theirs = find_theirs(typed.name, &takes_value);
    typed.ours = find_ours(parser, typed.name);
    if (typed.ours && typed.ours->type != FLAG_REFUSED && typed.theirs && !typed.theirs->ours)
        typed.theirs = NULL;
    if (!typed.theirs)
        takes_value = !typed.ours || *typed.ours->value;
    if (takes_value && !equals && **arguments && !argument_is_flag(**arguments))
        typed.value = *(*arguments)++;
    return typed;
}

// After a space, and as a shell needs it.
static void write_word(Buffer *out, const char *word) {
    bool is_plain = *word;
    for (const char *at = word; *at; at++)
        is_plain &= isalnum((uint8_t)*at) || strchr("%+,-./:=@_", *at);
    buffer_append(out, is_plain ? STR(" ") : STR(" '"));
    for (; *word; word++)
        buffer_append(out, *word == '\'' ? STR("'\\''") : (Str){word, 1});
    buffer_append(out, is_plain ? STR("") : STR("'"));
}

// A secret stays out of the log. llama.cpp parts the items of a list with commas.
static void write_flag(Buffer *out, const char *name, const Flag *flag, const char *value) {
    write_word(out, name);
    if (!value)
        return;
    const bool is_key = flag && starts_with(flag->value, "KEY");
    if (is_key || (flag && strcmp(flag->value, "TOKEN") == 0)) {
        buffer_append(out, is_key ? STR(" \"$KEY\"") : STR(" \"$HF_TOKEN\""));
        return;
    }
    AUTO_FREE char *items = mem_format("%s", value);
    const char *separators = flag && strcmp(flag->value, "NAME...") == 0 ? "," : "";
    for (char *rest = items; rest;)
        write_word(out, strsep(&rest, separators));
}

// Writes nothing if the value needs no flag, or the command has none for it.
static void write_ours(const FlagParser *parser, Typed typed, Buffer *out) {
    AUTO(buffer_free) Buffer converted = {0};
    Convert *convert = typed.theirs->convert;
    const bool is_needed = !convert || (typed.value && convert(typed.value, &converted));
    for (char *rest = arena_format(parser->arena, "%s", typed.theirs->ours);
         is_needed && rest && out->size == 0;) {
        const char *name = strsep(&rest, " ");
        const Flag *flag = find_ours(parser, name);
        if (flag)
            write_flag(out, name, flag, convert ? converted.data : typed.value);
    }
}

static void translate_flag(Translation *translation, Typed typed) {
    const LlamaFlag *theirs = typed.theirs;
    if (theirs->is_lost) {
        log_warning("%s has no counterpart: %s", typed.name, theirs->note);
        buffer_printf(&translation->lost, "%s%s", translation->lost.size ? ", " : "", typed.name);
        return;
    }
    AUTO(buffer_free) Buffer ours = {0};
    if (theirs->ours)
        write_ours(&translation->parser, typed, &ours);
    if (!typed.ours || ours.size == 0)
        log_info("%s is%s%s%s", typed.name, ours.size > 0 ? ours.data : " not needed",
                 theirs->note ? ": " : "", theirs->note ? theirs->note : "");
    if (ours.size > 0 && !str_ends_with(buffer_str(&translation->flags), buffer_str(&ours)))
        buffer_append(&translation->flags, buffer_str(&ours)); // once for -ctk and -ctv
}

static void translate(Translation *translation, char *const *arguments) {
    for (bool takes_more = false; *arguments;) {
        if (!argument_is_flag(*arguments)) {
            if (translation->model[MODEL_FILE] || takes_more)
                write_word(&translation->flags, *arguments++);
            else
                translation->model[MODEL_FILE] = *arguments++;
            continue;
        }
        const Typed typed = take_typed(&translation->parser, &arguments);
        takes_more = typed.ours && typed.ours->type == FLAG_WORDS && !typed.ours->has_commas;
        translation->has_port |= strcmp(typed.name, "--port") == 0;
        if (typed.theirs && typed.theirs < llama_flags + MODEL_FLAGS)
            translation->model[typed.theirs - llama_flags] = typed.value;
        else if (typed.theirs)
            translate_flag(translation, typed);
        else if (typed.ours)
            write_flag(&translation->flags, typed.name, typed.ours, typed.value);
        else
            log_warning("%s is left out, as this command has no such flag", typed.name);
        while (strcmp(typed.name, "--api-key") == 0 && *arguments && !argument_is_flag(*arguments))
            arguments++;
    }
}

// Of a repository that is named alone, llama.cpp takes Q4_K_M.
static void write_model(const Translation *translation, Buffer *out) {
    const char *repo = translation->model[HUB_REPO], *file = translation->model[HUB_FILE];
    if (!repo) {
        write_word(out, translation->model[MODEL_FILE] ? translation->model[MODEL_FILE] : "MODEL");
        return;
    }
    AUTO_FREE char *id = file ? mem_format("%.*s/%s", (int)strcspn(repo, ":"), repo, file)
                              : mem_format("%s%s", repo, strchr(repo, ':') ? "" : ":Q4_K_M");
    write_word(out, id);
}

// NULL if there is none.
static const char *first_of_theirs(const FlagParser *parser, char *const *arguments) {
    while (*arguments) {
        if (!argument_is_flag(*arguments)) {
            arguments++;
            continue;
        }
        const Typed typed = take_typed(parser, &arguments);
        if (typed.theirs && !typed.ours)
            return typed.name;
    }
    return NULL;
}

bool llama_flags_explain(const Command *command, char *const *arguments, Error *error) {
    Arena arena = {0};
    Translation translation = {.parser = command_parser(command, NULL, &arena)};
    const bool runs_model = find_ours(&translation.parser, "--max-model-len");
    const char *first = runs_model ? first_of_theirs(&translation.parser, arguments) : NULL;
    if (first) {
        translate(&translation, arguments);
        if (command == commands && !translation.has_port)
            log_info("the port is 8000; add --port 8080 for clients that expect llama.cpp's");
        AUTO(buffer_free) Buffer line = {0};
        buffer_printf(&line, "tessera %s", command->name);
        write_model(&translation, &line);
        buffer_append(&line, buffer_str(&translation.flags));
        const bool is_long = line.size > MAX_QUOTED_COMMAND, loses = translation.lost.size > 0;
        if (is_long)
            log_info("%s", line.data);
        error_set(error, "%.60s is a flag of llama.cpp; %s%.120s%stype%s%s", first,
                  loses ? "if you can do without " : "", buffer_str(&translation.lost).data,
                  loses ? ", " : "", is_long ? " the command above" : ": ",
                  is_long ? "" : line.data);
    }
    buffer_free(&translation.flags);
    buffer_free(&translation.lost);
    arena_free(&arena);
    return first != NULL;
}
