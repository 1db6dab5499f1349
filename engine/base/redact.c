#include "engine/base/redact.h"

#include <link.h>
#include <printf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/base/str.h"

static int holds_constant(struct dl_phdr_info *object, size_t size, void *address) {
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) &&
            (uintptr_t)address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return true;
    }
    return false;
}

// Whether it lies in a read-only segment of the program or of a library.
static bool is_constant(const char *text) {
    return dl_iterate_phdr(holds_constant, (void *)text);
}

// A negative `precision` is none.
static Str redact_string(const Redaction *inner, const char *text, int precision) {
    const Str whole = {text, !text ? 0 : precision < 0 ? strlen(text) : strnlen(text, precision)};
    if (whole.size == 0)
        return STR("");
    if (is_constant(text))
        return whole;
    return str_is(whole, inner->whole.message) ? str_from(inner->redacted.message) : STR("...");
}

// Takes the arguments of one conversion, such as "%.*s", and writes it.
static void convert(FILE *out, const Redaction *inner, const char *conversion, va_list *arguments) {
    int types[3] = {0}, precision = -1;
    const size_t count = parse_printf_format(conversion, COUNT_OF(types), types);
    if (count == 0) {
        fputc('%', out);
        return;
    }
    va_list own;
    va_copy(own, *arguments);
    int star = -1;
    for (size_t i = 1; i < count; i++)
        star = va_arg(*arguments, int);
    const char *dot = strchr(conversion, '.');
    if (dot)
        precision = dot[1] == '*' ? star : (int)strtol(dot + 1, NULL, 10);

    const int type = types[count - 1];
    if (type == PA_STRING) {
        const Str text = redact_string(inner, va_arg(*arguments, const char *), precision);
        fwrite(text.data, 1, text.size, out);
    } else if (type == PA_CHAR) {
        (void)va_arg(*arguments, int);
        fputs("...", out);
    } else {
        // NOLINTBEGIN(bugprone-branch-clone): the types differ
        if (type == PA_DOUBLE)
            (void)va_arg(*arguments, double);
        else if (type == PA_POINTER || (type & (PA_FLAG_LONG | PA_FLAG_LONG_LONG)))
            (void)va_arg(*arguments, long);
        else
            (void)va_arg(*arguments, int);
            // NOLINTEND(bugprone-branch-clone)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" // it is part of one that was checked
        vfprintf(out, conversion, own);
#pragma GCC diagnostic pop
    }
    va_end(own);
}

Error redact(const Redaction *inner, const char *format, va_list arguments) {
    Error result = {{0}};
    FILE *out = fmemopen(result.message, sizeof result.message - 1, "w");
    if (!out)
        return result;
    va_list rest;
    va_copy(rest, arguments);
    for (const char *at = format; *at;) {
        if (*at != '%') {
            fputc(*at++, out);
            continue;
        }
        const int size = 2 + (int)strcspn(at + 1, "%csdiouxXeEfFgGaAp");
        char conversion[24];
        snprintf(conversion, sizeof conversion, "%.*s", size, at);
        convert(out, inner, conversion, &rest);
        at += size;
    }
    va_end(rest);
    fclose(out);
    return result;
}
