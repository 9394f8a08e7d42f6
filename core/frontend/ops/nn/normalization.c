/* Fused batch normalization and its gradient, spelled out so that they fuse with their neighbours.
 */
#include <string.h>

#include "frontend/ops/formulas.h"

enum { OUTPUTS_BEFORE_V3 = 5 };

typedef struct {
    Node *x;
    int channel_axis, other_axes;
    Node *count; /* of the elements in a channel */
} Batch;

static Batch read_batch(const TfOp *tf_op, Node *x)
{
    const char *format = string_attribute(tf_op, "data_format", "NHWC");
    if (!dtype_in(x->dtype, FLOATS))
        decline(tf_op->context, DECLINE_DTYPE, "normalization of %s", dtype_info[x->dtype].name);
    if (strlen(format) != (size_t)x->shape.rank || !strchr(format, 'C'))
        decline(tf_op->context, DECLINE_SHAPE, "data_format %s does not fit rank %d", format,
                x->shape.rank);
    int axis = (int)(strchr(format, 'C') - format);
    Node *count =
        multiply_extents(size_between(tf_op->program, &x->shape, 0, axis),
                         size_between(tf_op->program, &x->shape, axis + 1, x->shape.rank));
    /* TensorFlow's kernels differ in what they make of an empty batch. */
    require(less(like(count, 0), count), "The batch is empty");
    return (Batch){x, axis, ((1 << x->shape.rank) - 1) & ~(1 << axis), cast(count, x->dtype)};
}

static Node *channel_input(const TfOp *tf_op, const Batch *batch, int index)
{
    return conform(input(tf_op, index), SHAPE(batch->x->shape.extents[batch->channel_axis]));
}

/* A vector of channels, in a shape that broadcasts against the batch. */
static Node *spread(const Batch *batch, Node *channels)
{
    while (channels->shape.rank < batch->x->shape.rank - batch->channel_axis)
        channels = expand(channels, 1);
    return channels;
}

static Node *sum_channels(const Batch *batch, Node *values)
{
    return flatten(reduce(OP_ADD, values, batch->other_axes));
}

static Node *inverse_deviation(const TfOp *tf_op, Node *variance)
{
    Node *epsilon = like(variance, float_attribute(tf_op, "epsilon", 0.0001F));
    return reciprocal(unary(OP_SQRT, add(variance, epsilon)));
}

static Node *running_average(const TfOp *tf_op, const Batch *batch, int index, Node *value)
{
    float factor = (float)float_attribute(tf_op, "exponential_avg_factor", 1);
    if (factor == 1)
        return value;
    Node *old = channel_input(tf_op, batch, index);
    return add(multiply(like(old, 1 - factor), old), multiply(like(value, factor), value));
}

static void lower_batch_norm(TfOp *tf_op)
{
    Batch batch = read_batch(tf_op, input(tf_op, 0));
    bool is_training = int_attribute(tf_op, "is_training", true);
    Node *mean = is_training ? divide(sum_channels(&batch, batch.x), batch.count)
                             : channel_input(tf_op, &batch, 3);
    Node *centered = subtract(batch.x, spread(&batch, mean));
    Node *variance = is_training ? divide(sum_channels(&batch, square(centered)), batch.count)
                                 : channel_input(tf_op, &batch, 4);
    Node *gain = multiply(inverse_deviation(tf_op, variance), channel_input(tf_op, &batch, 1));
    output(tf_op, 0,
           add(multiply(centered, spread(&batch, gain)),
               spread(&batch, channel_input(tf_op, &batch, 2))));

    Node *one = like(batch.count, 1);
    Node *unbiased =
        multiply(variance, divide(batch.count, maximum(subtract(batch.count, one), one)));
    output(tf_op, 1, is_training ? running_average(tf_op, &batch, 3, mean) : mean);
    output(tf_op, 2, is_training ? running_average(tf_op, &batch, 4, unbiased) : variance);
    /* In inference the kernel leaves zeros in its reserve outputs. */
    bool is_reserved = is_training || tf_op->program->options.uses_xla;
    output(tf_op, 3, is_reserved ? mean : zeros(tf_op->program, mean->dtype, mean->shape));
    output(tf_op, 4, is_reserved ? variance : zeros(tf_op->program, mean->dtype, mean->shape));
    if (tf_op->node->output_count > OUTPUTS_BEFORE_V3)
        output(tf_op, OUTPUTS_BEFORE_V3, like(mean, 0));
}

static void lower_batch_norm_gradient(TfOp *tf_op)
{
    Batch batch = read_batch(tf_op, input(tf_op, 1));
    Node *gradient = conform(input(tf_op, 0), batch.x->shape);
    Node *centered = subtract(batch.x, spread(&batch, channel_input(tf_op, &batch, 3)));
    Node *inverse = inverse_deviation(tf_op, channel_input(tf_op, &batch, 4));
    Node *offset_gradient = sum_channels(&batch, gradient);
    Node *scale_gradient = multiply(sum_channels(&batch, multiply(gradient, centered)), inverse);
    /* In training, the mean and the variance depend on x too. */
    if (int_attribute(tf_op, "is_training", true)) {
        Node *shift = divide(offset_gradient, batch.count);
        Node *slope = divide(multiply(scale_gradient, inverse), batch.count);
        gradient = subtract(subtract(gradient, spread(&batch, shift)),
                            multiply(centered, spread(&batch, slope)));
    }
    output(tf_op, 0,
           multiply(gradient, spread(&batch, multiply(inverse, channel_input(tf_op, &batch, 2)))));
    output(tf_op, 1, scale_gradient);
    output(tf_op, 2, offset_gradient);
    for (int unused = 3; unused < OUTPUTS_BEFORE_V3; unused++)
        output(tf_op, unused,
               zeros(tf_op->program, inverse->dtype, SHAPE(index_constant(tf_op->program, 0))));
}

const Rule normalization_rules[] = {
    {"FusedBatchNorm", lower_batch_norm},
    {"FusedBatchNormGrad", lower_batch_norm_gradient},
    {"FusedBatchNormGradV2", lower_batch_norm_gradient},
    {"FusedBatchNormGradV3", lower_batch_norm_gradient},
    {"FusedBatchNormV2", lower_batch_norm},
    {"FusedBatchNormV3", lower_batch_norm},
    {0},
};
