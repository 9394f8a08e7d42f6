/* matmul against three plain loops. */
#include <string.h>

#include "tests/routine_harness.h"

typedef enum {
    DENSE,
    TRANSPOSED,
    SLICED,
    SLICED_TRANSPOSED,
    SHARED,
    SAME_ROWS,
    SAME_COLUMNS,
    REVERSED,
    SPREAD,
    LAYOUT_COUNT
} Layout;

typedef struct {
    Tensor storage;
    int64_t offset, strides[3];
} Operand;

static Operand new_operand(int64_t batch, int64_t rows, int64_t columns, Layout layout,
                           size_t element_bytes)
{
    int64_t size = rows * columns, room = (rows + 3) * (columns + 3);
    const int64_t strides[LAYOUT_COUNT][3] = {
        [DENSE] = {size, columns, 1},
        [TRANSPOSED] = {size, 1, rows},
        [SLICED] = {room, columns + 3, 1},
        [SLICED_TRANSPOSED] = {room, 1, rows + 3},
        [SHARED] = {0, columns, 1},
        [SAME_ROWS] = {columns, 0, 1},
        [SAME_COLUMNS] = {rows, 1, 0},
        [REVERSED] = {size, -columns, 1},
        [SPREAD] = {2 * size, 2 * columns, 2},
    };
    const int64_t *chosen = strides[layout];
    Operand operand = {.strides = {chosen[0], chosen[1], chosen[2]}};
    int64_t span =
        (batch - 1) * chosen[0] + (rows - 1) * llabs(chosen[1]) + (columns - 1) * chosen[2] + 1;
    operand.storage = random_tensor(batch * size != 0 ? span : 0, element_bytes);
    operand.offset = layout == REVERSED && batch * size != 0 ? size - columns : 0;
    return operand;
}

static double at(const Operand *operand, int64_t batch, int64_t row, int64_t column)
{
    const int64_t *strides = operand->strides;
    return element(operand->storage,
                   operand->offset + batch * strides[0] + row * strides[1] + column * strides[2]);
}

static void pass_operand(sf_argument *arguments, const Operand *operand)
{
    arguments[0].pointer = operand->storage.data + operand->offset * operand->storage.element_bytes;
    for (int axis = 0; axis < 3; axis++)
        arguments[1 + axis].integer = operand->strides[axis];
}

/* Zeroes a dense or transposed operand beyond a band around its diagonal. */
static void mask(const Operand *a, int batch, int rows, int depth, int before, int after)
{
    size_t bytes = a->storage.element_bytes;
    for (int item = 0; item < batch; item++)
        for (int row = 0; row < rows; row++)
            for (int step = 0; step < depth; step++)
                if (step < row - before || step > row + after)
                    memset(a->storage.data +
                               (item * a->strides[0] + row * a->strides[1] + step * a->strides[2]) *
                                   bytes,
                           0, bytes);
}

static void check_matmul(int batch, int rows, int columns, int depth, Layout left, Layout right,
                         size_t element_bytes)
{
    snprintf(harness.subject, sizeof harness.subject, "%d of %dx%d by %dx%d, layouts %d and %d",
             batch, rows, depth, depth, columns, left, right);
    Operand a = new_operand(batch, rows, depth, left, element_bytes);
    Operand b = new_operand(batch, depth, columns, right, element_bytes);
    if (batch > 1 && left <= TRANSPOSED && draw(2))
        mask(&a, batch, rows, depth, draw(2) ? rows : (int)draw(40),
             draw(2) ? depth : (int)draw(40) - 20);
    double *expected = calloc(batch * rows * columns + 1, sizeof *expected);
    double *b_row = calloc(columns + 1, sizeof *b_row);
    for (int item = 0; item < batch; item++) {
        for (int step = 0; step < depth; step++) {
            for (int column = 0; column < columns; column++)
                b_row[column] = at(&b, item, step, column);
            for (int row = 0; row < rows; row++) {
                double value = at(&a, item, row, step),
                       *sums = expected + (item * rows + row) * columns;
                for (int column = 0; column < columns; column++)
                    sums[column] += value * b_row[column];
            }
        }
    }
    sf_argument arguments[13] = {
        {.integer = batch}, {.integer = rows}, {.integer = columns}, {.integer = depth}};
    pass_operand(arguments + 4, &a);
    pass_operand(arguments + 8, &b);
    check_routine(&(RoutineCase){ROUTINE_MATMUL_F32, element_bytes, arguments, 12, batch * rows,
                                 columns, true, expected});
    free(b_row);
    free(expected);
    free_tensor(a.storage);
    free_tensor(b.storage);
}

static Layout draw_layout(void)
{
    return draw(draw(2) ? 2 : LAYOUT_COUNT);
}

static void check_every_tile(void)
{
    for (int rows = 1; rows <= 7; rows++)
        for (int columns = 1; columns <= (rows == 1 ? 136 : 72); columns++)
            check_matmul(1, rows, columns, 1 + (int)draw(20), draw(2), draw(2), 4 << draw(2));
}

/* Sizes on both sides of the block sizes, with the work kept small. */
static void check_random_shape(void)
{
    static const int limits[] = {2, 4, 8, 20, 70, 140, 300, 1200, 5000};
    int batch, rows, columns, depth;
    do {
        batch = draw(3) ? 1 : (int)draw(10);
        rows = draw(PICK(limits)), columns = draw(PICK(limits)), depth = draw(PICK(limits));
    } while ((double)batch * (rows + 16) * (columns + 8) * (depth + 32) > 6e6);
    check_matmul(batch, rows, columns, depth, draw_layout(), draw_layout(), 4 << draw(2));
}

int main(int argument_count, char **arguments)
{
    check_every_tile();
    for (int index = 0; index < 600 * sweep_rounds(argument_count, arguments); index++)
        check_random_shape();
    for (int index = 0; index < 60; index++) /* as large as attention's, which may be masked */
        check_matmul(2, 64 + (int)draw(index % 10 ? 100 : 600), 1 + (int)draw(70),
                     64 + (int)draw(index % 10 ? 100 : 1200), draw(2), draw_layout(), 4 << draw(2));
    check_matmul(1, 32, 128, 784, DENSE, DENSE, 4);
    check_matmul(1, 784, 128, 32, TRANSPOSED, DENSE, 4);
    check_matmul(1, 64, 256, 128, TRANSPOSED, DENSE, 4);
    check_matmul(1, 2, 600, 700, DENSE, DENSE, 4);         /* b is streamed */
    check_matmul(1, 100, 300, 600, TRANSPOSED, DENSE, 8);  /* several blocks of every kind */
    check_matmul(1, 1700, 256, 130, DENSE, TRANSPOSED, 8); /* more sums than the workspace holds */
    REQUIRE(harness.parallel_calls > 0);
    return 0;
}
