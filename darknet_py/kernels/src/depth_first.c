/* Depth-first fusion: convolutions run a band of rows at a time, so that the tensors between them
 * never leave one thread's scratch. The last step has the tasks; those before it have none. */
#include "program.h"

/* Where a band's rows of a tensor lie. Scratch holds nothing but the band. */
static void narrow(struct view *view, dim first, dim end)
{
    if (view->space != SCRATCH_SPACE)
        view->offset += first * view->row_stride * view->value_bytes;
    view->height = end - first;
}

/* Compute rows `first` to `end` of a step's target, after the rows of its source that they need. */
static void run_rows(const struct step *step, dim earlier, dim first, dim end, struct worker *worker)
{
    const struct axis rows = step->rows;
    const dim top = first * rows.stride - rows.before;
    const dim bottom = (end - 1) * rows.stride - rows.before + (rows.size - 1) * rows.dilation + 1;
    struct step part = *step;
    part.rows.before = -top;
    if (step->kernel != CONVOLVE_STEM) { /* NCHW cannot be narrowed, and need not be */
        const dim source_first = most(top, 0), source_end = least(bottom, step->source.height);
        narrow(&part.source, source_first, source_end);
        part.rows.before += source_first;
        if (earlier) {
            worker->stage_times -= worker->stage_times ? TIMES_PER_STEP : 0;
            run_rows(step - 1, earlier - 1, source_first, source_end, worker);
            worker->stage_times += worker->stage_times ? TIMES_PER_STEP : 0;
        }
    }
    narrow(&part.other, first, end);
    narrow(&part.target, first, end);

    const struct isa *isa = isas[step->isa];
    if (step->kernel == CONVOLVE_DEPTHWISE) /* in one task, so that its strips run the whole height of the band */
        part.block = part.target.height;
    dim tasks = ceil_div(part.target.height, part.block);
    if (step->kernel == CONVOLVE) {
        part.block = part.target.height * part.target.width;
        tasks = ceil_div(part.target.channels, part.vectors * isa->lanes);
    }
    for (dim task = 0; task < tasks; task++)
        isa->kernels[step->kernel](&part, task, worker);
}

void run_band(const struct step *last, dim band, struct worker *worker)
{
    const dim height = last->target.height;
    run_rows(last, last->fused, height * band / last->tasks, height * (band + 1) / last->tasks, worker);
}
