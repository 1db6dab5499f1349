// All that a front end sees of Tessera: open a model, turn text into tokens, submit requests and
// read their events. Any thread may call any function; a Stream has one reader at a time.
#pragma once

#include "engine/base/status.h"
#include "engine/media/image.h"
#include "engine/types/event.h"
#include "engine/types/info.h"
#include "engine/types/options.h"
#include "engine/types/profile.h"
#include "engine/types/request.h"
#include "engine/types/routing.h"
#include "engine/types/stats.h"
#include "engine/types/waits.h"

typedef struct Engine Engine;
typedef struct Stream Stream;

// Downloads if need be, loads, and starts the step thread. STATUS_REFUSED means that the Hub would
// not give the model.
Status engine_open(const EngineOptions *options, Engine **engine, Error *error);

// Appends a report of the model's memory and placement. It needs only the model's config.json.
Status engine_plan(const EngineOptions *options, bool as_json, Buffer *out, Error *error);

// Every stream must have been closed.
void engine_close(Engine **engine);

const EngineInfo *engine_info(const Engine *engine);

// NULL while the engine can work. After a failure of its GPU, every request ends with FINISH_ERROR.
const char *engine_failure(const Engine *engine);

// Why a reply has ended with FINISH_ERROR.
const char *engine_explain_error(const Engine *engine);

// Moves the calling thread off the CPUs that compute, if there are others.
void engine_avoid_compute_cpus(const Engine *engine);

// Text. These append to their output.

// Spellings of added tokens become those tokens. `add_special_tokens` adds what the tokenizer puts
// around a text, such as a BOS.
Status engine_tokenize(const Engine *engine, Str text, bool add_special_tokens, TokenList *tokens,
                       Error *error);

// The same, but spellings of special tokens and of tags such as <think> stay text.
Status engine_tokenize_plain(const Engine *engine, Str text, bool add_special_tokens,
                             TokenList *tokens, Error *error);

// The added token with this spelling, or -1.
Token engine_find_token(const Engine *engine, Str spelling);

// Renders the chat template. Spellings of special tokens inside messages stay text, and so do tags
// such as <think>, but for the assistant's and those of a client that formats tools itself. Needs
// 1 MiB of stack.
Status engine_tokenize_chat(const Engine *engine, const Chat *chat, TokenList *tokens,
                            Error *error);

// Fetches, decodes and resizes an image, which may take seconds, and appends it to a prompt's.
// STATUS_BUSY is worth another try.
Status engine_add_image(Engine *engine, const ImageSource *source, ImageList *images, Error *error);

// Gives valid UTF-8, with U+FFFD for broken characters. Fails on an id outside the vocabulary.
Status engine_detokenize(const Engine *engine, const Token *ids, size_t count,
                         bool skip_special_tokens, Buffer *text, Error *error);

// A token's raw bytes, which may be part of a character. They live as long as the engine.
Str engine_token_bytes(const Engine *engine, Token id);

// A JSON object: tokenizer_config.json, with the chat template in use. It lives as long as the
// engine.
Str engine_tokenizer_info(const Engine *engine);

// Generation

// Checks every field, and queues the request. STATUS_INVALID comes with a message for the client.
Status engine_submit(Engine *engine, const Request *request, Stream **stream, Error *error);

// Waits for the next event; false if `timeout_ms` pass first. Not to be called after EVENT_END.
// A request whose events pile up is stopped until they have all been read, and gives way to others.
bool engine_next_event(Stream *stream, int timeout_ms, Event *event);

// clock_seconds() when the request first left the queue, or 0 if it has not.
double engine_start_time(Stream *stream);

// All but `total` are 0 while the request is in the queue.
PromptProgress engine_progress(Stream *stream);

// Ends the reply at the last token that was read, for FINISH_LENGTH, unless that has ended it.
void engine_cut_reply(Stream *stream);

// What has held the request up so far.
Waits engine_waits(Stream *stream);

// Frees the stream. If its request is still at work, that stops within about a layer.
void engine_close_stream(Stream **stream);

EngineStats engine_stats(Engine *engine);

// The share of the pages of weights, activations, KV and state that are on their planned node, or
// NaN if that is unknown. Now and then it takes long.
double engine_numa_local_ratio(Engine *engine);

// `requests` has room for max_num_seqs. Returns how many there are.
int engine_list_running(Engine *engine, RunningRequest *requests);

// Empties the prefix cache, in memory and on disk, and the cache of images. Requests in progress
// keep what they use, and add it again. False if a file could not be deleted.
bool engine_reset_caches(Engine *engine);

// The steps that have ended since the last call. No step is timed before the first call.
void engine_take_profile(Engine *engine, EngineProfile *profile);

// Adds the routing since the last call to `sum`. The first call starts the counting, unless the
// model has no experts.
void engine_take_routing(Engine *engine, EngineRouting *sum);

// For benchmarks, which count and time what is inside.
const struct Runtime *engine_runtime(const Engine *engine);
