/* Depth-first fusion: convolutions run a band of rows at a time, so that the tensors between them
 * never leave one thread's scratch. The last step has the tasks; those before it have none.
 *
 * Neighbouring bands need some of the same rows. A thread that goes on from one band to the next
 * moves those to the top of its scratch, and any other computes them again. */
#include <string.h>

#include "program.h"

struct rows {
    dim first, end;
};

static const struct rows NO_ROWS = {0, 0};

static dim row_bytes(const struct view *view) { return view->row_stride * view->value_bytes; }

/* Where some rows of a tensor lie. Scratch holds nothing but a band, which starts at row `top`. */
static void narrow(struct view *view, struct rows rows, dim top)
{
    view->offset += (rows.first - (view->space == SCRATCH_SPACE ? top : 0)) * row_bytes(view);
    view->height = rows.end - rows.first;
}

static struct rows source_rows(const struct step *step, struct rows target)
{
    const struct axis axis = step->rows;
    const dim bottom = (target.end - 1) * axis.stride - axis.before + (axis.size - 1) * axis.dilation + 1;
    return (struct rows){most(target.first * axis.stride - axis.before, 0), least(bottom, step->source.height)};
}

static void run_whole(struct step *part, struct worker *worker)
{
    const struct isa *isa = isas[part->isa];
    if (part->kernel == CONVOLVE_DEPTHWISE) /* in one task, so that its strips run the whole height of the band */
        part->block = part->target.height;
    dim tasks = ceil_div(part->target.height, part->block);
    if (part->kernel == CONVOLVE) {
        part->block = part->target.height * part->target.width;
        tasks = ceil_div(part->target.channels, part->vectors * isa->lanes);
    }
    for (dim task = 0; task < tasks; task++)
        isa->kernels[part->kernel](part, task, worker);
}

/* Have the `wanted` rows of a step's target, given the rows that scratch `holds` from the band before. */
static void run_rows(const struct step *step, dim earlier, struct rows wanted, struct rows holds, struct worker *worker)
{
    struct rows missing = wanted;
    if (holds.end > wanted.first) {
        char *band = start_of(worker, &step->target);
        const dim pitch = row_bytes(&step->target);
        memmove(band, band + (wanted.first - holds.first) * pitch, (size_t)((holds.end - wanted.first) * pitch));
        missing.first = holds.end, holds = NO_ROWS; /* no earlier tensor is read through a window */
    }
    if (missing.first == missing.end)
        return;

    struct step part = *step;
    part.rows.before -= missing.first * part.rows.stride;
    if (step->kernel != CONVOLVE_STEM) { /* NCHW cannot be narrowed, and need not be */
        const struct rows needed = source_rows(step, missing);
        narrow(&part.source, needed, needed.first);
        part.rows.before += needed.first;
        if (earlier) {
            worker->stage_times -= worker->stage_times ? TIMES_PER_STEP : 0;
            run_rows(step - 1, earlier - 1, needed, holds.end ? source_rows(step, holds) : NO_ROWS, worker);
            worker->stage_times += worker->stage_times ? TIMES_PER_STEP : 0;
        }
    }
    narrow(&part.other, missing, wanted.first);
    narrow(&part.target, missing, wanted.first);
    run_whole(&part, worker);
}

static struct rows band_rows(const struct step *last, dim band)
{
    return (struct rows){last->target.height * band / last->tasks, last->target.height * (band + 1) / last->tasks};
}

void run_band(const struct step *last, dim band, struct worker *worker)
{
    const bool goes_on = band > 0 && worker->held_block == band - 1;
    run_rows(last, last->fused, band_rows(last, band), goes_on ? band_rows(last, band - 1) : NO_ROWS, worker);
    worker->held_block = band;
}
