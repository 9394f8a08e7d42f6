/* Takes values apart into tensors, puts them together again, and reconciles their structures. */
#include "frontend/value.h"

Value *value_new(Context *context, Value draft)
{
    Value *value = NEW(context, Value, 1);
    *value = draft;
    value->parts = (List){0};
    list_extend(context, &value->parts, &draft.parts);
    return value;
}

Value *tensor_value(Node *node)
{
    return value_new(context_of(node), (Value){.kind = VALUE_TENSOR, .node = node});
}

Value *tensor_from(Node *node, Origin origin)
{
    Value *value = tensor_value(node);
    value->origin = NEW(context_of(node), Origin, 1);
    *value->origin = origin;
    return value;
}

void collect_leaves(Context *context, const Value *value, List *leaves)
{
    if (value->node)
        list_push(context, leaves, value->node);
    FOR_EACH (Value, part, value->parts)
        collect_leaves(context, part, leaves);
}

Value *with_leaves(Context *context, const Value *value, Node ***leaves)
{
    Value *copy = value_new(context, *value);
    copy->origin = NULL;
    copy->room = NULL;
    if (value->node)
        copy->node = *(*leaves)++;
    FOR_EACH (Value, part, value->parts)
        copy->parts.items[part_index] = with_leaves(context, part, leaves);
    return copy;
}

bool same_structure(const Value *a, const Value *b)
{
    if (a->kind != b->kind || a->parts.count != b->parts.count || a->variable != b->variable ||
        a->label != b->label || a->text != b->text || a->has_unset != b->has_unset ||
        !a->element != !b->element)
        return false;
    if (a->node && (a->node->dtype != b->node->dtype || a->node->shape.rank != b->node->shape.rank))
        return false;
    FOR_EACH (Value, part, a->parts)
        if (!same_structure(part, b->parts.items[part_index]))
            return false;
    return !a->element || same_structure(a->element, b->element);
}

Shape visible_shape(Program *program, const Shape *shape)
{
    Shape visible = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!is_visible(shape->extents[axis], program->current))
            visible.extents[axis] = index_constant(program, 0);
    return visible;
}

/* Stands where `model` would be, and is never read. It shares what it can, so that a branch need
 * not copy a tensor that exists outside it. */
static Value *placeholder(Program *program, const Value *model)
{
    List leaves = {0};
    collect_leaves(program->context, model, &leaves);
    FOR_EACH (Node, leaf, leaves)
        if (!is_visible(leaf, program->current))
            leaves.items[leaf_index] =
                undefined(program, leaf->dtype, visible_shape(program, &leaf->shape));
    Node **cursor = (Node **)leaves.items;
    return with_leaves(program->context, model, &cursor);
}

static _Noreturn void decline_structure(Program *program)
{
    decline(program->context, DECLINE_CHANGING_STRUCTURE,
            "a value differs in rank, dtype or structure from one path to another");
}

Value *find_contents(const Value *optional, int label)
{
    FOR_EACH (Value, contents, optional->parts)
        if (contents->label == label)
            return contents;
    return NULL;
}

static int compare_labels(const void *a, const void *b)
{
    return (*(Value *const *)a)->label - (*(Value *const *)b)->label;
}

/* A gradient has one optional carry unrelated values out of different branches. They stay apart,
 * each with its own shape, and each still the same node if it came from outside. */
static Value *widen_optional(Program *program, Value *optional, const Value *other)
{
    Value *wide = value_new(program->context, *optional);
    FOR_EACH (Value, contents, other->parts) {
        Value *own = find_contents(optional, contents->label);
        if (own)
            wide->parts.items[list_find(&optional->parts, own)] = widen(program, own, contents);
        else
            list_push(program->context, &wide->parts, placeholder(program, contents));
    }
    list_sort(&wide->parts, compare_labels);
    return wide;
}

static Value *widen_contents(Program *program, Value *contents, const Value *other)
{
    Value *wide = value_new(program->context, *contents);
    if (contents->parts.count != other->parts.count)
        decline_structure(program);
    FOR_EACH (Value, part, contents->parts)
        wide->parts.items[part_index] = widen(program, part, other->parts.items[part_index]);
    return wide;
}

static Value *widen_list(Program *program, Value *list, const Value *other)
{
    Value *wide = value_new(program->context, *list);
    wide->has_unset |= other->has_unset;
    wide->element = list->element ? list->element : other->element;
    if (other->element && !same_structure(wide->element, other->element))
        decline_structure(program);
    FOR_EACH (Value, column, other->parts) {
        if (list->element)
            wide->parts.items[column_index] =
                widen_column(list->parts.items[column_index], column, list->node);
        else
            list_push(program->context, &wide->parts,
                      blank_column(program, column, list->node, list->has_unset));
    }
    return wide;
}

Value *widen(Program *program, Value *value, const Value *other)
{
    if (value->kind == VALUE_OPTIONAL && other->kind == VALUE_OPTIONAL)
        return widen_optional(program, value, other);
    if (value->kind == VALUE_CONTENTS)
        return widen_contents(program, value, other);
    if (value->kind == VALUE_LIST && other->kind == VALUE_LIST)
        return widen_list(program, value, other);
    if (!same_structure(value, other))
        decline_structure(program);
    return value;
}
