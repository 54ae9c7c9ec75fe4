/* Run each layer, and compare its output with the reference. */
#include "layers.h"
#include "memory_map.h"
#include "print.h"

typedef struct {
    long first_wrong; /* -1 if none is */
    float largest_error;
    int reference_is_blank;
} Comparison;

/* A quantized tensor is compared as integers, so a byte is not dequantized here. */
static float value_at(const Layer *layer, Address tensor, long index)
{
    return layer->output.scale ? bytes_at(tensor)[index] : floats_at(tensor)[index];
}

/* An exact layer may not differ at all. A float result that is rounded to a byte may differ by one step.
 * Any other result is right if |output - reference| <= tolerance * (|reference| + the reference's RMS). */
static float allowed_error(const Layer *layer, float reference)
{
    if (layer->is_exact)
        return 0;
    if (layer->output.scale)
        return 1;
    return tolerance * (__builtin_fabsf(reference) + layer->reference_rms);
}

static Comparison compare(const Layer *layer)
{
    Comparison result = {-1, 0, layer->reference_rms > 0};
    for (long i = 0; i < tensor_size(&layer->output); i++) {
        const float reference = value_at(layer, layer->reference, i);
        const float error = __builtin_fabsf(value_at(layer, layer->output.address, i) - reference);
        if (result.first_wrong < 0 && !(__builtin_isfinite(error) && error <= allowed_error(layer, reference)))
            result.first_wrong = i;
        if (error > result.largest_error || __builtin_isnan(error))
            result.largest_error = error;
        if (reference != 0)
            result.reference_is_blank = 0;
    }
    return result;
}

#if defined(INT8)
/* Replace the output by the reference, so that a float rounding error cannot fail the exact layers after it. */
static void continue_from_reference(const Layer *layer)
{
    volatile uint8_t *output = bytes_at(layer->output.address);
    for (long i = 0; i < tensor_size(&layer->output) * (layer->output.scale ? 1 : 4); i++)
        output[i] = bytes_at(layer->reference)[i];
}
#endif

static void print_totals(float largest_error, Work work)
{
    print("largest error ");
    print_float(largest_error);
    if (work.instructions) {
        print(", ");
        print_number(work.instructions, 10);
        print(" instructions retired in ");
        print_number(work.cycles, 10);
        print(" cycles");
    }
    print("\n");
}

static void print_mismatch(const Layer *layer, long index)
{
    const long width = layer->output.width, pixels = plane_size(&layer->output);
    print("first wrong index ");
    print_number(index, 10);
    print(" (channel ");
    print_number(index / pixels, 10);
    print(", row ");
    print_number(index % pixels / width, 10);
    print(", column ");
    print_number(index % width, 10);
    print("): got ");
    print_float(value_at(layer, layer->output.address, index));
    print(", expected ");
    print_float(value_at(layer, layer->reference, index));
    print("\n");
}

int main(void)
{
    load_images();
    print("tolerance ");
    print_float(tolerance);
    print(" * (|reference| + its RMS)\n");

    float largest_error = 0;
    Work total = {0, 0};
    for (const Layer *layer = layers; layer < layers + layer_count; layer++) {
        const Work start = work_so_far();
        layer->forward(layer);
        const Work end = work_so_far();
        const Work spent = {end.instructions - start.instructions, end.cycles - start.cycles};
        const Comparison result = compare(layer);

        print(layer->name);
        print(layer->is_exact ? ", exact: " : ": ");
        print_totals(result.largest_error, spent);
        /* With no images loaded, a layer would turn zeros into zeros and match them. */
        if (result.reference_is_blank) {
            print("Test Fail! the reference is all zeros; load the images at memory_map.h's addresses\n");
            return 1;
        }
        if (result.first_wrong >= 0) {
            print("Test Fail! ");
            print_mismatch(layer, result.first_wrong);
            return 1;
        }
#if defined(INT8)
        if (!layer->is_exact)
            continue_from_reference(layer);
#endif
        total.instructions += spent.instructions;
        total.cycles += spent.cycles;
        if (result.largest_error > largest_error)
            largest_error = result.largest_error;
    }
    print("Test Pass! ");
    print_totals(largest_error, total);
    return 0;
}
