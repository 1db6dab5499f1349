#include "server/chat/text_file.h"

#include <string.h>

#include "engine/base/account.h"
#include "engine/base/base64.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/call.h"

// By their first bytes: clients often get the media type wrong.
static Status refuse_known_format(Str bytes, Error *error) {
    static const struct {
        const char *signature, *verdict;
    } formats[] = {
        {"%PDF-", "a PDF, which cannot be read; send its text, or its pages as images"},
        {"PK\3\4", "an Office document or a ZIP archive, which cannot be read; send its text"},
        {"\x89PNG", "a picture; send it as an image"},
        {"\xFF\xD8\xFF", "a picture; send it as an image"},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (str_starts_with(bytes, str_from(formats[i].signature)))
            return FAIL(error, STATUS_UNSUPPORTED, "is %s", formats[i].verdict);
    return STATUS_OK;
}

// `bytes` begin with a BOM, which this keeps. A lone surrogate or byte becomes U+FFFD.
static void convert_utf16(Str bytes, Buffer *out) {
    const uint8_t *data = (const uint8_t *)bytes.data;
    const size_t high = data[0] == 0xFF; // which byte of a unit
    for (size_t at = 0; at + 1 < bytes.size; at += 2) {
        int32_t code = data[at + high] << 8 | data[at + 1 - high];
        if (code >> 10 == 0xD800 >> 10 && at + 3 < bytes.size &&
            data[at + 2 + high] >> 2 == 0xDC >> 2) {
            at += 2;
            code =
                0x10000 + ((code & 0x3FF) << 10 | (data[at + high] & 3) << 8 | data[at + 1 - high]);
        }
        utf8_append(out, code >> 11 == 0xD800 >> 11 ? UTF8_REPLACEMENT : code);
    }
    if (bytes.size % 2)
        utf8_append(out, UTF8_REPLACEMENT);
}

static Status append_text(Str bytes, Buffer *text, Error *error) {
    if (memchr(bytes.data, '\0', bytes.size))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "is binary, or text in UTF-32 or in UTF-16 without a BOM; send text in UTF-8");
    if (!utf8_is_valid(bytes))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "is binary, or text in an older encoding such as Windows-1252; save it as "
                    "UTF-8");
    size_t escapes = 0; // in JSON, each of up to six bytes
    for (size_t at = 0; at < bytes.size; at++)
        escapes += (uint8_t)bytes.data[at] < ' ' || bytes.data[at] == '"' || bytes.data[at] == '\\';
    TRY(mem_claim(TEXT_COPIES * (5 * escapes + bytes.size / 8), error));
    for (size_t end; (end = str_find(bytes, STR("\r\n"))) != STR_NOT_FOUND;) {
        buffer_append(text, str_slice(bytes, 0, end));
        bytes = str_rest(bytes, end + 1);
    }
    buffer_append(text, bytes);
    return STATUS_OK;
}

static Status decode(Str bytes, Buffer *text, Error *error) {
    TRY(refuse_known_format(bytes, error));
    const bool is_utf16 =
        str_starts_with(bytes, STR("\xFF\xFE")) || str_starts_with(bytes, STR("\xFE\xFF"));
    AUTO(buffer_free) Buffer converted = {0};
    if (is_utf16)
        convert_utf16(bytes, &converted);
    return append_text(utf8_skip_bom(is_utf16 ? buffer_str(&converted) : bytes), text, error);
}

Status text_file_read(Str data, Buffer *text, Error *error) {
    const size_t comma = str_starts_with(data, STR("data:")) ? str_find(data, STR(",")) : 0;
    const bool has_header =
        comma != STR_NOT_FOUND && str_ends_with(str_slice(data, 0, comma), STR(";base64"));
    const Str digits = has_header ? str_rest(data, comma + 1) : data;
    AUTO(buffer_free) Buffer bytes = {0};
    return base64_decode(digits, &bytes) == digits.size
               ? decode(buffer_str(&bytes), text, error)
               : FAIL(error, STATUS_INVALID,
                      "is not in base64; write its data like data:text/plain;base64,SGk=");
}
