/* In depth-first fusion, a chain of convolutions runs on one band of rows at a time, so that the tensors between
 * them never leave one thread's scratch. The last step has a task for each band, and the steps before it have no
 * tasks. ../fusion.py makes such chains.
 *
 * Neighbouring bands need some of the same rows. A thread that goes from one band to the next moves those rows to
 * the top of its scratch. Any other thread computes them again. */
#include <string.h>

#include "program.h"

struct rows {
    dim first, end;
};

static const struct rows NO_ROWS = {.first = 0, .end = 0};

static dim row_bytes(const struct view *view) { return view->row_stride * view->value_bytes; }

/* Restrict a view to some of its rows. A view in scratch holds only one band, which starts at row `top`. */
static void slice_rows(struct view *view, struct rows rows, dim top)
{
    view->offset += (rows.first - (view->space == SCRATCH_SPACE ? top : 0)) * row_bytes(view);
    view->height = rows.end - rows.first;
}

/* Return the rows of a step's source that the `target` rows depend on. */
static struct rows source_rows(const struct step *step, struct rows target)
{
    const struct axis axis = step->rows;
    const dim bottom = (target.end - 1) * axis.stride - axis.before + (axis.size - 1) * axis.dilation + 1;
    return (struct rows){
        .first = max_dim(target.first * axis.stride - axis.before, 0),
        .end = min_dim(bottom, step->source.height),
    };
}

static void run_all_tasks(struct step *part, struct worker *worker)
{
    const struct isa *isa = isas[part->isa];
    /* A depthwise step runs as one task, so that its strips cover the whole height of the band. */
    if (part->kernel == CONVOLVE_DEPTHWISE)
        part->block = part->target.height;
    dim tasks = ceil_div(part->target.height, part->block);
    if (part->kernel == CONVOLVE) {
        part->block = part->target.height * part->target.width;
        tasks = ceil_div(part->target.channels, part->vectors * isa->lanes);
    }
    for (dim task = 0; task < tasks; task++)
        isa->kernels[part->kernel](part, task, worker);
}

/* Produce the `wanted` rows of a step's target, after running the `earlier_steps` that it depends on. The scratch
 * still holds the `cached` rows from the previous band. */
static void run_rows(const struct step *step, dim earlier_steps, struct rows wanted, struct rows cached,
                     struct worker *worker)
{
    struct rows missing = wanted;
    if (cached.end > wanted.first) {
        char *band = view_data(worker, &step->target);
        const dim pitch = row_bytes(&step->target);
        memmove(band, band + (wanted.first - cached.first) * pitch, (size_t)((cached.end - wanted.first) * pitch));
        missing.first = cached.end;
        cached = NO_ROWS; /* A chain reads only one tensor through a window, so no earlier tensor has shared rows. */
    }
    if (missing.first == missing.end)
        return;

    struct step part = *step;
    part.rows.before -= missing.first * part.rows.stride;
    /* The stem reads the whole NCHW input, which a view cannot slice by rows. */
    if (step->kernel != CONVOLVE_STEM) {
        const struct rows needed = source_rows(step, missing);
        slice_rows(&part.source, needed, needed.first);
        part.rows.before += needed.first;
        if (earlier_steps) {
            /* A profile charges the previous step's time to that step's own row. */
            worker->stage_times -= worker->stage_times ? TIMES_PER_STEP : 0;
            run_rows(step - 1, earlier_steps - 1, needed, cached.end ? source_rows(step, cached) : NO_ROWS, worker);
            worker->stage_times += worker->stage_times ? TIMES_PER_STEP : 0;
        }
    }
    slice_rows(&part.other, missing, wanted.first);
    slice_rows(&part.target, missing, wanted.first);
    run_all_tasks(&part, worker);
}

static struct rows band_rows(const struct step *last, dim band)
{
    return (struct rows){
        .first = last->target.height * band / last->tasks,
        .end = last->target.height * (band + 1) / last->tasks,
    };
}

void run_band(const struct step *last, dim band, struct worker *worker)
{
    const bool follows_previous_band = band > 0 && worker->cached_block == band - 1;
    run_rows(last, last->fused, band_rows(last, band), follows_previous_band ? band_rows(last, band - 1) : NO_ROWS,
             worker);
    worker->cached_block = band;
}
