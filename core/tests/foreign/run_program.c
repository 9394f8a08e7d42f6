/* Runs the generated program that it is linked with, once, where TensorFlow cannot: under an
 * emulator, or with vectors wider than the CPU's. Inputs of fixed shape come from standard input.
 * The outputs, then the variables, go to standard output. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/frame.h"

extern const sf_program stepfuse_program;
extern const sf_routine ROUTINE_TABLE[];

typedef struct {
    void *data;
    size_t bytes;
} Tensor;

static Tensor tensor_new(const sf_tensor_type *type, const sf_int64 *extents)
{
    /* By TensorFlow's DataType number. */
    static const size_t widths[] = {0, 4, 8, 4, 1, 2, 1, [9] = 8, 1, [17] = 2, [22] = 4, 8};
    size_t bytes = widths[type->dtype];
    for (int axis = 0; axis < type->rank; axis++)
        bytes *= (size_t)extents[axis];
    return (Tensor){malloc(bytes + 1), bytes};
}

static void *allocate_output(const sf_run *run, sf_int32 index, const sf_int64 *extents)
{
    Tensor *outputs = run->host;
    outputs[index] = tensor_new(&stepfuse_program.outputs[index], extents);
    return outputs[index].data;
}

int main(void)
{
    enum { MOST_TENSORS = 4096 };
    static Tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
    static void *pointers[MOST_TENSORS];
    const sf_program *program = &stepfuse_program;
    for (int i = 0; i < program->input_count; i++) {
        inputs[i] = tensor_new(&program->inputs[i], program->inputs[i].extents);
        pointers[i] = inputs[i].data;
        if (fread(inputs[i].data, 1, inputs[i].bytes, stdin) != inputs[i].bytes)
            return 1;
    }
    sf_run run = {.inputs = pointers, .allocate_output = allocate_output, .host = outputs};
    if (!frame_acquire(program, &run))
        return 1;
    run.routines = ROUTINE_TABLE;
    if (program->entry(&run) != SF_OK)
        return 1;
    for (int i = 0; i < program->output_count; i++)
        (void)fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
    for (int i = 0; i < program->input_count; i++)
        if (program->inputs[i].is_variable)
            (void)fwrite(inputs[i].data, 1, inputs[i].bytes, stdout);
    return 0;
}
