// Reads tokenizer.json and tokenizer_config.json into a TokenizerSpec. "truncation" and "padding"
// are passed over: transformers sets both anew for every call. So are "add_bos_token" and
// "add_eos_token", which it drops wherever there is a tokenizer.json.
#include "engine/files/model_files.h"
#include "engine/text/tokenizer/class.h"
#include "engine/text/tokenizer/config.h"
#include "engine/text/tokenizer/split_patterns.h"

enum {
    MAX_TEMPLATE_SIZE = 64 // items of a TemplateProcessing, and ids on either side of the text
};

typedef struct {
    TokenizerSpec spec; // points into the trees and the arena
    Json *file, *config, *model_config;
    Arena arena;
    bool seen_byte_level, seen_template;
} Reader;

typedef Status ReadStep(Reader *reader, const Json *step, Error *error);

static Status malformed(const char *what, Error *error) {
    return FAIL(error, STATUS_INVALID, "%s is missing or malformed" REPAIR_TOKENIZER, what);
}

static Status unsupported(const char *what, Error *error) {
    return FAIL(error, STATUS_UNSUPPORTED, "%s is not implemented" OTHER_TOKENIZER, what);
}

// Refuses the choice that the string `name` makes for `what`.
static Status unsupported_choice(const char *what, const Json *name, Error *error) {
    if (json_type(name) != JSON_STRING)
        return malformed(what, error);
    return FAIL(error, STATUS_UNSUPPORTED, "%s \"%.64s\" is not implemented" OTHER_TOKENIZER, what,
                json_string(name).data);
}

// Refuses the first of `options` that is set: neither absent, false, zero nor empty.
static Status refuse_options(const Json *object, const char *const *options, Error *error) {
    for (; *options; options++) {
        const Json *value = json_get(object, *options);
        double number = 0;
        json_to_double(value, &number);
        if (json_is_true(value) || number != 0 || json_string(value).size > 0)
            return unsupported(*options, error);
    }
    return STATUS_OK;
}

static bool to_id(const Json *value, Token *id) {
    int64_t number;
    if (!json_to_int64(value, &number) || number < 0 || number >= TOKEN_ID_LIMIT)
        return false;
    *id = (Token)number;
    return true;
}

static Status read_vocabulary(Reader *reader, const Json *vocab, Error *error) {
    if (json_type(vocab) != JSON_OBJECT)
        return malformed("model.vocab", error);
    VocabularyEntry *entry = arena_alloc(&reader->arena, json_count(vocab), sizeof *entry);
    reader->spec.entries = entry;
    JSON_FOR_EACH (member, vocab) {
        entry->spelling = json_key(member);
        if (!to_id(member, &entry++->id))
            return malformed("an id in model.vocab", error);
        reader->spec.entry_count++;
    }
    return STATUS_OK;
}

// A merge is "left right" or ["left", "right"].
static bool to_merge_rule(const Json *merge, MergeRule *rule) {
    if (json_type(merge) != JSON_ARRAY)
        return merge_rule_parse(json_string(merge), rule);
    const Json *left = json_first(merge);
    *rule = (MergeRule){json_string(left), json_string(json_next(left))};
    return json_count(merge) == 2;
}

static Status read_merges(Reader *reader, const Json *merges, Error *error) {
    if (json_type(merges) != JSON_ARRAY)
        return malformed("model.merges", error);
    MergeRule *rules = arena_alloc(&reader->arena, json_count(merges), sizeof *rules);
    reader->spec.merges = rules;
    JSON_FOR_EACH (merge, merges)
        if (!to_merge_rule(merge, &rules[reader->spec.merge_count++]))
            return malformed("a pair in model.merges", error);
    return STATUS_OK;
}

static Status read_model(Reader *reader, const Json *model, Error *error) {
    static const char *const refused[] = {"byte_fallback", "dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", NULL};
    const Json *type = json_get(model, "type"); // old files have none
    if (type && !has_type(model, "BPE"))
        return unsupported_choice("the model type", type, error);
    TRY(refuse_options(model, refused, error));
    reader->spec.ignore_merges = json_is_true(json_get(model, "ignore_merges"));
    reader->spec.has_unknown_token = json_get(model, "unk_token") != NULL;
    TRY(read_vocabulary(reader, json_get(model, "vocab"), error));
    return read_merges(reader, json_get(model, "merges"), error);
}

// A component is null, one step, or a Sequence that lists components under `list_key`.
static Status read_steps(Reader *reader, const Json *component, const char *list_key,
                         ReadStep *read_step, Error *error) {
    if (!has_type(component, "Sequence"))
        return component ? read_step(reader, component, error) : STATUS_OK;
    const Json *list = json_get(component, list_key);
    if (json_type(list) != JSON_ARRAY)
        return malformed(list_key, error);
    JSON_FOR_EACH (item, list)
        TRY(read_steps(reader, item, list_key, read_step, error));
    return STATUS_OK;
}

static Status read_normalizer(Reader *reader, const Json *step, Error *error) {
    if (!has_type(step, "NFC"))
        return unsupported_choice("the normalizer type", json_get(step, "type"), error);
    reader->spec.nfc = true;
    return STATUS_OK;
}

static Status add_pattern(Reader *reader, Str pattern, Error *error) {
    if (reader->spec.pattern_count == MAX_SPLIT_PATTERNS)
        return unsupported("a pre_tokenizer with so many steps", error);
    reader->spec.patterns[reader->spec.pattern_count++] = pattern;
    return STATUS_OK;
}

static Status read_split(Reader *reader, const Json *step, Error *error) {
    const Json *behavior = json_get(step, "behavior"), *pattern = json_get(step, "pattern");
    if (!str_is(json_string(behavior), "Isolated"))
        return unsupported_choice("the Split behavior", behavior, error);
    if (json_is_true(json_get(step, "invert")))
        return unsupported("Split with invert", error);
    if (json_get(pattern, "String"))
        return unsupported("Split on a String", error);
    const Json *regex = json_get(pattern, "Regex");
    if (json_type(regex) != JSON_STRING)
        return malformed("the Split pattern", error);
    return add_pattern(reader, json_string(regex), error);
}

static Status read_pre_tokenizer(Reader *reader, const Json *step, Error *error) {
    if (reader->seen_byte_level)
        return unsupported("a pre_tokenizer step after ByteLevel", error);
    if (has_type(step, "Split"))
        return read_split(reader, step, error);
    if (has_type(step, "Digits")) {
        const bool singly = json_is_true(json_get(step, "individual_digits"));
        return add_pattern(reader, singly ? STR("\\p{N}") : STR("\\p{N}+"), error);
    }
    if (!has_type(step, "ByteLevel"))
        return unsupported_choice("the pre_tokenizer type", json_get(step, "type"), error);
    if (json_is_true(json_get(step, "add_prefix_space")))
        return unsupported("ByteLevel with add_prefix_space", error);
    reader->seen_byte_level = true;
    const Json *use_regex = json_get(step, "use_regex");
    if (use_regex && !json_is_true(use_regex))
        return STATUS_OK;
    return add_pattern(reader, STR(GPT2_PATTERN), error);
}

// Appends the ids that a template's SpecialToken item stands for.
static Status read_template_item(const Json *step, const Json *item, TokenList *side,
                                 Error *error) {
    const Str name = json_get_string(json_get(item, "SpecialToken"), "id");
    const Json *ids = json_get(json_get(json_get(step, "special_tokens"), name.data), "ids");
    if (json_type(ids) != JSON_ARRAY)
        return malformed("a special token of TemplateProcessing", error);
    JSON_FOR_EACH (value, ids) {
        Token id;
        if (!to_id(value, &id) || side->count == MAX_TEMPLATE_SIZE)
            return malformed("an id of TemplateProcessing", error);
        token_list_push(side, id);
    }
    return STATUS_OK;
}

static Status read_post_processor(Reader *reader, const Json *step, Error *error) {
    if (has_type(step, "ByteLevel"))
        return STATUS_OK; // it changes offsets only
    if (!has_type(step, "TemplateProcessing"))
        return unsupported_choice("the post_processor type", json_get(step, "type"), error);
    if (reader->seen_template)
        return unsupported("a second TemplateProcessing", error);
    reader->seen_template = true;

    const Json *single = json_get(step, "single");
    if (json_type(single) != JSON_ARRAY || json_count(single) > MAX_TEMPLATE_SIZE)
        return malformed("TemplateProcessing's \"single\"", error);
    int texts = 0;
    JSON_FOR_EACH (item, single) {
        TokenList *side = texts == 0 ? &reader->spec.prefix : &reader->spec.suffix;
        if (json_get(item, "Sequence"))
            texts++;
        else
            TRY(read_template_item(step, item, side, error));
    }
    return texts == 1 ? STATUS_OK : unsupported("a template without exactly one Sequence", error);
}

static Status read_decoder(Reader *reader, const Json *step, Error *error) {
    (void)reader;
    if (!has_type(step, "ByteLevel"))
        return unsupported_choice("the decoder type", json_get(step, "type"), error);
    return STATUS_OK;
}

// Reads all but the id.
static Status read_added_token(const Json *item, AddedToken *token, Error *error) {
    static const char *const refused[] = {"lstrip", "rstrip", "single_word", NULL};
    const Json *normalized = json_get(item, "normalized");
    token->spelling = json_get_string(item, "content");
    token->special = json_is_true(json_get(item, "special"));
    token->normalized = normalized ? json_is_true(normalized) : !token->special;
    const Status status = refuse_options(item, refused, error);
    if (status != STATUS_OK)
        error_prefix(error, "added token \"%.64s\"", token->spelling.data);
    return status;
}

static bool key_to_id(Str key, Token *id) {
    char *end;
    const long number = strtol(key.data, &end, 10);
    if (key.size == 0 || end != key.data + key.size || number < 0 || number >= TOKEN_ID_LIMIT)
        return false;
    *id = (Token)number;
    return true;
}

static Status read_added_tokens(Reader *reader, Error *error) {
    const Json *listed = json_get(reader->file, "added_tokens");
    const Json *keyed = json_get(reader->config, "added_tokens_decoder");
    if (listed && json_type(listed) != JSON_ARRAY)
        return malformed("added_tokens", error);
    if (keyed && json_type(keyed) != JSON_OBJECT)
        return malformed("added_tokens_decoder in tokenizer_config.json", error);

    reader->spec.added_count = json_count(listed) + json_count(keyed);
    AddedToken *token = arena_alloc(&reader->arena, reader->spec.added_count, sizeof *token);
    reader->spec.added = token;
    JSON_FOR_EACH (item, listed) {
        if (!to_id(json_get(item, "id"), &token->id))
            return malformed("an id in added_tokens", error);
        TRY(read_added_token(item, token++, error));
    }
    JSON_FOR_EACH (item, keyed) {
        if (!key_to_id(json_key(item), &token->id))
            return malformed("an id in tokenizer_config.json's added_tokens_decoder", error);
        TRY(read_added_token(item, token++, error));
    }
    return STATUS_OK;
}

// How text is cut before merging.
static Status read_cuts(Reader *reader, Error *error) {
    const Json *file = reader->file;
    const Str pattern = tokenizer_class_pattern(reader->model_config, reader->config);
    if (pattern.size > 0) {
        reader->spec.nfc = true;
        reader->spec.ignore_merges = reader->spec.has_unknown_token = false;
        TRY(refuse_options(reader->config, (const char *[]){"add_prefix_space", NULL}, error));
        return add_pattern(reader, pattern, error);
    }
    TRY(read_steps(reader, json_get(file, "normalizer"), "normalizers", read_normalizer, error));
    TRY(read_steps(reader, json_get(file, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer,
                   error));
    return reader->seen_byte_level ? STATUS_OK
                                   : unsupported("a pre_tokenizer without ByteLevel", error);
}

// The rows of the model's embedding, or 0 if that is not known.
static Token count_rows(const Json *model_config) {
    const Json *text = json_get(model_config, "text_config");
    Token rows = 0;
    to_id(json_get(text ? text : model_config, "vocab_size"), &rows);
    return rows;
}

static Status read_and_build(Reader *reader, Tokenizer **tokenizer, Error *error) {
    const Json *file = reader->file, *config = reader->config;
    TRY(read_model(reader, json_get(file, "model"), error));
    TRY(read_cuts(reader, error));
    TRY(read_steps(reader, json_get(file, "post_processor"), "processors", read_post_processor,
                   error));
    TRY(read_steps(reader, json_get(file, "decoder"), "decoders", read_decoder, error));
    TRY(read_added_tokens(reader, error));
    named_tokens_add(&reader->spec, config, count_rows(reader->model_config), &reader->arena);
    reader->spec.split_special_tokens = json_is_true(json_get(config, "split_special_tokens"));
    reader->spec.eos = named_token_spelling(json_get(config, "eos_token"));
    return tokenizer_build(&reader->spec, tokenizer, error);
}

Status tokenizer_from_json(const char *model, Tokenizer **tokenizer, Error *error) {
    Reader reader = {0};
    Status status = model_read_json(model, "tokenizer.json", &reader.file, error);
    if (status == STATUS_OK)
        status = tokenizer_config_read(model, &reader.config, error);
    if (status == STATUS_OK) {
        // What is wrong with config.json is for its own reader to say.
        model_read_json(model, "config.json", &reader.model_config, &(Error){{0}});
        status = model_file_explain(model, "tokenizer.json",
                                    read_and_build(&reader, tokenizer, error), error);
    }
    token_list_free(&reader.spec.prefix);
    token_list_free(&reader.spec.suffix);
    arena_free(&reader.arena);
    json_free(&reader.file);
    json_free(&reader.config);
    json_free(&reader.model_config);
    return status;
}
