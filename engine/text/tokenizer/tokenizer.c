// Encoding goes through these stages, each of which hands its pieces to the next:
//   added tokens -> NFC -> added tokens marked "normalized" -> each split pattern -> BPE
#include "engine/text/tokenizer/tokenizer.h"

#include "engine/base/account.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "engine/files/model_files.h"
#include "engine/text/tokenizer/added.h"
#include "engine/text/tokenizer/bpe.h"
#include "engine/text/tokenizer/nfc.h"
#include "engine/text/tokenizer/split.h"

enum {
    MAX_TEXT_BYTES = 256 << 20, // repair and NFC may triple it, and BPE counts in 31 bits

    // What is claimed from the thread's account, for each byte.
    TEXT_COST = 8,   // of the text: its copies, and its tokens
    MARK_COST = 40,  // of its longest run outside ASCII, which NFC may have to sort
    PIECE_COST = 40, // of the longest piece that BPE works on
};

struct Tokenizer {
    Vocabulary vocabulary;
    Bpe bpe;
    AddedTrie added;
    bool nfc;
    SplitPattern *patterns[MAX_SPLIT_PATTERNS];
    int pattern_count;
    TokenList prefix, suffix;
    Token eos;
};

// The state of one call to tokenizer_encode.
typedef struct {
    const Tokenizer *tokenizer;
    TokenList *tokens;
    Buffer normalized, repaired;
    PlainRange *plain; // [the count of the options], of `normalized`
    Splitter *splitters[MAX_SPLIT_PATTERNS];
    BpeScratch scratch;
    size_t longest_piece;
} Encoder;

static void append_tokens(TokenList *list, TokenList more) {
    for (size_t i = 0; i < more.count; i++)
        token_list_push(list, more.ids[i]);
}

static Status add_token(Tokenizer *tokenizer, AddedToken token, Error *error) {
    if (!token.normalized || !tokenizer->nfc)
        return added_insert(&tokenizer->added, token, error);
    AUTO(buffer_free) Buffer spelling = {0};
    nfc_append(&spelling, token.spelling);
    token.spelling = buffer_str(&spelling);
    return added_insert(&tokenizer->added, token, error);
}

static Status copy_known(const Tokenizer *tokenizer, TokenList ids, TokenList *copy, Error *error) {
    for (size_t i = 0; i < ids.count; i++)
        if (tokenizer_bytes(tokenizer, ids.ids[i]).size == 0)
            return FAIL(error, STATUS_INVALID,
                        "the post-processor adds id %d, which has no token" REPAIR_TOKENIZER,
                        ids.ids[i]);
    append_tokens(copy, ids);
    return STATUS_OK;
}

static Status build_parts(Tokenizer *tokenizer, const TokenizerSpec *spec, Error *error) {
    tokenizer->nfc = spec->nfc;
    tokenizer->added.skips_special = spec->split_special_tokens;
    tokenizer->pattern_count = spec->pattern_count;
    for (int i = 0; i < spec->pattern_count; i++)
        TRY(split_pattern_compile(spec->patterns[i], &tokenizer->patterns[i], error));
    TRY(vocabulary_build(&tokenizer->vocabulary, spec, error));
    TRY(bpe_build(&tokenizer->bpe, &tokenizer->vocabulary, spec, error));
    for (size_t i = 0; i < spec->added_count; i++)
        TRY(add_token(tokenizer, spec->added[i], error));

    tokenizer->eos = added_find(&tokenizer->added, spec->eos);
    if (tokenizer->eos < 0)
        tokenizer->eos = vocabulary_find(&tokenizer->vocabulary, spec->eos);
    TRY(copy_known(tokenizer, spec->prefix, &tokenizer->prefix, error));
    return copy_known(tokenizer, spec->suffix, &tokenizer->suffix, error);
}

Status tokenizer_open(const char *model, Tokenizer **tokenizer, Error *error) {
    *tokenizer = NULL;
    return model_is_gguf(model) ? tokenizer_from_gguf(model, tokenizer, error)
                                : tokenizer_from_json(model, tokenizer, error);
}

Status tokenizer_build(const TokenizerSpec *spec, Tokenizer **tokenizer, Error *error) {
    *tokenizer = mem_alloc(1, sizeof **tokenizer);
    const Status status = build_parts(*tokenizer, spec, error);
    if (status != STATUS_OK)
        tokenizer_close(tokenizer);
    return status;
}

void tokenizer_close(Tokenizer **tokenizer) {
    Tokenizer *closing = *tokenizer;
    if (!closing)
        return;
    for (int i = 0; i < closing->pattern_count; i++)
        split_pattern_free(&closing->patterns[i]);
    added_free(&closing->added);
    bpe_free(&closing->bpe);
    vocabulary_free(&closing->vocabulary);
    token_list_free(&closing->prefix);
    token_list_free(&closing->suffix);
    free(closing);
    *tokenizer = NULL;
}

// `text` has been through the patterns before `stage`.
static Status encode_split(Encoder *encoder, Str text, int stage, Error *error) {
    if (stage == encoder->tokenizer->pattern_count) {
        if (text.size > encoder->longest_piece) {
            TRY(mem_claim(PIECE_COST * (text.size - encoder->longest_piece), error));
            encoder->longest_piece = text.size;
        }
        bpe_encode(&encoder->tokenizer->bpe, text, &encoder->scratch, encoder->tokens);
        return STATUS_OK;
    }
    splitter_start(encoder->splitters[stage], text);
    for (;;) {
        Str piece;
        TRY(splitter_next(encoder->splitters[stage], &piece, error));
        if (piece.size == 0)
            return STATUS_OK;
        TRY(encode_split(encoder, piece, stage + 1, error));
    }
}

// Bad UTF-8 is repaired only now, since that moves the bytes that plain ranges count.
static Status encode_ordinary(Encoder *encoder, Str text, Error *error) {
    buffer_truncate(&encoder->repaired, 0);
    utf8_append_repaired(&encoder->repaired, text);
    return encode_split(encoder, buffer_str(&encoder->repaired), 0, error);
}

// Normalises the raw text from `*done` up to `end`, and gives the place that this has reached.
static size_t normalize_to(Encoder *encoder, Str raw, size_t *done, size_t end) {
    nfc_append(&encoder->normalized, str_slice(raw, *done, end));
    *done = end;
    return encoder->normalized.size;
}

// Turns a search of the raw text into one of its normal form. A plain range grows by any characters
// that might combine with it.
static AddedSearch normalize(Encoder *encoder, AddedSearch raw) {
    raw.normalized = true;
    if (!encoder->tokenizer->nfc)
        return raw;
    buffer_truncate(&encoder->normalized, 0);
    const Str text = raw.text;
    size_t done = 0, count = 0;
    for (size_t i = added_first_range(&raw, 0);
         i < raw.plain_count && raw.plain[i].begin < raw.offset + text.size; i++) {
        PlainRange range = raw.plain[i];
        if (range.begin == range.end)
            continue;
        size_t begin = MAX(range.begin, raw.offset + done) - raw.offset;
        size_t end = MAX(MIN(range.end - raw.offset, text.size), begin);
        while (begin > done && !nfc_can_cut(text, begin))
            begin--;
        while (!nfc_can_cut(text, end))
            end++;
        range.begin = normalize_to(encoder, text, &done, begin);
        range.end = normalize_to(encoder, text, &done, end);
        encoder->plain[count++] = range;
    }
    normalize_to(encoder, text, &done, text.size);
    return (AddedSearch){.text = buffer_str(&encoder->normalized),
                         .plain = encoder->plain,
                         .plain_count = count,
                         .normalized = true};
}

static Status encode_added(Encoder *encoder, AddedSearch search, Error *error) {
    while (search.text.size > 0) {
        AddedSearch gap = search;
        const Token id = added_next(&encoder->tokenizer->added, &search, &gap.text);
        TRY(search.normalized ? encode_ordinary(encoder, gap.text, error)
                              : encode_added(encoder, normalize(encoder, gap), error));
        if (id >= 0)
            token_list_push(encoder->tokens, id);
    }
    return STATUS_OK;
}

static size_t longest_run_outside_ascii(Str text) {
    size_t longest = 0;
    for (size_t at = 0, run = 0; at < text.size; at++) {
        run = (uint8_t)text.data[at] < 0x80 ? 0 : run + 1;
        longest = MAX(longest, run);
    }
    return longest;
}

Status tokenizer_encode(const Tokenizer *tokenizer, Str text, EncodeOptions options,
                        TokenList *tokens, Error *error) {
    if (text.size > MAX_TEXT_BYTES)
        return FAIL(error, STATUS_INVALID, "the text has more than %d bytes; shorten it",
                    MAX_TEXT_BYTES);
    const size_t held = mem_held();
    const size_t marks = tokenizer->nfc ? longest_run_outside_ascii(text) : 0;
    TRY(mem_claim(TEXT_COST * text.size + MARK_COST * marks, error));
    Encoder encoder = {.tokenizer = tokenizer, .tokens = tokens};
    encoder.plain = mem_alloc(options.plain_count, sizeof *encoder.plain);
    for (int i = 0; i < tokenizer->pattern_count; i++)
        encoder.splitters[i] = splitter_new(tokenizer->patterns[i]);

    const size_t old_count = tokens->count;
    const AddedSearch search = {
        .text = text, .plain = options.plain, .plain_count = options.plain_count};
    if (options.add_special_tokens)
        append_tokens(tokens, tokenizer->prefix);
    const Status status = encode_added(&encoder, search, error);
    if (options.add_special_tokens)
        append_tokens(tokens, tokenizer->suffix);
    if (status != STATUS_OK)
        tokens->count = old_count;

    for (int i = 0; i < tokenizer->pattern_count; i++)
        splitter_free(&encoder.splitters[i]);
    bpe_scratch_free(&encoder.scratch);
    buffer_free(&encoder.normalized);
    buffer_free(&encoder.repaired);
    free(encoder.plain);
    mem_release(mem_held() - held);
    TRY(status);
    return mem_claim(2 * (tokens->count - old_count) * sizeof(Token), error); // and a copy
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

static TokenInfo token_info(const Tokenizer *tokenizer, Token id) {
    const bool in_range = id >= 0 && id < tokenizer->vocabulary.size;
    return in_range ? tokenizer->vocabulary.tokens[id] : (TokenInfo){0};
}

Str tokenizer_bytes(const Tokenizer *tokenizer, Token id) {
    const Str bytes = token_info(tokenizer, id).bytes;
    return bytes.size > 0 ? bytes : STR("");
}

bool tokenizer_is_special(const Tokenizer *tokenizer, Token id) {
    return token_info(tokenizer, id).special;
}

Token tokenizer_find_added(const Tokenizer *tokenizer, Str spelling) {
    return added_find(&tokenizer->added, spelling);
}

Token tokenizer_eos(const Tokenizer *tokenizer) {
    return tokenizer->eos;
}
