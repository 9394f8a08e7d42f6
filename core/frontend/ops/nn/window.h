/* What convolutions and pools share: the window that slides over a batch of images. */
#ifndef STEPFUSE_FRONTEND_OPS_NN_WINDOW_H
#define STEPFUSE_FRONTEND_OPS_NN_WINDOW_H

#include "frontend/tf_op.h"

enum { IMAGE_RANK = 4, CHANNEL_AXIS = 3, VOLUME_RANK = 5 };

/* A routine's arguments, as runtime/routines.h lays them out, and the shapes on its two sides. */
typedef struct {
    Node *fields[WINDOW_FIELDS];
    Shape input, output;
} Window;

/* Four integers, one for each axis; ones if the attribute is missing. */
Shape axes_attribute(const TfOp *tf_op, const char *name);
/* Reads the padding and the dilations from the op. `taps` has the filter's layout. */
Window slide_window(const TfOp *tf_op, Shape images, const Shape *taps, Shape strides,
                    Node *output_channels, Node *groups);
/* A window over [batch, depth, height, width, channels] is two windows. The first sees each plane
 * as one line of an image, and the second sees it as an image. */
Window slide_through_depth(const TfOp *tf_op, Shape volumes, Node *taps);
Window slide_over_planes(const TfOp *tf_op, Shape volumes, const Shape *taps, Node *output_channels,
                         Node *groups);
/* The batch and the depth of `volumes`, with planes of another shape. */
Shape volumes_of(const Shape *volumes, Shape planes);
/* Calls the float32 `routine`, or its float64 form, on one tensor or two. */
Node *call_window(Routine routine, const Window *window, Node *first, Node *second, Shape shape);

#endif
