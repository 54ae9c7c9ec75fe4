/* Run each layer, and compare its output with the reference. */
#include "layers.h"
#include "print.h"

typedef struct {
    long first_wrong; /* -1 if none is */
    float largest_error;
    int reference_is_blank;
} Comparison;

/* A value is right if |output - reference| <= tolerance * (|reference| + the reference's RMS). */
static Comparison compare(const Layer *layer)
{
    const float *output = floats_at(layer->output.address), *reference = floats_at(layer->reference);
    Comparison result = {-1, 0, layer->reference_rms > 0};
    for (long i = 0; i < tensor_size(&layer->output); i++) {
        const float error = __builtin_fabsf(output[i] - reference[i]);
        const float allowed = tolerance * (__builtin_fabsf(reference[i]) + layer->reference_rms);
        if (result.first_wrong < 0 && !(__builtin_isfinite(error) && error <= allowed))
            result.first_wrong = i;
        if (error > result.largest_error || __builtin_isnan(error))
            result.largest_error = error;
        if (reference[i] != 0)
            result.reference_is_blank = 0;
    }
    return result;
}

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
    print_float(floats_at(layer->output.address)[index]);
    print(", expected ");
    print_float(floats_at(layer->reference)[index]);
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
        const Work end = work_so_far(), spent = {end.instructions - start.instructions, end.cycles - start.cycles};
        const Comparison result = compare(layer);

        print(layer->name);
        print(": ");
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
        total.instructions += spent.instructions;
        total.cycles += spent.cycles;
        if (result.largest_error > largest_error)
            largest_error = result.largest_error;
    }
    print("Test Pass! ");
    print_totals(largest_error, total);
    return 0;
}
