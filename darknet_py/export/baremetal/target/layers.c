#include "layers.h"

#include "gemm.h"

static float *plane_of(const Tensor *tensor, int channel)
{
    return floats_at(tensor->address) + channel * plane_size(tensor);
}

static float pixel_or_default(float fallback, const float *plane, const Tensor *tensor, int y, int x)
{
    return is_inside(tensor, y, x) ? plane[(long)y * tensor->width + x] : fallback;
}

static void copy(float *to, const float *from, long count)
{
    for (long i = 0; i < count; i++)
        to[i] = from[i];
}

/* The matrix has a row for each weight of a filter, and a column for each output pixel. */
static void im2col(const Layer *layer, int first_channel, int channels, float *matrix)
{
    const Tensor *input = layer->inputs, *output = &layer->output;
    const Window *window = &layer->convolutional.window;
    const int dilation = layer->convolutional.dilation;

    for (int channel = first_channel; channel < first_channel + channels; channel++) {
        const float *plane = plane_of(input, channel);
        for (int tap = 0; tap < window->size * window->size; tap++) {
            const int top = tap / window->size * dilation - window->padding;
            const int left = tap % window->size * dilation - window->padding;
            for (int y = 0, row = top; y < output->height; y++, row += window->stride_y)
                for (int x = 0; x < output->width; x++)
                    *matrix++ = pixel_or_default(0, plane, input, row, left + x * window->stride_x);
        }
    }
}

static void batch_norm(const Convolutional *conv, int filter, float *plane, long pixels)
{
    const float scale = floats_at(conv->scales)[filter], mean = floats_at(conv->means)[filter];
    const float variance = floats_at(conv->variances)[filter];
    const float deviation = __builtin_sqrtf(variance + conv->inner_epsilon) + conv->outer_epsilon;
    for (long i = 0; i < pixels; i++)
        plane[i] = (plane[i] - mean) / deviation * scale;
}

void forward_convolutional(const Layer *layer)
{
    const Convolutional *conv = &layer->convolutional;
    const Tensor *output = &layer->output;
    const int channels = layer->inputs->channels / conv->groups;
    const int m = output->channels / conv->groups;
    const int n = plane_size(output);
    const int k = channels * conv->window.size * conv->window.size;

    float *matrix = floats_at(conv->workspace);
    for (int group = 0; group < conv->groups; group++) {
        im2col(layer, group * channels, channels, matrix);
        gemm(m, n, k, floats_at(conv->weights) + (long)group * m * k, matrix, plane_of(output, group * m));
    }
    for (int filter = 0; filter < output->channels; filter++) {
        float *plane = plane_of(output, filter);
        if (conv->scales)
            batch_norm(conv, filter, plane, n);
        const float bias = floats_at(conv->biases)[filter];
        for (int i = 0; i < n; i++)
            plane[i] += bias;
        activate(plane, n, conv->activation);
    }
}

static float largest_in_window(const float *plane, const Tensor *input, const Window *window, int y, int x)
{
    const int top = y * window->stride_y - window->padding, left = x * window->stride_x - window->padding;
    float largest = -__FLT_MAX__;
    for (int row = top; row < top + window->size; row++)
        for (int column = left; column < left + window->size; column++) {
            const float value = pixel_or_default(largest, plane, input, row, column);
            largest = value > largest ? value : largest;
        }
    return largest;
}

void forward_maxpool(const Layer *layer)
{
    const Tensor *input = layer->inputs, *output = &layer->output;
    float *next = floats_at(output->address);
    for (int channel = 0; channel < output->channels; channel++) {
        const float *plane = plane_of(input, channel);
        for (int y = 0; y < output->height; y++)
            for (int x = 0; x < output->width; x++)
                *next++ = largest_in_window(plane, input, &layer->maxpool.window, y, x);
    }
}

void forward_upsample(const Layer *layer)
{
    const Tensor *input = layer->inputs, *output = &layer->output;
    const int stride = layer->upsample.stride;
    float *next = floats_at(output->address);
    for (int channel = 0; channel < output->channels; channel++) {
        const float *plane = plane_of(input, channel);
        for (long y = 0; y < output->height; y++)
            for (long x = 0; x < output->width; x++)
                *next++ = layer->upsample.scale * plane[y / stride * input->width + x / stride];
    }
}

/* Add each later input to the first. An input with fewer channels is added to the first channels only. */
void forward_shortcut(const Layer *layer)
{
    const Shortcut *shortcut = &layer->shortcut;
    const long size = tensor_size(&layer->output);
    float *sums = floats_at(layer->output.address);
    copy(sums, floats_at(layer->inputs->address), size);
    for (int source = 1; source < layer->input_count; source++) {
        const float *added = floats_at(layer->inputs[source].address);
        for (long i = 0; i < size && i < tensor_size(&layer->inputs[source]); i++)
            sums[i] = shortcut->alpha * sums[i] + shortcut->beta * added[i];
    }
    activate(sums, size, shortcut->activation);
}

/* Cut each input into `groups` equal slices, and concatenate slice `group_id` of every input. */
void forward_route(const Layer *layer)
{
    float *next = floats_at(layer->output.address);
    for (int source = 0; source < layer->input_count; source++) {
        const long slice = tensor_size(&layer->inputs[source]) / layer->route.groups;
        copy(next, floats_at(layer->inputs[source].address) + layer->route.group_id * slice, slice);
        next += slice;
    }
}

/* Each anchor has planes of x, y, width, height, objectness and the classes. */
void forward_yolo(const Layer *layer)
{
    const Yolo *yolo = &layer->yolo;
    const long pixels = plane_size(&layer->output);
    for (int channel = 0; channel < layer->output.channels; channel++) {
        const int entry = channel % (5 + yolo->classes);
        const int is_centre = entry < 2, is_size = entry == 2 || entry == 3;
        float *plane = plane_of(&layer->output, channel);
        copy(plane, plane_of(layer->inputs, channel), pixels);
        if (!is_size && !yolo->new_coords)
            activate(plane, pixels, LOGISTIC);
        if (is_centre)
            for (long i = 0; i < pixels; i++)
                plane[i] = yolo->scale_x_y * plane[i] - (yolo->scale_x_y - 1) / 2;
    }
}
