#include "server/chat/content.h"

#include "engine/base/sizes.h"
#include "server/chat/text_file.h"

typedef enum {
    PART_TEXT,
    PART_THINKING,
    PART_IMAGE,
    PART_FILE,
    PART_VIDEO,
    PART_AUDIO,
    PART_UNKNOWN,
} PartKind;

// As in vLLM, a part without a type is told by its member.
static PartKind kind_of(const Json *part) {
    static const struct {
        const char *type;
        PartKind kind;
    } kinds[] = {
        {"image_url", PART_IMAGE},    {"input_image", PART_IMAGE},
        {"image", PART_IMAGE},        {"video_url", PART_VIDEO},
        {"video", PART_VIDEO},        {"input_video", PART_VIDEO},
        {"audio_url", PART_AUDIO},    {"input_audio", PART_AUDIO},
        {"audio", PART_AUDIO},        {"text", PART_TEXT},
        {"input_text", PART_TEXT},    {"output_text", PART_TEXT},
        {"refusal", PART_TEXT},       {"thinking", PART_THINKING},
        {"reasoning", PART_THINKING}, {"redacted_thinking", PART_THINKING},
        {"file", PART_FILE},          {"input_file", PART_FILE},
    };
    const Str type = json_get_string(part, "type");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (type.size > 0 ? str_is(type, kinds[i].type) : json_get(part, kinds[i].type) != NULL)
            return kinds[i].kind;
    return type.size > 0 ? PART_UNKNOWN : PART_TEXT;
}

static bool is_wanted(void *context) {
    Call *call = context;
    call->client_left = http_client_left(call->http);
    return !call->client_left && call_check_phase(call, SERVICE_DRAINING) == STATUS_OK;
}

// DashScope's clients ask for large images with a field of the body.
static Status read_detail(Call *call, const Json *detail, ImageDetail *out, Error *error) {
    const Str word = json_string(detail);
    const bool wants_large = json_is_true(json_get(call->body, "vl_high_resolution_images"));
    *out = str_is(word, "low")                       ? DETAIL_LOW
           : str_is(word, "original") || wants_large ? DETAIL_ORIGINAL
                                                     : DETAIL_AUTO;
    if (*out == DETAIL_AUTO && word.size > 0 && !STR_IS_ANY(word, "auto", "high"))
        return FAIL(error, STATUS_INVALID,
                    "detail cannot be \"%.40s\"; give auto, low, high or original", word.data);
    return STATUS_OK;
}

// `part` and `detail` may be NULL.
static Status add_image(ChatBuilder *builder, Str url, const Json *part, const Json *detail,
                        Error *error) {
    Call *call = builder->call;
    if (builder->message.role != MESSAGE_USER && builder->message.role != MESSAGE_TOOL)
        return FAIL(error, STATUS_INVALID,
                    "only a user's message or a tool's result may hold an image; move it to one");
    ImageSource source = {
        .text = url,
        .is_url = true,
        .is_wanted = is_wanted,
        .context = call,
        .processor_kwargs = json_get(call->body, "mm_processor_kwargs"),
        .media_io_kwargs = json_get(call->body, "media_io_kwargs"),
        .part = part,
    };
    TRY(read_detail(call, detail, &source.detail, error));
    TRY(engine_add_image(call->engine, &source, &call->images, error));
    builder_add_image(builder, call->images.items[call->images.count - 1]);
    return STATUS_OK;
}

// The Responses API has the members of image_url in the part itself. qwen-vl-utils calls the URL
// image.
static Status add_image_part(ChatBuilder *builder, const Json *part, Error *error) {
    const Json *image = json_get(part, json_get(part, "image_url") ? "image_url" : "image");
    const Json *url = json_type(image) == JSON_OBJECT ? json_get(image, "url") : image;
    if (json_type(url) != JSON_STRING)
        return FAIL(error, STATUS_INVALID, "image_url.url must be a string");
    const Json *detail = json_get(json_get(image, "detail") ? image : part, "detail");
    return add_image(builder, json_string(url), part, detail, error);
}

static Status add_text(Buffer *text, const Json *part, size_t index, Error *error) {
    const bool is_refusal = has_type(part, "refusal");
    const Json *piece =
        json_type(part) == JSON_STRING ? part : json_get(part, is_refusal ? "refusal" : "text");
    if (json_type(piece) != JSON_STRING)
        return FAIL(error, STATUS_INVALID, "content[%zu].text must be a string", index);
    buffer_append(text, json_string(piece));
    return STATUS_OK;
}

// Mistral's clients nest a list of text parts in it.
static Status add_thinking(Buffer *reasoning, const Json *part, size_t index, Error *error) {
    const Json *thinking = json_get(part, "thinking");
    thinking = thinking ? thinking : json_get(part, "reasoning");
    thinking = thinking ? thinking : json_get(part, "text");
    if (thinking && json_type(thinking) != JSON_STRING && json_type(thinking) != JSON_ARRAY)
        return FAIL(error, STATUS_INVALID, "content[%zu].thinking must be a string", index);
    buffer_append(reasoning, json_string(thinking));
    JSON_FOR_EACH (piece, thinking)
        TRY(add_text(reasoning, piece, index, error));
    return STATUS_OK;
}

// The Responses API has the members of `file` in the part itself. In a tool's result, a note takes
// the place of what cannot be read, since a client sends that result again with every turn.
static Status add_file(Buffer *text, const Json *part, bool is_in_result, Error *error) {
    const Json *file = json_get(part, "file") ? json_get(part, "file") : part;
    const Json *data = json_get(file, "file_data");
    const Str name = json_get_string(file, "filename");
    const size_t begin = text->size;
    buffer_append(text, begin > 0 && text->data[begin - 1] != '\n' ? STR("\n<file") : STR("<file"));
    if (name.size > 0) {
        buffer_append(text, STR(" name="));
        json_write_string(text, name);
    }
    buffer_append(text, STR(">\n"));
    const Status status =
        json_type(data) == JSON_STRING
            ? text_file_read(json_string(data), text, error)
            : FAIL(error, STATUS_UNSUPPORTED,
                   "has no file_data, and this server neither keeps nor fetches files; send its "
                   "bytes there, in base64");
    if (status == STATUS_OK) {
        buffer_append(text, text->data[text->size - 1] != '\n' ? STR("\n") : STR(""));
        buffer_append(text, STR("</file>\n"));
        return STATUS_OK;
    }
    if (!is_in_result)
        return FAIL(error, status, "the file %s%.200s%s%s", name.size > 0 ? "\"" : "", name.data,
                    name.size > 0 ? "\" " : "", error->message);
    buffer_truncate(text, begin);
    buffer_append(text, STR("[unreadable file left out]\n"));
    return STATUS_OK;
}

static Status refuse_part(const Json *part, size_t index, Error *error) {
    const PartKind kind = kind_of(part);
    if (kind == PART_UNKNOWN)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "content[%zu] has the type \"%.40s\", which is not supported; send only text, "
                    "image_url and file parts",
                    index, json_get_string(part, "type").data);
    return FAIL(error, STATUS_UNSUPPORTED, "content[%zu] is %s", index,
                kind == PART_VIDEO ? "a video, which is not supported; send frames as images"
                                   : "audio, which is not supported; send a transcript");
}

static Status place(Status status, size_t index, Error *error) {
    if (status != STATUS_OK)
        error_prefix(error, "content[%zu]", index);
    return status;
}

static Status add_part(ChatBuilder *builder, const Json *part, size_t index, bool on_new_line,
                       Error *error) {
    const MessageRole role = builder->message.role;
    Buffer *text = &builder->text;
    switch (kind_of(part)) {
    case PART_TEXT:
        buffer_append(text, on_new_line && text->size > 0 ? STR("\n") : STR(""));
        return add_text(text, part, index, error);
    case PART_THINKING: // in another's message it is text, as in vLLM
        return add_thinking(role == MESSAGE_ASSISTANT ? &builder->reasoning : text, part, index,
                            error);
    case PART_IMAGE:
        return place(add_image_part(builder, part, error), index, error);
    case PART_FILE:
        return place(add_file(text, part, role == MESSAGE_TOOL, error), index, error);
    default:
        return refuse_part(part, index, error);
    }
}

void content_add_part(ChatBuilder *builder, const Json *part, size_t index, bool on_new_line) {
    Error error;
    builder->has_content = true;
    if (call_status(builder->call) == STATUS_OK)
        builder_relay(builder, add_part(builder, part, index, on_new_line, &error), &error);
}

void content_add_image(ChatBuilder *builder, Str url, size_t index) {
    Error error;
    if (call_status(builder->call) == STATUS_OK)
        builder_relay(builder, place(add_image(builder, url, NULL, NULL, &error), index, &error),
                      &error);
}
