/* Convolutions, pools and their gradients against one loop over every output and tap. */
#include "tests/routine_harness.h"

typedef struct {
    int batch, channels, output_channels, groups;
    int down[AXIS_FIELDS], across[AXIS_FIELDS];
} Geometry;

typedef enum { CONVOLUTION, GROUPED, DEPTHWISE, SUM_POOL, MAX_POOL, KIND_COUNT } Kind;

typedef struct {
    Geometry geometry;
    Kind kind;
    Tensor input, filter, gradient;
    double *output, *input_gradient, *filter_gradient;
} Layer;

static int source_of(const int *axis, int position, int tap)
{
    int source = position * axis[AXIS_STRIDE] + tap * axis[AXIS_DILATION] - axis[AXIS_PADDING];
    return source < axis[AXIS_INPUT] ? source : -1;
}

/* The input pixel that a tap meets, or a negative number for padding. */
static int input_pixel(const Geometry *geometry, int output, int tap)
{
    const int *down = geometry->down, *across = geometry->across;
    int line = output / across[AXIS_OUTPUT], image = line / down[AXIS_OUTPUT];
    int y = source_of(down, line % down[AXIS_OUTPUT], tap / across[AXIS_TAPS]);
    int x = source_of(across, output % across[AXIS_OUTPUT], tap % across[AXIS_TAPS]);
    return y < 0 || x < 0 ? -1 : (image * down[AXIS_INPUT] + y) * across[AXIS_INPUT] + x;
}

static int area(const Geometry *geometry, int field)
{
    return geometry->down[field] * geometry->across[field];
}

static void convolve_element(Layer *layer, int pixel, int channel)
{
    const Geometry *geometry = &layer->geometry;
    int outputs = geometry->output_channels, inputs = geometry->channels / geometry->groups;
    int output = pixel * outputs + channel, group = channel / (outputs / geometry->groups);
    double gradient = element(layer->gradient, output);
    for (int tap = 0; tap < area(geometry, AXIS_TAPS); tap++) {
        int source = input_pixel(geometry, pixel, tap);
        for (int within = 0; source >= 0 && within < inputs; within++) {
            int input = source * geometry->channels + group * inputs + within;
            int place = (tap * inputs + within) * outputs + channel;
            double value = element(layer->input, input);
            double weight = layer->kind == SUM_POOL ? 1 : element(layer->filter, place);
            layer->output[output] += value * weight;
            layer->input_gradient[input] += gradient * weight;
            layer->filter_gradient[place] += gradient * value;
        }
    }
}

static void maximize_element(Layer *layer, int pixel, int channel)
{
    int channels = layer->geometry.channels, output = pixel * channels + channel, best = -1;
    for (int tap = 0; tap < area(&layer->geometry, AXIS_TAPS); tap++) {
        int input = input_pixel(&layer->geometry, pixel, tap) * channels + channel;
        if (input >= 0 && (best < 0 || element(layer->input, input) > element(layer->input, best)))
            best = input;
    }
    layer->output[output] = layer->input.element_bytes == 4 ? -__FLT_MAX__ : -__DBL_MAX__;
    if (best >= 0) {
        layer->output[output] = element(layer->input, best);
        layer->input_gradient[best] += element(layer->gradient, output);
    }
}

#define AS_ROUTINE_FLAGS(constant, name, flags) flags,
static const int flags[] = {ROUTINES(AS_ROUTINE_FLAGS)};

static void check(const Layer *layer, Routine routine, Tensor first, const Tensor *second,
                  int64_t size, int columns, const double *expected)
{
    const Geometry *geometry = &layer->geometry;
    sf_argument arguments[WINDOW_FIELDS + 3] = {{.integer = geometry->batch},
                                                {.integer = geometry->channels},
                                                {.integer = geometry->output_channels},
                                                {.integer = geometry->groups}};
    for (int field = 0; field < AXIS_FIELDS; field++) {
        arguments[WINDOW_DOWN + field].integer = geometry->down[field];
        arguments[WINDOW_ACROSS + field].integer = geometry->across[field];
    }
    int length = snprintf(harness.subject, sizeof harness.subject, "routine %d, window", routine);
    for (int field = 0; field < WINDOW_FIELDS; field++)
        length += snprintf(harness.subject + length, 12, " %d", (int)arguments[field].integer);
    int count = WINDOW_FIELDS;
    arguments[count++].pointer = first.data;
    if (second)
        arguments[count++].pointer = second->data;
    check_routine(&(RoutineCase){routine, first.element_bytes, arguments, count, size / columns,
                                 columns, flags[routine] & ROUTINE_EPILOGUE, expected});
}

static void check_routines(const Layer *layer)
{
    static const Routine routines[KIND_COUNT][3] = {
        {ROUTINE_CONVOLUTION_F32, ROUTINE_CONVOLUTION_INPUT_GRADIENT_F32,
         ROUTINE_CONVOLUTION_FILTER_GRADIENT_F32},
        {ROUTINE_GROUPED_F32, ROUTINE_GROUPED_INPUT_GRADIENT_F32,
         ROUTINE_GROUPED_FILTER_GRADIENT_F32},
        {ROUTINE_DEPTHWISE_F32, ROUTINE_DEPTHWISE_INPUT_GRADIENT_F32,
         ROUTINE_DEPTHWISE_FILTER_GRADIENT_F32},
        {ROUTINE_SUM_POOL_F32, ROUTINE_SUM_POOL_GRADIENT_F32},
        {ROUTINE_MAX_POOL_F32, ROUTINE_MAX_POOL_GRADIENT_F32},
    };
    const Routine *own = routines[layer->kind];
    const Tensor *filter = layer->kind < SUM_POOL ? &layer->filter : 0;
    int inputs = layer->geometry.channels, outputs = layer->geometry.output_channels;
    check(layer, own[0], layer->input, filter, layer->gradient.count, outputs, layer->output);
    if (layer->kind == MAX_POOL)
        check(layer, own[1], layer->input, &layer->gradient, layer->input.count, inputs,
              layer->input_gradient);
    else
        check(layer, own[1], layer->gradient, filter, layer->input.count, inputs,
              layer->input_gradient);
    if (filter)
        check(layer, own[2], layer->input, &layer->gradient, filter->count, outputs,
              layer->filter_gradient);
}

static void check_layer(Geometry geometry, Kind kind, size_t element_bytes)
{
    int pixels = geometry.batch * area(&geometry, AXIS_OUTPUT), outputs = geometry.output_channels;
    Layer layer = {
        .geometry = geometry,
        .kind = kind,
        .input = random_tensor(geometry.batch * area(&geometry, AXIS_INPUT) * geometry.channels,
                               element_bytes),
        .filter = random_tensor(area(&geometry, AXIS_TAPS) * geometry.channels / geometry.groups *
                                    outputs,
                                element_bytes),
        .gradient = random_tensor(pixels * outputs, element_bytes),
    };
    layer.output =
        calloc(layer.gradient.count + layer.input.count + layer.filter.count, sizeof(double));
    layer.input_gradient = layer.output + layer.gradient.count;
    layer.filter_gradient = layer.input_gradient + layer.input.count;
    for (int pixel = 0; pixel < pixels; pixel++)
        for (int channel = 0; channel < outputs; channel++)
            (kind == MAX_POOL ? maximize_element : convolve_element)(&layer, pixel, channel);
    check_routines(&layer);
    free(layer.output);
    free_tensor(layer.input);
    free_tensor(layer.filter);
    free_tensor(layer.gradient);
}

static void draw_axis(int *axis)
{
    static const int inputs[] = {1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 40, 300},
                     taps[] = {1, 1, 2, 3, 3, 3, 5, 7};
    static const int steps[] = {1, 1, 1, 1, 2, 2, 3, 4};
    axis[AXIS_INPUT] = draw(50) ? PICK(inputs) : 0;
    axis[AXIS_TAPS] = PICK(taps);
    axis[AXIS_STRIDE] = PICK(steps);
    axis[AXIS_DILATION] = draw(2) ? 1 : PICK(steps);
    int reach = (axis[AXIS_TAPS] - 1) * axis[AXIS_DILATION] + 1;
    const int paddings[] = {0, reach / 2, reach / 2, (int)draw(reach + 2)};
    axis[AXIS_PADDING] = PICK(paddings);
    int after = draw(2) ? axis[AXIS_PADDING] : PICK(paddings);
    int room = axis[AXIS_PADDING] + axis[AXIS_INPUT] + after - reach;
    axis[AXIS_OUTPUT] = room < 0 ? 0 : room / axis[AXIS_STRIDE] + 1;
}

static void check_random_layer(Kind kind)
{
    static const int batches[] = {1, 1, 2, 3, 9, 20},
                     channels[] = {1, 2, 3, 5, 8, 16, 19, 64, 70, 300, 1100};
    Geometry geometry;
    double work;
    do {
        geometry.batch = draw(50) ? PICK(batches) : 0;
        geometry.groups = kind == CONVOLUTION ? 1
                          : kind == GROUPED   ? 2 + (int)draw(3)
                                              : PICK(channels);
        geometry.channels = geometry.groups * (kind <= GROUPED ? PICK(channels) : 1);
        geometry.output_channels = geometry.groups * (kind <= GROUPED ? PICK(channels) : 1);
        draw_axis(geometry.down);
        draw_axis(geometry.across);
        work = (geometry.batch + 0.5) *
               (area(&geometry, AXIS_INPUT) + area(&geometry, AXIS_OUTPUT) + 1) *
               area(&geometry, AXIS_TAPS) * (geometry.channels + 4) *
               (geometry.output_channels + 4) / geometry.groups;
    } while (work > 3e6 || (area(&geometry, AXIS_OUTPUT) == 0 && draw(10)));
    check_layer(geometry, kind, 4 << draw(2));
}

static Geometry square(int batch, int size, int channels, int output_channels, int taps, int stride)
{
    int output = (size + stride - 1) / stride;
    return (Geometry){batch,
                      channels,
                      output_channels,
                      1,
                      {size, output, taps, stride, 1, taps / 2},
                      {size, output, taps, stride, 1, taps / 2}};
}

int main(int argument_count, char **arguments)
{
    for (int index = 0; index < 900 * sweep_rounds(argument_count, arguments); index++)
        check_random_layer(index % 2 ? CONVOLUTION : draw(KIND_COUNT));
    /* Too large for the sweep: several panels deep, in each way that runs and segments can lie. */
    check_layer(square(9, 8, 64, 64, 3, 1), CONVOLUTION, 8);
    check_layer(square(70, 2, 40, 260, 3, 1), CONVOLUTION, 8);
    check_layer(square(64, 1, 300, 300, 3, 1), CONVOLUTION, 4);
    check_layer(square(1, 70, 3, 64, 7, 2), CONVOLUTION, 4);
    check_layer(square(1, 30, 16, 256, 3, 1), CONVOLUTION, 8);
    /* Winograd's method: odd sides, each padding, several blocks of columns, the most channels. */
    check_layer(square(5, 9, 32, 48, 3, 1), CONVOLUTION, 4);
    check_layer((Geometry){2, 80, 32, 1, {17, 15, 3, 1, 1, 0}, {12, 14, 3, 1, 1, 2}}, CONVOLUTION,
                8);
    check_layer(square(1, 20, 32, 272, 3, 1), CONVOLUTION, 4);
    check_layer(square(8, 7, 512, 48, 3, 1), CONVOLUTION, 4);
    REQUIRE(harness.parallel_calls > 0);
    return 0;
}
