/* Einsum, as sums, transposes and one batched matrix product. */
#include <string.h>

#include "frontend/tf_op.h"

/* A tensor and a label for each axis. The axes of an ellipsis are labelled 1, 2, ... from its
 * last one, so that they align as in a broadcast. */
typedef struct {
    Node *tensor;
    char labels[SF_MAX_RANK + 1];
} Term;

static bool is_named(char label)
{
    return label > SF_MAX_RANK;
}

static int axis_of(const Term *term, char label)
{
    const char *found = strchr(term->labels, label);
    return found ? (int)(found - term->labels) : -1;
}

static void add_label(Context *context, Term *term, int label)
{
    size_t length = strlen(term->labels);
    if (length == SF_MAX_RANK)
        decline(context, DECLINE_RANK, "an einsum has too many labels");
    term->labels[length] = (char)label;
}

static Term parse_labels(Context *context, const char *text, size_t length, int ellipsis_rank)
{
    Term term = {0};
    for (size_t i = 0; i < length; i++) {
        if (!strncmp(text + i, "...", 3)) {
            for (int label = ellipsis_rank; label > 0; label--)
                add_label(context, &term, label);
            i += 2;
        } else if (is_named(text[i]) && text[i] != '.') {
            add_label(context, &term, text[i]);
        } else {
            decline(context, DECLINE_ATTRIBUTE, "equation");
        }
    }
    return term;
}

/* Keeps the places where the axes that share a label agree. */
static Term without_repeats(const Term *term)
{
    Term unique = {0};
    Shape shape = {0}, square = term->tensor->shape;
    for (int axis = 0; term->labels[axis]; axis++)
        if (axis_of(&unique, term->labels[axis]) < 0) {
            unique.labels[shape.rank] = term->labels[axis];
            shape_append(&shape, square.extents[axis]);
        }
    if (shape.rank == square.rank)
        return *term;
    Node *positions[SF_MAX_RANK];
    for (int axis = 0; term->labels[axis]; axis++) {
        int kept = axis_of(&unique, term->labels[axis]);
        square.extents[axis] = shape.extents[kept];
        positions[axis] = iota(shape.extents[kept], kept, shape.rank);
    }
    unique.tensor = gather(conform(term->tensor, square), positions, shape);
    return unique;
}

static Term operand_term(const TfOp *tf_op, int index, const char *text, size_t length, int *widest)
{
    Node *tensor = input(tf_op, index);
    int ellipsis_rank = memchr(text, '.', length) ? tensor->shape.rank - ((int)length - 3) : 0;
    Term term = parse_labels(tf_op->context, text, length, ellipsis_rank);
    expect_rank(tensor, (int)strlen(term.labels));
    term.tensor = tensor;
    *widest = ellipsis_rank > *widest ? ellipsis_rank : *widest;
    return without_repeats(&term);
}

/* The labels of `term` that are in `first` and in `second` just as asked. */
static Term labels_where(const Term *term, const Term *first, bool in_first, const Term *second,
                         bool in_second)
{
    Term chosen = {0};
    int count = 0;
    for (const char *label = term->labels; *label; label++)
        if ((axis_of(first, *label) >= 0) == in_first &&
            (axis_of(second, *label) >= 0) == in_second)
            chosen.labels[count++] = *label;
    return chosen;
}

static Term joined(Context *context, Term first, const Term *second)
{
    for (const char *label = second->labels; *label; label++)
        add_label(context, &first, *label);
    return first;
}

/* The term with its axes in the order of `wanted`. Axes that are not wanted are summed, and those
 * that it lacks or that repeat have an extent of 1. */
static Node *arranged(const Term *term, const Term *wanted)
{
    int permutation[SF_MAX_RANK], count = 0, summed = 0;
    Shape shape = {0};
    for (int i = 0; wanted->labels[i]; i++) {
        int axis = axis_of(wanted, wanted->labels[i]) == i ? axis_of(term, wanted->labels[i]) : -1;
        shape_append(&shape, axis < 0 ? index_constant(program_of(term->tensor), 1)
                                      : term->tensor->shape.extents[axis]);
        if (axis >= 0)
            permutation[count++] = axis;
    }
    for (int axis = 0; term->labels[axis]; axis++)
        if (axis_of(wanted, term->labels[axis]) < 0) {
            summed |= 1 << axis;
            permutation[count++] = axis;
        }
    return reshape(transpose(reduce(OP_ADD, term->tensor, summed), permutation), shape);
}

/* The term as [batch..., rows, columns], where the last two each merge a group of axes. */
static Node *as_matrices(const Term *term, Term batch, const Term *rows, const Term *columns)
{
    Program *program = program_of(term->tensor);
    Term order = joined(program->context, joined(program->context, batch, rows), columns);
    Node *tensor = arranged(term, &order);
    int first = (int)strlen(batch.labels), middle = first + (int)strlen(rows->labels);
    Shape shape = tensor->shape;
    shape.rank = first;
    shape_append(&shape, size_between(program, &tensor->shape, first, middle));
    shape_append(&shape, size_between(program, &tensor->shape, middle, tensor->shape.rank));
    return reshape(tensor, shape);
}

static void append_extents(Shape *shape, const Term *term, const Term *group)
{
    for (const char *label = group->labels; *label; label++)
        shape_append(shape, term->tensor->shape.extents[axis_of(term, *label)]);
}

static Term contracted(const Term *a, Term b, const Term *result)
{
    Context *context = context_of(a->tensor);
    Shape fitting = b.tensor->shape, shape;
    for (int axis = 0; b.labels[axis]; axis++)
        if (is_named(b.labels[axis]) && axis_of(a, b.labels[axis]) >= 0)
            fitting.extents[axis] = a->tensor->shape.extents[axis_of(a, b.labels[axis])];
    b.tensor = conform(b.tensor, fitting);
    Term batch = labels_where(a, &b, true, result, true),
         depth = labels_where(a, &b, true, result, false);
    Term rows = labels_where(a, &b, false, result, true);
    Term columns = labels_where(&b, a, false, result, true);
    Term product = joined(context, joined(context, batch, &rows), &columns);
    Node *matrices =
        matmul(as_matrices(a, batch, &rows, &depth), as_matrices(&b, batch, &depth, &columns));
    shape = matrices->shape;
    shape.rank -= 2;
    append_extents(&shape, a, &rows);
    append_extents(&shape, &b, &columns);
    product.tensor = reshape(matrices, shape);
    return product;
}

/* A label that the result repeats makes a diagonal, with zeros elsewhere. */
static Node *laid_out(const Term *term, const Term *result)
{
    Node *tensor = arranged(term, result);
    for (int axis = 0, rank = tensor->shape.rank; axis < rank; axis++) {
        int first = axis_of(result, result->labels[axis]);
        Node *extent = tensor->shape.extents[first];
        if (axis_of(term, result->labels[axis]) < 0)
            decline(context_of(tensor), DECLINE_ATTRIBUTE, "equation");
        if (first != axis)
            tensor = choose(equal(iota(extent, first, rank), iota(extent, axis, rank)), tensor,
                            like(tensor, 0));
    }
    return tensor;
}

/* A product's columns come from its second factor, and had best be the result's last axis. */
static bool gives_last_axis(const Term *term, const Term *other, const Term *result)
{
    size_t rank = strlen(result->labels);
    return rank && axis_of(term, result->labels[rank - 1]) >= 0 &&
           axis_of(other, result->labels[rank - 1]) < 0;
}

static void lower_einsum(TfOp *tf_op)
{
    const char *text = string_attribute(tf_op, "equation", ""), *arrow = strstr(text, "->");
    const char *comma = arrow ? memchr(text, ',', (size_t)(arrow - text)) : NULL;
    if (!arrow || tf_op->node->input_count != (comma ? 2 : 1))
        decline(tf_op->context, DECLINE_ATTRIBUTE, "equation");
    int widest = 0;
    Term term = operand_term(tf_op, 0, text, (size_t)((comma ? comma : arrow) - text), &widest);
    Term other =
        comma ? operand_term(tf_op, 1, comma + 1, (size_t)(arrow - comma - 1), &widest) : term;
    Term result = parse_labels(tf_op->context, arrow + 2, strlen(arrow + 2), widest);
    if (widest && axis_of(&result, 1) < 0)
        decline(tf_op->context, DECLINE_ATTRIBUTE, "an ellipsis is summed");
    if (comma)
        term = gives_last_axis(&term, &other, &result) ? contracted(&other, term, &result)
                                                       : contracted(&term, other, &result);
    output(tf_op, 0, laid_out(&term, &result));
}

const Rule einsum_rules[] = {
    {"Einsum", lower_einsum},
    {0},
};
