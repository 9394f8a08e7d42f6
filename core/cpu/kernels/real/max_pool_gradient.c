/* Sends each output's gradient to the first of its largest inputs. */
#include <string.h>

#include "cpu/kernels/real/real.h"
#include "cpu/kernels/window.h"

typedef struct {
    int64_t batch, channels;
    Gather down, across;
    const Real *input, *gradient;
    Real *result;
    bool is_tiled; /* by windows of 2 by 2, so that each input is in just one */
} MaxPoolGradient;

/* `first` is the offset of the first tap's input. */
SF_INLINE void route_vector(const MaxPoolGradient *job, const Patch *patch, int64_t first,
                            const Real *gradient, int lanes, bool is_tiled)
{
    int64_t lines = is_tiled ? 2 : patch->down.tap_count,
            columns = is_tiled ? 2 : patch->across.tap_count;
    int64_t across = job->across.tap_source_step * job->channels;
    int64_t down = job->down.tap_source_step * job->across.sources * job->channels;
    const Real *input = job->input + first;
    Vector best = vector_load(input, lanes);
    Mask winner = {0}, tap = {0};
    for (int64_t line = 0; line < lines; line++) {
        for (int64_t column = 0; column < columns; column++, tap += 1) {
            Vector value = vector_load(input + line * down + column * across, lanes);
            Mask is_larger = (Mask)(value > best);
            best = SF_BLEND(is_larger, value, best);
            winner = SF_BLEND(is_larger, tap, winner);
        }
    }
    Mask amount = (Mask)vector_load(gradient, lanes);
    Real *result = job->result + first;
    for (int64_t line = 0; line < lines; line++) {
        for (int64_t column = 0; column < columns; column++, winner -= 1) {
            Real *target = result + line * down + column * across;
            Vector part = (Vector)(amount & (Mask)(winner == 0));
            vector_store(target, is_tiled ? part : vector_load(target, lanes) + part, lanes);
        }
    }
}

SF_INLINE void route_patch(void *context, const Patch *patch, bool is_tiled)
{
    const MaxPoolGradient job = *(const MaxPoolGradient *)context;
    const Gather *down = &job.down, *across = &job.across;
    if (!patch->down.tap_count || !patch->across.tap_count)
        return;
    for (int64_t line = 0; line < patch->down.count; line++) {
        int64_t input_line =
            patch->images.first * down->sources + patch->down.source + line * down->source_step;
        int64_t output_line = patch->images.first * down->positions + patch->down.first + line;
        for (int64_t column = 0; column < patch->across.count; column++) {
            int64_t input =
                input_line * across->sources + patch->across.source + column * across->source_step;
            int64_t output = output_line * across->positions + patch->across.first + column;
            const Real *gradient = job.gradient + output * job.channels;
            int64_t done = 0;
            for (; done + LANES <= job.channels; done += LANES)
                route_vector(&job, patch, input * job.channels + done, gradient + done, LANES,
                             is_tiled);
            if (done < job.channels)
                route_vector(&job, patch, input * job.channels + done, gradient + done,
                             job.channels - done, is_tiled);
        }
    }
}

static void route_tiles(void *context, const Patch *patch)
{
    route_patch(context, patch, true);
}

static void route_windows(void *context, const Patch *patch)
{
    route_patch(context, patch, false);
}

static bool is_tiled(const Axis *axis)
{
    return axis->taps == 2 && axis->stride == 2 && axis->dilation == 1 && axis->padding == 0 &&
           axis->input == 2 * axis->output;
}

/* Windows may overlap, so workers take whole images. */
static void route_share(const sf_run *run, const void *context, int32_t worker, int32_t count)
{
    (void)run;
    MaxPoolGradient job = *(const MaxPoolGradient *)context;
    int64_t size = job.down.sources * job.across.sources * job.channels;
    int64_t pixels = job.down.positions * job.across.positions;
    Range images = share_range(job.batch, 1, worker, count);
    for (int64_t image = images.first; image < images.end; image++) {
        if (!job.is_tiled)
            memset(job.result + image * size, 0, size * sizeof(Real));
        visit_patches(&job.down, &job.across, (Range){image * pixels, (image + 1) * pixels},
                      job.is_tiled ? route_tiles : route_windows, &job);
    }
}

DEFINE_REAL_ROUTINE(max_pool_gradient)
{
    Window window = read_window(arguments);
    const sf_argument *tensors = arguments + WINDOW_FIELDS;
    MaxPoolGradient job = {window.batch,
                           window.channels,
                           gather_along(&window.down, false),
                           gather_along(&window.across, false),
                           tensors[0].pointer,
                           tensors[1].pointer,
                           tensors[2].pointer,
                           is_tiled(&window.down) && is_tiled(&window.across)};
    double taps = (double)window.batch * window.down.output * window.across.output *
                  window.down.taps * window.across.taps;
    run_shares(
        run, route_share, &job,
        smaller(count_shares(run, 6 * taps * divide_up(window.channels, LANES)), window.batch));
}
