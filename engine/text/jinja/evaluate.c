// Walks the tree: first expressions, then statements.
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/jinja/syntax.h"

typedef enum {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
} Flow;

static Value evaluate(Run *run, const Scope *scope, const Expression *expression);
static Flow execute(Run *run, Scope *scope, const Statement *statements, Text *out);

// In the arena, because a macro may outlive the block that defines it.
static Scope *scope_new(Run *run, const Scope *outer) {
    Scope *scope = run_alloc(run, 1, sizeof *scope);
    scope->outer = outer;
    return scope;
}

static Value look_up(Run *run, const Scope *scope, Value name) {
    for (; scope; scope = scope->outer) {
        run_spend(run, 1);
        const Value *found = dict_find(run, &scope->variables, name);
        if (found)
            return *found;
    }
    const Builtin *global = builtin_find(jinja_globals, text_str(name.text));
    return global ? (Value){.kind = VALUE_FUNCTION, .function.builtin = global}
                  : value_undefined(text_str(name.text));
}

// A pass of a loop or a call of a macro becomes a message's turn by giving that message a name. The
// turn lasts until the pass or the call ends. The template's own scope has no such end.
static void define(Run *run, Scope *scope, Value name, Value value) {
    if (value.kind == VALUE_DICT && run->turn == 0 && !scope->is_top)
        run->turn = value.dict->message;
    dict_set(run, &scope->variables, name, value);
}

static List evaluate_each(Run *run, const Scope *scope, const Expression *items) {
    List values = {0};
    for (; items; items = items->next)
        list_push(run, &values, evaluate(run, scope, items));
    return values;
}

static Value evaluate_dict(Run *run, const Scope *scope, const Expression *display) {
    const List parts = evaluate_each(run, scope, display->items);
    Dict *dict = dict_new(run);
    for (size_t i = 0; i < parts.count; i += 2)
        dict_set(run, dict, list_at(parts, i), list_at(parts, i + 1));
    return value_dict(dict);
}

static Arguments evaluate_arguments(Run *run, const Scope *scope, const Expression *call) {
    Arguments arguments = {0};
    for (const Expression *item = call->items; item; item = item->next) {
        const Value value = evaluate(run, scope, item);
        if (item->keyword)
            dict_set(run, &arguments.keywords, *item->keyword, value);
        else
            list_push(run, &arguments.positional, value);
    }
    run->line = call->line;
    return arguments;
}

static Value capture(Run *run, Scope *scope, const Statement *body, int outer_turn) {
    Text out = {0};
    execute(run, scope, body, &out);
    run->turn = outer_turn;
    return value_string(out);
}

static Value call_macro(Run *run, Value macro, const Arguments *arguments) {
    const Statement *definition = macro.macro.definition;
    Scope *scope = scope_new(run, macro.macro.scope);
    const int outer_turn = run->turn;
    size_t position = 0, used = 0;
    for (const Expression *parameter = definition->parameters; parameter;
         parameter = parameter->next, position++) {
        const Value *named = dict_find(run, &arguments->keywords, *parameter->keyword);
        const bool by_position = position < arguments->positional.count;
        used += by_position || named;
        define(run, scope, *parameter->keyword,
               by_position ? list_at(arguments->positional, position)
               : named     ? *named
                           : evaluate(run, scope, parameter));
    }
    if (used < arguments->positional.count + arguments->keywords.count)
        run_refuse(run, "calling the macro '%.*s' with arguments that it does not name",
                   STR_ARG(text_str(definition->target->value.text)));
    return capture(run, scope, definition->body, outer_turn);
}

static void refuse_unknown_method(Run *run, Str name) {
    for (ValueKind kind = VALUE_STRING; kind <= VALUE_LOOP; kind++)
        if (builtin_find_method(kind, name))
            return;
    run_refuse(run, "the method '%.*s'", STR_ARG(name));
}

static Value evaluate_call(Run *run, const Scope *scope, const Expression *call, Value left) {
    const Arguments arguments = evaluate_arguments(run, scope, call);
    if (call->kind == EXPRESSION_BUILTIN)
        return builtin_call(run, call->builtin, left, &arguments);
    if (left.kind == VALUE_MACRO)
        return call_macro(run, left, &arguments);
    if (left.kind == VALUE_UNDEFINED && call->left->kind == EXPRESSION_ATTRIBUTE)
        refuse_unknown_method(run, text_str(call->left->value.text));
    if (left.kind != VALUE_FUNCTION)
        value_mismatch(run, left, "a function");
    return builtin_call(run, left.function.builtin,
                        left.function.self ? *left.function.self : value_none(), &arguments);
}

// Of the kinds that begin by evaluating their left side.
static Value evaluate_rest(Run *run, const Scope *scope, const Expression *expression, Value left) {
    switch (expression->kind) {
    case EXPRESSION_NOT:
        return value_bool(!value_is_true(left));
    case EXPRESSION_AND:
    case EXPRESSION_OR:
        return value_is_true(left) == (expression->kind == EXPRESSION_OR)
                   ? left
                   : evaluate(run, scope, expression->right);
    case EXPRESSION_CALL:
    case EXPRESSION_BUILTIN:
        return evaluate_call(run, scope, expression, left);
    case EXPRESSION_ATTRIBUTE:
        return access_attribute(run, left, expression->value);
    case EXPRESSION_ITEM:
        return access_item(run, left, evaluate(run, scope, expression->right));
    case EXPRESSION_SLICE: {
        const List bounds = evaluate_each(run, scope, expression->items);
        return access_slice(run, left, list_at(bounds, 0), list_at(bounds, 1), list_at(bounds, 2));
    }
    case EXPRESSION_SIGN:
        if (!value_is_number(left))
            value_mismatch(run, left, "a number");
        return operator_apply(run, OPERATOR_MULTIPLY, left, expression->value);
    default:
        return operator_apply(run, expression->op, left, evaluate(run, scope, expression->right));
    }
}

static Value evaluate_kind(Run *run, const Scope *scope, const Expression *expression) {
    switch (expression->kind) {
    case EXPRESSION_CONSTANT:
        return expression->value;
    case EXPRESSION_NAME:
        return look_up(run, scope, expression->value);
    case EXPRESSION_LIST:
    case EXPRESSION_TUPLE:
        return value_sequence(expression->kind == EXPRESSION_LIST ? VALUE_LIST : VALUE_TUPLE,
                              evaluate_each(run, scope, expression->items));
    case EXPRESSION_DICT:
        return evaluate_dict(run, scope, expression);
    case EXPRESSION_CONDITIONAL:
        return evaluate(run, scope,
                        value_is_true(evaluate(run, scope, expression->condition))
                            ? expression->left
                            : expression->right);
    case EXPRESSION_UNKNOWN:
        run_refuse(run, "%.*s", STR_ARG(text_str(expression->value.text)));
    case EXPRESSION_CAPTURE:
        return capture(run, scope_new(run, scope), expression->body, run->turn);
    default:
        return evaluate_rest(run, scope, expression, evaluate(run, scope, expression->left));
    }
}

static Value evaluate(Run *run, const Scope *scope, const Expression *expression) {
    const int outer_line = run->line;
    run->line = expression->line;
    run_enter(run);
    const Value value = evaluate_kind(run, scope, expression);
    run_leave(run);
    run->line = outer_line;
    return value;
}

static void assign(Run *run, Scope *scope, const Expression *target, Value value) {
    if (target->kind == EXPRESSION_NAME) {
        define(run, scope, target->value, value);
    } else if (target->kind == EXPRESSION_ATTRIBUTE) {
        const Value owner = evaluate(run, scope, target->left);
        if (owner.kind != VALUE_NAMESPACE)
            value_mismatch(run, owner, "a namespace to set an attribute of");
        dict_set(run, owner.dict, target->value, value);
    } else {
        run_enter(run);
        const List values = value_items(run, value);
        const Expression *part = target->items;
        size_t count = 0;
        for (; part && count < values.count; part = part->next)
            assign(run, scope, part, list_at(values, count++));
        if (part || count < values.count)
            run_fail(run, "too %s values to unpack", part ? "few" : "many");
        run_leave(run);
    }
}

// The items that pass a loop's `if`.
static List loop_items(Run *run, Scope *scope, const Statement *loop) {
    const List items = value_items(run, evaluate(run, scope, loop->value));
    if (!loop->condition)
        return items;
    const int outer_turn = run->turn;
    List kept = {0};
    for (size_t i = 0; i < items.count; i++) {
        assign(run, scope, loop->target, list_at(items, i));
        if (value_is_true(evaluate(run, scope, loop->condition)))
            list_push(run, &kept, list_at(items, i));
        run->turn = outer_turn;
    }
    return kept;
}

static Flow execute_for(Run *run, const Scope *outer, const Statement *statement, Text *out) {
    Scope *scope = scope_new(run, outer);
    Loop *loop = run_alloc(run, 1, sizeof *loop);
    loop->items = loop_items(run, scope, statement);
    const Value name = value_literal(run, STR("loop"));
    const int outer_turn = run->turn;
    bool completed = false; // Jinja runs `else` unless some pass reached the end of the body
    Flow flow = FLOW_NEXT;
    for (size_t i = 0; i < loop->items.count && flow != FLOW_BREAK; i++) {
        loop->index = i;
        run->line = statement->line;
        dict_clear(run, &scope->variables);
        assign(run, scope, statement->target, list_at(loop->items, i));
        define(run, scope, name, (Value){.kind = VALUE_LOOP, .loop = loop});
        flow = execute(run, scope, statement->body, out);
        completed = completed || flow == FLOW_NEXT;
        run->turn = outer_turn;
    }
    if (completed || !statement->otherwise)
        return FLOW_NEXT;
    flow = execute(run, scope_new(run, outer), statement->otherwise, out);
    run->turn = outer_turn;
    return flow;
}

static Flow execute_one(Run *run, Scope *scope, const Statement *statement, Text *out) {
    switch (statement->kind) {
    case STATEMENT_OUTPUT:
        text_append(run, out, value_to_text(run, evaluate(run, scope, statement->value)));
        break;
    case STATEMENT_IF:
        for (const Statement *branch = statement; branch; branch = branch->otherwise)
            if (!branch->condition || value_is_true(evaluate(run, scope, branch->condition)))
                return execute(run, scope, branch->body, out);
        break;
    case STATEMENT_FOR:
        return execute_for(run, scope, statement, out);
    case STATEMENT_SET:
        assign(run, scope, statement->target, evaluate(run, scope, statement->value));
        break;
    case STATEMENT_MACRO:
        define(run, scope, statement->target->value,
               (Value){.kind = VALUE_MACRO, .macro = {statement, scope}});
        break;
    case STATEMENT_BREAK:
        return FLOW_BREAK;
    case STATEMENT_CONTINUE:
        return FLOW_CONTINUE;
    }
    return FLOW_NEXT;
}

static Flow execute(Run *run, Scope *scope, const Statement *statements, Text *out) {
    run_enter(run);
    Flow flow = FLOW_NEXT;
    for (; statements && flow == FLOW_NEXT; statements = statements->next) {
        run->line = statements->line;
        run_spend(run, 1);
        flow = execute_one(run, scope, statements, out);
    }
    run_leave(run);
    return flow;
}

Text jinja_render(Run *run, const Statement *program, const Scope *inputs) {
    Scope *top = scope_new(run, inputs);
    top->is_top = true;
    return capture(run, top, program, 0).text;
}
