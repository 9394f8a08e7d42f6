/* Shares functions of equal text, and kernels that differ only in their sizes and constants. */
#include <string.h>

#include "cpu/emit/scope.h"

enum { LONGEST_KNOWN_LOOP = 32 }; /* the C compiler gains by knowing the length of a short one */

static Function *function_of(Emitter *emitter, const char *result, const char *text, bool *is_new)
{
    Function **bucket = &emitter->buckets[hash_string(text) % FUNCTION_BUCKETS];
    Function *function = *bucket;
    while (function && strcmp(function->text, text) != 0)
        function = function->next_in_bucket;
    *is_new = !function;
    if (!function) {
        function = NEW(emitter->context, Function, 1);
        *function = (Function){formatted(emitter->context, "step%d", emitter->functions.count),
                               result, text, true, .next_in_bucket = *bucket};
        *bucket = function;
        list_push(emitter->context, &emitter->functions, function);
    }
    return function;
}

const char *settable_text(Scope *scope, Node *node)
{
    if (!scope->takes_settings || !is_constant(node))
        return scalar_text(scope, node);
    if (list_find(&scope->settings, node) < 0)
        list_push(scope->context, &scope->settings, node);
    return formatted(scope->context, "k%d", list_find(&scope->settings, node));
}

const char *settable_size_text(Scope *scope, const Shape *shape, int first, int end)
{
    int64_t size = 1;
    for (int axis = first; axis < end; axis++)
        size *= is_constant(shape->extents[axis]) ? shape->extents[axis]->number : 0;
    if (size <= LONGEST_KNOWN_LOOP)
        return size_text(scope, shape, first, end);
    return settable_text(scope, index_constant(scope->emitter->plan->program, size));
}

/* It has no code yet: its text only tells it from others. */
static Function *instance_of(Scope *scope, Function *general)
{
    Text key = {.context = scope->context};
    append(&key, "%s", general->name);
    FOR_EACH (Node, setting, scope->settings)
        append(&key, " %s %s", c_type(setting->dtype), literal(setting));
    bool is_new;
    Function *instance = function_of(scope->emitter, general->result, text_string(&key), &is_new);
    if (is_new) {
        instance->settings = scope->settings;
        list_push(scope->context, &general->instances, instance);
    }
    return instance;
}

const char *finish_function(Scope *caller, Scope *scope, const char *result, const char *parameters,
                            bool is_apart)
{
    Text text = {.context = scope->context};
    append(&text, "(%s)\n{\n", parameters);
    FOR_EACH (Node, setting, scope->settings)
        append(&text, "%s\n", c_type(setting->dtype)); /* `set_kernels` replaces these lines */
    print_imports(&text, scope);
    append(&text, "%s}\n", text_string(&scope->body));
    bool is_new;
    Function *function = function_of(scope->emitter, result, text_string(&text), &is_new);
    function->callees = scope->callees;
    function->is_apart &= is_apart;
    if (scope->settings.count)
        function = instance_of(scope, function);
    list_push(scope->context, &caller->callees, function);
    return function->name;
}

static bool differs(const Function *general, int setting)
{
    const Function *first = general->instances.items[0];
    FOR_EACH (Function, other, general->instances)
        if (other->settings.items[setting] != first->settings.items[setting])
            return true;
    return false;
}

/* A setting that all instances agree on is a constant again, and any other is a parameter. */
static const char *general_text(Context *context, const Function *general, const bool *is_passed)
{
    const Function *first = general->instances.items[0];
    const char *body = strstr(general->text, "{\n") + 2;
    Text parameters = {.context = context}, constants = {.context = context};
    FOR_EACH (Node, setting, first->settings) {
        const char *type = c_type(setting->dtype);
        if (is_passed[setting_index])
            append(&parameters, ", const %s k%d", type, setting_index);
        else
            append(&constants, "    const %s k%d = %s;\n", type, setting_index, literal(setting));
        body = strchr(body, '\n') + 1;
    }
    return formatted(context, "(" KERNEL_PARAMETERS "%s)\n{\n%s%s", text_string(&parameters),
                     text_string(&constants), body);
}

static const char *call_text(Context *context, const Function *general, const Function *instance,
                             const bool *is_passed)
{
    Text text = {.context = context};
    append(&text, "(" KERNEL_PARAMETERS ")\n{\n    %s(arguments, block", general->name);
    FOR_EACH (Node, setting, instance->settings)
        if (is_passed[setting_index])
            append(&text, ", %s", literal(setting));
    append(&text, ");\n}\n");
    return text_string(&text);
}

static void set_kernel(Context *context, Function *general)
{
    Function *first = general->instances.items[0];
    bool *is_passed = NEW(context, bool, first->settings.count);
    for (int i = 0; i < first->settings.count; i++)
        is_passed[i] = differs(general, i);
    general->text = general_text(context, general, is_passed);
    if (general->instances.count == 1) {
        first->text = general->text;
        general->is_apart = false; /* and nothing calls it, so no part holds it */
        return;
    }
    FOR_EACH (Function, instance, general->instances) {
        instance->text = call_text(context, general, instance, is_passed);
        list_push(context, &instance->callees, general);
    }
}

void set_kernels(Emitter *emitter)
{
    int count = 0;
    FOR_EACH (Function, function, emitter->functions) {
        if (function->instances.count)
            set_kernel(emitter->context, function);
        count += !function->settings.count;
    }
    emitter->plan->function_count = count;
}
