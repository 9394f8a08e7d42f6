/* Names values within a function, and passes them to those that it calls. */
#include "cpu/emit/scope.h"

#include <stdarg.h>

Scope *scope_new(Emitter *emitter)
{
    Scope *scope = NEW(emitter->context, Scope, 1);
    scope->emitter = emitter;
    scope->context = scope->body.context = emitter->context;
    scope->indent = 1;
    scope->widest_call = -1;
    return scope;
}

void line(Scope *scope, const char *format, ...)
{
    scope->indent -= format[0] == '}';
    append(&scope->body, "%*s", 4 * scope->indent, "");
    va_list arguments;
    va_start(arguments, format);
    append_list(&scope->body, format, arguments);
    va_end(arguments);
    scope->indent += scope->body.characters[scope->body.length - 1] == '{';
    append(&scope->body, "\n");
}

const char *declare(Scope *scope, Node *node)
{
    note_of(node)->visitor = scope;
    node->note->name = scope->local_count++;
    return scalar_text(scope, node);
}

static const char *import(Scope *scope, Import wanted)
{
    int found = scope->imports.count;
    FOR_EACH (Import, other, scope->imports)
        if (other->scalar == wanted.scalar && other->storage == wanted.storage &&
            other->offset == wanted.offset && other->dtype == wanted.dtype)
            found = other_index;
    if (found == scope->imports.count) {
        Import *added = NEW(scope->context, Import, 1);
        *added = wanted;
        list_push(scope->context, &scope->imports, added);
    }
    return formatted(scope->context, "a%d", found);
}

const char *scalar_text(Scope *scope, Node *node)
{
    if (is_constant(node))
        return literal(node);
    if (note_of(node)->visitor == scope)
        return formatted(scope->context, "v%d", node->note->name);
    return import(scope, (Import){.scalar = node});
}

const char *size_text(Scope *scope, const Shape *shape, int first, int end)
{
    Text text = {.context = scope->context};
    long long known = 1;
    for (int axis = first; axis < end; axis++) {
        if (is_constant(shape->extents[axis]))
            known *= shape->extents[axis]->number;
        else
            append(&text, "%s * ", scalar_text(scope, shape->extents[axis]));
    }
    return formatted(scope->context, text.length ? "(%s%lld)" : "%s%lld", text_string(&text),
                     known);
}

static bool is_local(const Scope *scope, const Storage *storage)
{
    return storage->home->scope == scope;
}

const char *buffer_text(Scope *scope, Storage *storage)
{
    if (!is_local(scope, storage))
        return import(scope, (Import){.storage = storage});
    return formatted(scope->context, "(buffers + %lld)", (long long)storage->number);
}

static const PrivateCopy *private_copy_of(const Scope *scope, const Storage *storage)
{
    if (scope->privatized)
        FOR_EACH (PrivateCopy, copy, scope->privatized->private_copies)
            if (copy->storage == storage)
                return copy;
    return NULL;
}

const char *storage_text(Scope *scope, Storage *storage)
{
    Context *context = scope->context;
    long long number = storage->number;
    const PrivateCopy *copy = private_copy_of(scope, storage);
    if (copy)
        return formatted(context, "(scratch + %lld - %s * %lld)", (long long)copy->frame_offset,
                         scalar_text(scope, scope->privatized->number), (long long)copy->bytes);
    if (storage->kind == STORAGE_BUFFER)
        return formatted(context, "%s->data", buffer_text(scope, storage));
    if (!is_local(scope, storage))
        return import(scope, (Import){.storage = storage});
    if (storage->kind == STORAGE_CONSTANT && list_find(&scope->emitter->constants, storage) < 0)
        list_push(context, &scope->emitter->constants, storage);
    switch (storage->kind) {
    case STORAGE_SCRATCH: return formatted(context, "(scratch + %lld)", number);
    case STORAGE_INPUT: return formatted(context, "run->inputs[%lld]", number);
    case STORAGE_OUTPUT: return formatted(context, "output%lld", number);
    default:
        return formatted(context, "constant%d", list_find(&scope->emitter->constants, storage));
    }
}

static const char *typed_address(Scope *scope, Storage *storage, Dtype dtype, Node *offset)
{
    const char *base = storage_text(scope, storage);
    if (!offset || is_filled_with(offset, 0))
        return formatted(scope->context, "(%s *)%s", c_type(dtype), base);
    /* Calls of one function on different rows of a tensor differ in nothing else. */
    bool is_passed = is_constant(offset) && !is_local(scope, storage);
    return formatted(scope->context, "((%s *)%s + %s)", c_type(dtype), base,
                     is_passed ? import(scope, (Import){.scalar = offset})
                               : scalar_text(scope, offset));
}

const char *address_text(Scope *scope, Node *tensor, Node *offset)
{
    return typed_address(scope, storage_of(scope->emitter->plan, tensor), tensor->dtype, offset);
}

const char *import_address(Scope *kernel, Node *tensor, Node *offset)
{
    return import(kernel,
                  (Import){.storage = storage_of(kernel->emitter->plan, tensor),
                           .offset = offset ? offset : index_constant(program_of(tensor), 0),
                           .dtype = tensor->dtype});
}

const char *argument_field(Dtype dtype)
{
    return dtype_in(dtype, FLOATS) ? dtype_info[dtype].name : "integer";
}

static const char *import_text(Scope *caller, const Import *import)
{
    if (import->scalar)
        return scalar_text(caller, import->scalar);
    if (import->offset)
        return typed_address(caller, import->storage, import->dtype, import->offset);
    return import->storage->kind == STORAGE_BUFFER ? buffer_text(caller, import->storage)
                                                   : storage_text(caller, import->storage);
}

static const char *import_field(const Import *import)
{
    return import->scalar ? argument_field(import->scalar->dtype) : "pointer";
}

/* An array of its own lets an inlined callee's arguments stay in registers. In the entry, which may
 * be long and unoptimized, so many arrays would overflow the stack. */
void declare_arguments(Scope *scope, const char *name, int count)
{
    if (scope->widest_call < 0)
        line(scope, "sf_argument %s[%d];", name, count ? count : 1);
    else if (count > scope->widest_call)
        scope->widest_call = count;
}

/* Whether the import is an input or a fixed place in the frame, which `sf_place` can look up. */
static bool has_place(const Scope *caller, const Import *import, long long *place)
{
    const Storage *storage = import->storage;
    if (!caller->has_tables || !storage || (import->offset && !is_constant(import->offset)))
        return false;
    long long bytes = import->offset ? import->offset->number * dtype_info[import->dtype].bytes : 0;
    *place = storage->kind == STORAGE_INPUT ? -1 - storage->number : storage->number + bytes;
    return storage->kind == STORAGE_INPUT ? !bytes
                                          : storage->kind == STORAGE_SCRATCH && *place >= 0;
}

static void print_places(Scope *caller, const Scope *callee)
{
    Text table = {.context = caller->context};
    long long place;
    FOR_EACH (Import, import, callee->imports)
        append(&table, "%lld, ", has_place(caller, import, &place) ? place : 0);
    line(caller, "static const sf_int64 places[] = {%s};", text_string(&table));
    line(caller, "sf_place(run, values + %d, places, %d);", callee->result_count,
         callee->imports.count);
}

void print_arguments(Scope *caller, const Scope *callee)
{
    declare_arguments(caller, "values", callee->result_count + callee->imports.count);
    if (caller->has_tables && callee->imports.count)
        print_places(caller, callee);
    long long place;
    FOR_EACH (Import, import, callee->imports)
        if (!has_place(caller, import, &place))
            line(caller, "values[%d].%s = %s;", callee->result_count + import_index,
                 import_field(import), import_text(caller, import));
}

static const char *import_type(Context *context, const Import *import)
{
    if (import->scalar)
        return formatted(context, "const %s ", c_type(import->scalar->dtype));
    if (import->offset)
        return formatted(context, "%s *const ", c_type(import->dtype));
    return import->storage->kind == STORAGE_BUFFER ? "sf_buffer *const " : "char *const ";
}

void print_imports(Text *text, const Scope *scope)
{
    FOR_EACH (Import, import, scope->imports)
        append(text, "    %sa%d = arguments[%d].%s;\n", import_type(scope->context, import),
               import_index, scope->result_count + import_index, import_field(import));
}
