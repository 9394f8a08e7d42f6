/* Discrete Fourier transforms. The variant is the number of axes, and whether it is an inverse. */
#include "frontend/ops/math/complex.h"

enum { AXES = 3, INVERSE = 4 };
/* Past these, TensorFlow's algorithms are faster. A lone line fills just one lane of our vectors.
 */
enum { LARGEST_PRIME = 13, LONGEST_LINE = 4096, LONGEST_LONE_LINE = 1024, FEW_LINES = 4 };

static void expect_fast(const TfOp *tf_op, Node *lines, int64_t length)
{
    int64_t rest = length;
    for (int factor = 2; rest > 0 && factor <= LARGEST_PRIME; factor++)
        while (rest % factor == 0)
            rest /= factor;
    bool are_few = is_constant(lines) && lines->number < FEW_LINES;
    if (rest != 1 || length > (are_few ? LONGEST_LONE_LINE : LONGEST_LINE))
        decline(tf_op->context, DECLINE_ATTRIBUTE, "a Fourier transform of length %lld",
                (long long)length);
}

/* The inverse is the same transform with the parts exchanged before and after. It is not scaled. */
static Complex transform(const TfOp *tf_op, Complex z, int axis)
{
    Program *program = tf_op->program;
    Shape shape = z.real->shape;
    Node *outer = size_between(program, &shape, 0, axis), *length = shape.extents[axis];
    Node *inner = size_between(program, &shape, axis + 1, shape.rank);
    expect_fast(tf_op, multiply_extents(outer, inner), constant_of(length));
    Dtype dtype = z.real->dtype;
    Node *shares = like(length, program->options.thread_count);
    ResultType types[] = {{dtype, shape},
                          {dtype, shape},
                          {dtype, SHAPE(length, like(length, 2))},
                          {dtype, SHAPE(shares, length, like(length, FOURIER_WORK))}};
    int flip = (tf_op->variant & INVERSE) != 0;
    Node *parts[] = {z.real, z.imaginary};
    Node *call =
        call_results(real_routine(ROUTINE_FOURIER_F32, z.real),
                     NODES(outer, length, inner, shares, parts[flip], parts[!flip]), types, 4);
    return (Complex){call->results.items[flip], call->results.items[!flip]};
}

static int first_axis(const TfOp *tf_op, const Node *x)
{
    return normal_axis(tf_op, -(tf_op->variant & AXES), x->shape.rank);
}

static Complex transform_until(const TfOp *tf_op, Complex z, int end)
{
    for (int axis = first_axis(tf_op, z.real); axis < end; axis++)
        z = transform(tf_op, z, axis);
    return z;
}

static Node *scaled(const TfOp *tf_op, Node *x)
{
    Node *size = size_between(tf_op->program, &x->shape, first_axis(tf_op, x), x->shape.rank);
    return tf_op->variant & INVERSE ? multiply(x, like(x, 1.0 / (double)constant_of(size))) : x;
}

/* Which results an infinity turns into NaN depends on the algorithm. */
static Complex finite_input(const TfOp *tf_op)
{
    return finite_parts(complex_input(tf_op, 0));
}

static void lower_complex(TfOp *tf_op)
{
    Complex z = finite_input(tf_op);
    z = transform_until(tf_op, z, z.real->shape.rank);
    output_complex(tf_op, 0, (Complex){scaled(tf_op, z.real), scaled(tf_op, z.imaginary)});
}

static Shape lengths_input(const TfOp *tf_op)
{
    Shape lengths = integers_input(tf_op, 1);
    expect_rank(input(tf_op, 1), 1);
    for (int axis = 0; axis < lengths.rank; axis++)
        expect_fast(tf_op, index_constant(tf_op->program, FEW_LINES),
                    constant_of(lengths.extents[axis]));
    if (lengths.rank != (tf_op->variant & AXES))
        decline(tf_op->context, DECLINE_SHAPE, "fft_length has the wrong size");
    return lengths;
}

static Node *cropped(const TfOp *tf_op, Node *x, const Shape *lengths)
{
    for (int i = 0, axis = first_axis(tf_op, x); i < lengths->rank; i++, axis++) {
        Node *length = lengths->extents[i];
        Node *fits = less_equal(length, x->shape.extents[axis]);
        if (is_filled_with(fits, 0))
            decline(tf_op->context, DECLINE_SHAPE, "an input is shorter than fft_length");
        require(fits, "An input is shorter than fft_length");
        x = slice_axis(x, axis, like(length, 0), length);
    }
    return x;
}

/* A real line's first and middle frequencies are real, and a stray sign would turn a phase. */
static Node *without_stray(Node *imaginary, Node *length)
{
    int last = imaginary->shape.rank - 1;
    Node *places = iota(imaginary->shape.extents[last], last, last + 1), *zero = like(length, 0);
    Node *is_real = either(equal(places, zero), equal(add(places, places), length));
    return choose(is_real, like(imaginary, 0), imaginary);
}

static void expect_parts(const TfOp *tf_op, const Node *x)
{
    if (part_dtype(int_attribute(tf_op, "Tcomplex", 0)) != x->dtype ||
        dtype_attribute(tf_op, "Treal", F32) != x->dtype)
        decline(tf_op->context, DECLINE_DTYPE, "a real Fourier transform changes precision");
}

static void lower_from_real(TfOp *tf_op)
{
    Shape lengths = lengths_input(tf_op);
    Node *x = required_finite(cropped(tf_op, input(tf_op, 0), &lengths));
    expect_parts(tf_op, x);
    int last = x->shape.rank - 1;
    Node *length = x->shape.extents[last], *zero = like(length, 0);
    Node *half = index_constant(tf_op->program, length->number / 2 + 1);
    Complex z = transform(tf_op, (Complex){x, zeros(tf_op->program, x->dtype, x->shape)}, last);
    z = (Complex){slice_axis(z.real, last, zero, half),
                  without_stray(slice_axis(z.imaginary, last, zero, half), length)};
    output_complex(tf_op, 0, transform_until(tf_op, z, last));
}

/* The frequencies above the middle are the conjugates of those below, in reverse. */
static Complex mirrored(Complex z, int64_t length)
{
    int last = z.real->shape.rank - 1;
    Program *program = program_of(z.real);
    Node *one = index_constant(program, 1), *count = index_constant(program, (length - 1) / 2);
    Complex upper =
        conjugate((Complex){reverse_axis(slice_axis(z.real, last, one, count), last),
                            reverse_axis(slice_axis(z.imaginary, last, one, count), last)});
    return (Complex){concatenate(NODES(z.real, upper.real), last),
                     concatenate(NODES(z.imaginary, upper.imaginary), last)};
}

static void lower_to_real(TfOp *tf_op)
{
    Shape lengths = lengths_input(tf_op);
    Node *length = lengths.extents[lengths.rank - 1];
    lengths.extents[lengths.rank - 1] = index_constant(tf_op->program, length->number / 2 + 1);
    Complex z = finite_input(tf_op);
    expect_parts(tf_op, z.real);
    int last = z.real->shape.rank - 1;
    z = (Complex){cropped(tf_op, z.real, &lengths), cropped(tf_op, z.imaginary, &lengths)};
    z = transform_until(tf_op, z, last);
    z.imaginary = without_stray(z.imaginary, length);
    output(tf_op, 0, scaled(tf_op, transform(tf_op, mirrored(z, length->number), last).real));
}

const Rule fourier_rules[] = {
    {"FFT", lower_complex, 1},
    {"FFT2D", lower_complex, 2},
    {"FFT3D", lower_complex, 3},
    {"IFFT", lower_complex, 1 | INVERSE},
    {"IFFT2D", lower_complex, 2 | INVERSE},
    {"IFFT3D", lower_complex, 3 | INVERSE},
    {"IRFFT", lower_to_real, 1 | INVERSE},
    {"IRFFT2D", lower_to_real, 2 | INVERSE},
    {"IRFFT3D", lower_to_real, 3 | INVERSE},
    {"RFFT", lower_from_real, 1},
    {"RFFT2D", lower_from_real, 2},
    {"RFFT3D", lower_from_real, 3},
    {0},
};
