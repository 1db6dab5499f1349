// Finding and calling builtins, and the global functions.
#include "engine/text/jinja/builtins.h"

#include <string.h>
#include <time.h>

enum {
    MAX_RANGE = 100000, // as in Jinja's sandbox
    STEPS_PER_CLOCK_READ = 100,
};

const Builtin *builtin_find(const Builtin *table, Str name) {
    for (; table->name && name.size > 0; table++)
        if (table->name[0] == name.data[0] && str_is(name, table->name))
            return table;
    return NULL;
}

const Builtin *builtin_require(Run *run, const Builtin *table, const char *noun, Str name) {
    const Builtin *builtin = builtin_find(table, name);
    if (!builtin)
        run_refuse(run, "the %s '%.*s'", noun, STR_ARG(name));
    return builtin;
}

static void bind_arguments(Call *call, const Builtin *builtin) {
    const Arguments *all = call->all;
    size_t used = 0;
    for (int i = 0; i < MAX_PARAMETERS && builtin->parameters[i]; i++) {
        if ((size_t)i < all->positional.count)
            call->arg[i] = list_at(all->positional, (size_t)i);
        for (size_t k = 0; k < all->keywords.count; k++)
            if (str_is(text_str(all->keywords.entries[k].key.text), builtin->parameters[i]))
                call->arg[i] = all->keywords.entries[k].value;
        if (call->arg[i].kind != VALUE_ABSENT)
            used++;
        else if (i < builtin->required)
            run_fail(call->run, "'%s' needs the argument '%s'", builtin->name,
                     builtin->parameters[i]);
    }
    if (used < all->positional.count + all->keywords.count)
        run_refuse(call->run, "'%s' with these arguments", builtin->name);
}

Value builtin_call(Run *run, const Builtin *builtin, Value self, const Arguments *arguments) {
    Call call = {.run = run, .self = self, .all = arguments, .variant = builtin->variant};
    if (!builtin->parameters[0] || strcmp(builtin->parameters[0], VARIADIC) != 0)
        bind_arguments(&call, builtin);
    else if (arguments->positional.count < (size_t)builtin->required)
        run_fail(run, "'%s' needs more arguments", builtin->name);
    run_enter(run);
    const Value result = builtin->function(&call);
    run_leave(run);
    return result;
}

static Value global_raise_exception(const Call *call) {
    run_raise(call->run, text_str(value_to_text(call->run, call->arg[0])));
}

// The variant is the kind to make.
static Value global_dict(const Call *call) {
    Run *run = call->run;
    Dict *dict = dict_new(run);
    if (call->all->positional.count > 0) {
        const Value source = list_at(call->all->positional, 0);
        const List pairs =
            source.kind == VALUE_DICT ? dict_pairs(run, source.dict) : value_items(run, source);
        for (size_t i = 0; i < pairs.count; i++) {
            const List pair = value_items(run, list_at(pairs, i));
            if (pair.count != 2)
                run_fail(run, "expected pairs of a key and a value");
            dict_set(run, dict, list_at(pair, 0), list_at(pair, 1));
        }
    }
    const Dict *keywords = &call->all->keywords;
    for (size_t i = 0; i < keywords->count; i++)
        dict_set(run, dict, keywords->entries[i].key, keywords->entries[i].value);
    return (Value){.kind = (ValueKind)call->variant, .dict = dict};
}

static Value global_range(const Call *call) {
    Run *run = call->run;
    const bool has_start = call->arg[1].kind != VALUE_ABSENT;
    const int64_t stop = value_expect_integer(run, call->arg[has_start]);
    const int64_t step =
        call->arg[2].kind != VALUE_ABSENT ? value_expect_integer(run, call->arg[2]) : 1;
    if (step == 0)
        run_fail(run, "a range's step cannot be zero");
    List numbers = {0};
    int64_t next = has_start ? value_expect_integer(run, call->arg[0]) : 0;
    while (step > 0 ? next < stop : next > stop) {
        if (numbers.count == MAX_RANGE)
            run_fail(run, "a range of more than %d numbers", MAX_RANGE);
        list_push(run, &numbers, value_integer(next));
        if (__builtin_add_overflow(next, step, &next))
            break;
    }
    return value_sequence(VALUE_LIST, numbers);
}

static Value global_strftime_now(const Call *call) {
    Run *run = call->run;
    const Text pattern = value_expect_string(run, call->arg[0]);
    run_spend(run, STEPS_PER_CLOCK_READ + pattern.size);
    Buffer *terminated = run_scratch(run);
    buffer_append(terminated, text_str(pattern));

    const time_t now = time(NULL);
    struct tm local;
    localtime_r(&now, &local);
    char date[256];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" // strftime reads no further arguments
    const size_t size = strftime(date, sizeof date, buffer_str(terminated).data, &local);
#pragma GCC diagnostic pop
    return value_string(text_copy(run, (Str){date, size}, text_origin(run, pattern)));
}

const Builtin jinja_globals[] = {
    {"dict", global_dict, {VARIADIC}, .variant = VALUE_DICT},
    {"namespace", global_dict, {VARIADIC}, .variant = VALUE_NAMESPACE},
    {"raise_exception", global_raise_exception, {"message"}, .required = 1},
    {"range", global_range, {"start", "stop", "step"}, .required = 1},
    {"strftime_now", global_strftime_now, {"format"}, .required = 1},
    {0},
};
