/* The layers of an int8 model. Each float operation is rounded on its own, in the order written. */
#include "gemm_int8.h"
#include "layers.h"

static float dequantize(const Tensor *tensor, long index)
{
    return (float)(bytes_at(tensor->address)[index] - tensor->zero_point) * tensor->scale;
}

/* Round to the nearest step, with ties to even. Adding 1.5 * 2^23 to a float drops its fraction in that way. */
static uint8_t quantize(float x, float inverse_scale, int zero_point)
{
    const float rounder = 0x1.8p23f, steps = x * inverse_scale;
    if (!(steps > -zero_point))
        return 0;
    return steps > 255 - zero_point ? 255 : (uint8_t)((int)(steps + rounder - rounder) + zero_point);
}

/* Compute e^x as 2^n * e^r. The result is so much finer than a float that rounding it gives the reference's bits. */
static double exponential(double x)
{
    const double log2_e = 1.4426950408889634, ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
    x = x > -700 ? x < 700 ? x : 700 : -700;
    const int n = (int)(x * log2_e + (x < 0 ? -0.5 : 0.5));
    const double r = x - n * ln2_high - n * ln2_low;
    double series = 1;
    for (int term = 14; term > 0; term--)
        series = 1 + series * r / term;
    const union { uint64_t bits; double value; } two_to_the_n = {(uint64_t)(n + 1023) << 52};
    return series * two_to_the_n.value;
}

static float apply_activation(float x, Activation activation)
{
    switch (activation) {
    case LOGISTIC: return (float)(1 / (1 + exponential(-x)));
    case TANH:     return __builtin_fabsf(x) < 1e-4f ? x : (float)(2 / (1 + exponential(-2.0 * x)) - 1);
    case SWISH:    return (float)(x / (1 + exponential(-x)));
    case MISH: {
        const double e = exponential(x < 20 ? x : 20), numerator = e * (e + 2);
        return (float)(x * numerator / (numerator + 2));
    }
    default:
        activate(&x, 1, activation);
        return x;
    }
}

/* Padding holds the zero point, which stands for zero. */
static void im2col(const Layer *layer, int first_channel, int channels, uint8_t *matrix)
{
    const Tensor *input = layer->inputs, *output = &layer->output;
    const Window *window = &layer->int8_convolutional.window;
    const int dilation = layer->int8_convolutional.dilation;

    for (int channel = first_channel; channel < first_channel + channels; channel++) {
        const uint8_t *plane = bytes_at(input->address) + channel * plane_size(input);
        for (int tap = 0; tap < window->size * window->size; tap++) {
            const int top = tap / window->size * dilation - window->padding;
            const int left = tap % window->size * dilation - window->padding;
            for (int y = 0, row = top; y < output->height; y++, row += window->stride_y)
                for (int x = 0, column = left; x < output->width; x++, column += window->stride_x)
                    *matrix++ = is_inside(input, row, column) ? plane[(long)row * input->width + column]
                                                              : input->zero_point;
        }
    }
}

static void finish_filter(const Layer *layer, int filter, const int32_t *sums)
{
    const Int8Convolutional *conv = &layer->int8_convolutional;
    const Tensor *output = &layer->output;
    const long pixels = plane_size(output);
    const int32_t offset = ((const int32_t *)bytes_at(conv->offsets))[filter];
    const float multiplier = floats_at(conv->multipliers)[filter], bias = floats_at(conv->biases)[filter];
    const float inverse_scale = output->scale ? 1 / output->scale : 0;
    for (long i = 0; i < pixels; i++) {
        const float y = apply_activation((float)(sums[i] + offset) * multiplier + bias, conv->activation);
        if (output->scale)
            bytes_at(output->address)[filter * pixels + i] = quantize(y, inverse_scale, output->zero_point);
        else
            floats_at(output->address)[filter * pixels + i] = y;
    }
}

void forward_int8_convolutional(const Layer *layer)
{
    const Int8Convolutional *conv = &layer->int8_convolutional;
    const int channels = layer->inputs->channels / conv->groups;
    const int m = layer->output.channels / conv->groups;
    const int n = plane_size(&layer->output);
    const int k = channels * conv->window.size * conv->window.size;

    int32_t *sums = (int32_t *)bytes_at(conv->workspace);
    uint8_t *matrix = (uint8_t *)(sums + (long)m * n);
    for (int group = 0; group < conv->groups; group++) {
        im2col(layer, group * channels, channels, matrix);
        gemm_int8(m, n, k, (const int8_t *)bytes_at(conv->weights) + (long)group * m * k, matrix, sums);
        for (int filter = 0; filter < m; filter++)
            finish_filter(layer, group * m + filter, sums + (long)filter * n);
    }
}

/* Describe the same tensor in float32. If it holds bytes, reserve room for the floats at `*next_free`. */
static Tensor as_floats(const Tensor *tensor, Address *next_free)
{
    if (!tensor->scale)
        return *tensor;
    const Tensor floats = {*next_free, tensor->channels, tensor->height, tensor->width, 0, 0};
    *next_free += sizeof(float) * tensor_size(tensor);
    return floats;
}

/* Run a layer of layers.c when some of its tensors hold bytes: dequantize, compute in floats, and quantize. */
void forward_between_bytes(const Layer *layer)
{
    Address next_free = layer->floats;
    Tensor inputs[layer->input_count];
    for (int source = 0; source < layer->input_count; source++) {
        const Tensor *input = layer->inputs + source;
        inputs[source] = as_floats(input, &next_free);
        for (long i = 0; input->scale && i < tensor_size(input); i++)
            floats_at(inputs[source].address)[i] = dequantize(input, i);
    }
    Layer in_floats;
    for (unsigned i = 0; i < sizeof in_floats; i++) /* an assignment would call memcpy, and there is no libc */
        ((volatile char *)&in_floats)[i] = ((const char *)layer)[i];
    in_floats.inputs = inputs;
    in_floats.output = as_floats(&layer->output, &next_free);
    layer->forward_floats(&in_floats);

    const Tensor *output = &layer->output;
    for (long i = 0; output->scale && i < tensor_size(output); i++)
        bytes_at(output->address)[i] =
            quantize(floats_at(in_floats.output.address)[i], 1 / output->scale, output->zero_point);
}
