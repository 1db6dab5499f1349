#include "engine/runtime/tuning.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"

enum {
    VERSION = 1,
    MAX_FILE_BYTES = 1 << 16,
};

#define REMEDY "run `tessera tune` again"

Tuning tuning_empty(const Tier *tier) {
    Tuning tuning = {.tier = tier};
    // A hypervisor may give one name to several generations.
    const HostSettings host = probe_settings();
    snprintf(tuning.cpu, sizeof tuning.cpu, "%s, family %s, model %s", host.cpu_name,
             host.cpu_family, host.cpu_model);
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        tuning.values[knob] = NO_VALUE;
    return tuning;
}

static Status read_setting(const Json *member, Tuning *tuning, Error *error) {
    Knob knob = 0;
    while (knob < KNOB_COUNT && !str_is(json_key(member), knobs[knob].name))
        knob++;
    if (knob == KNOB_COUNT)
        return FAIL(error, STATUS_INVALID,
                    "the setting \"%.60s\" is unknown; remove it, or " REMEDY,
                    json_key(member).data);

    const KnobFacts *facts = &knobs[knob];
    int64_t value = json_is_true(member);
    if (facts->unit == UNIT_SWITCH) {
        if (json_type(member) != JSON_BOOL)
            return FAIL(error, STATUS_INVALID, "%s must be true or false; correct it, or " REMEDY,
                        facts->name);
    } else if (!json_to_int64(member, &value) || value < facts->least || value > facts->most) {
        return FAIL(error, STATUS_INVALID,
                    "%s must be a whole number from %d to %d; correct it, or " REMEDY, facts->name,
                    facts->least, facts->most);
    }
    tuning->values[knob] = (int)value;
    return STATUS_OK;
}

static Status read_root(const Json *root, Tuning *tuning, Error *error) {
    int64_t version = 0;
    if (!json_to_int64(json_get(root, "tessera_tuning"), &version) || version < 1)
        return FAIL(
            error, STATUS_INVALID,
            "it is no tuning profile, as \"tessera_tuning\" is no whole number above 0; " REMEDY);
    if (version > VERSION)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "it has version %lld, and this release reads up to %d; upgrade, or " REMEDY,
                    (long long)version, VERSION);

    const Json *cpu = json_get(root, "cpu"), *settings = json_get(root, "settings");
    const Tier *tier = tier_named(json_string(json_get(root, "tier")).data);
    const char *lack = json_type(cpu) != JSON_STRING        ? "\"cpu\" must be a string"
                       : !tier                              ? "\"tier\" must be a value of --isa"
                       : json_type(settings) != JSON_OBJECT ? "\"settings\" must be an object"
                                                            : NULL;
    if (lack)
        return FAIL(error, STATUS_INVALID, "%s; " REMEDY, lack);

    *tuning = tuning_empty(tier);
    snprintf(tuning->cpu, sizeof tuning->cpu, "%s", json_string(cpu).data);
    JSON_FOR_EACH (member, settings)
        TRY(read_setting(member, tuning, error));
    return STATUS_OK;
}

Status tuning_read(const char *path, Tuning *tuning, Error *error) {
    AUTO(buffer_free) Buffer text = {0};
    AUTO(json_free) Json *root = NULL;
    Status status = file_read(path, MAX_FILE_BYTES, &text, error);
    if (status == STATUS_NOT_FOUND) {
        error_set(error, "%s is missing; check the path, or run `tessera tune`", path);
    } else if (status == STATUS_OK) {
        status = json_parse(buffer_str(&text), &root, error) == STATUS_OK
                     ? read_root(root, tuning, error)
                     : FAIL(error, STATUS_INVALID, "%s; " REMEDY, error->message);
        error_within(path, status, error);
    }
    return status;
}

static Status cannot_write(const char *path, const char *cause, Error *error) {
    return FAIL(error, STATUS_IO, "cannot write %s: %s; fix that, or name another --output", path,
                cause);
}

Status tuning_prepare_save(const char *path, Error *error) {
    struct stat about;
    if (!*path || (stat(path, &about) == 0 && !S_ISREG(about.st_mode)))
        return cannot_write(path, "it is not a regular file", error);
    AUTO_FREE char *folder = mem_format("%s%s", path[0] == '/' ? "" : "./", path);
    bool can = file_make_parents(folder);
    if (can) {
        strrchr(folder, '/')[1] = '\0';
        can = access(folder, W_OK) == 0;
    }
    return can ? STATUS_OK : cannot_write(path, strerror(errno), error);
}

Status tuning_save(const Tuning *tuning, const char *path, Error *error) {
    TRY(tuning_prepare_save(path, error));
    AUTO(buffer_free) Buffer text = {0};
    buffer_printf(&text, "{\n  \"tessera_tuning\": %d,\n  \"cpu\": ", VERSION);
    json_write_string(&text, str_from(tuning->cpu));
    buffer_printf(&text, ",\n  \"tier\": \"%s\",\n  \"settings\": {", tuning->tier->name);
    int count = 0;
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        if (tuning->values[knob] == NO_VALUE)
            continue;
        buffer_printf(&text, "%s\n    \"%s\": ", count++ > 0 ? "," : "", knobs[knob].name);
        knob_write_value(&text, knob, tuning->values[knob]);
    }
    buffer_printf(&text, "%s}\n}\n", count > 0 ? "\n  " : "");

    AUTO_FREE char *draft = mem_format("%s.XXXXXX", path);
    return file_replace(path, draft, buffer_str(&text))
               ? STATUS_OK
               : cannot_write(path, strerror(errno), error);
}

// Why the profile's value does not count, or NULL. oneDNN was not measured in FP32.
static const char *overruled(const EngineOptions *options, const Tier *tier, Knob knob) {
    const bool exact = options->dtype == DTYPE_FLOAT32;
    if (knob_default(tier, knob) == NO_VALUE)
        return "these kernels have no such choice";
    if ((knob == KNOB_ONEDNN && (options->prefill_gemm != GEMM_TUNED || exact)) ||
        (knob == KNOB_HUGE_PAGES && (options->huge_pages || options->no_huge_pages)))
        return "a flag decides";
    return NULL;
}

static void apply(const Tuning *tuning, const EngineOptions *options, Setup *setup) {
    AUTO(buffer_free) Buffer list = {0};
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        if (tuning->values[knob] == NO_VALUE)
            continue;
        const char *reason = overruled(options, tuning->tier, knob);
        buffer_printf(&list, "%s%s ", list.size > 0 ? ", " : "", knobs[knob].name);
        if (reason) {
            buffer_printf(&list, "is left out (%s)", reason);
        } else {
            knob_write_value(&list, knob, tuning->values[knob]);
            knob_set(setup, knob, tuning->values[knob]);
        }
    }
    log_info("tuning profile %s: %s", options->tuning,
             list.size > 0 ? list.data : "it keeps every default");
}

Status tuning_resolve(const EngineOptions *options, const Tier *tier, Setup *setup, Error *error) {
    *setup = setup_default(tier);
    setup->with_onednn = options->prefill_gemm == GEMM_ONEDNN;
    setup->huge_pages = !options->no_huge_pages;
    if (!options->tuning || strcmp(options->tuning, "none") == 0)
        return STATUS_OK;

    Tuning tuning;
    const Tuning here = tuning_empty(tier);
    const Status status = tuning_read(options->tuning, &tuning, error);
    if (status != STATUS_OK && !options->tuning_is_optional)
        return status;
    if (status != STATUS_OK)
        log_warning("the tuning profile is ignored: %s", error->message);
    else if (tuning.tier != tier || strcmp(tuning.cpu, here.cpu) != 0)
        log_warning("the tuning profile is ignored: %s is for %s on \"%s\", and this is %s on "
                    "\"%s\"; " REMEDY,
                    options->tuning, tuning.tier->name, tuning.cpu, tier->name, here.cpu);
    else
        apply(&tuning, options, setup);
    return STATUS_OK;
}
