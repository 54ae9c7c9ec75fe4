/* YOLO's layers. Tensors are [channels][height][width]. network.c lists the ones under test. */
#pragma once

#include "activations.h"
#include "platform.h"

typedef struct {
    Address address;
    int channels, height, width;
    float scale; /* 0 for float32. Otherwise a byte q stands for (q - zero_point) * scale. */
    int zero_point;
} Tensor;

/* Output pixel (y, x) reads size x size inputs, from (y * stride_y - padding, x * stride_x - padding). */
typedef struct {
    int size, stride_y, stride_x, padding;
} Window;

typedef struct {
    Window window;
    int dilation, groups;
    Address biases;                      /* [filters] */
    Address scales, means, variances;    /* [filters]; all 0 when there is no batch norm */
    Address weights;                     /* [filters][channels / groups][size][size] */
    Address workspace;                   /* room for one group's im2col matrix */
    float inner_epsilon, outer_epsilon;  /* batch norm divides by sqrt(variance + inner) + outer */
    Activation activation;
} Convolutional;

/* output = activation((float)(sum of weight * byte + offset) * multiplier + bias), rounding each step */
typedef struct {
    Window window;
    int dilation, groups;
    Address offsets;             /* int32 [filters]: takes the input's zero point out of the sums */
    Address multipliers, biases; /* float32 [filters], with batch norm and both scales folded in */
    Address weights;             /* int8 [filters][channels / groups][size][size] */
    Address workspace;           /* room for one group's sums and its im2col matrix */
    Activation activation;
} Int8Convolutional;

typedef struct { Window window; } Maxpool;
typedef struct { int stride; float scale; } Upsample;
typedef struct { float alpha, beta; Activation activation; } Shortcut;
typedef struct { int groups, group_id; } Route;
typedef struct { int classes, new_coords; float scale_x_y; } Yolo;

typedef struct Layer {
    const char *name;
    void (*forward)(const struct Layer *);
    const Tensor *inputs;
    int input_count;
    Tensor output;
    Address reference; /* what the output should be */
    float reference_rms;
    /* These three are for an int8 model. */
    int is_exact;                                /* the output must match the reference bit for bit */
    void (*forward_floats)(const struct Layer *); /* the float layer that forward_between_bytes runs */
    Address floats;                              /* room for float32 copies of the inputs and the output */
    union {
        Convolutional convolutional;
        Int8Convolutional int8_convolutional;
        Maxpool maxpool;
        Upsample upsample;
        Shortcut shortcut;
        Route route;
        Yolo yolo;
    };
} Layer;

void forward_convolutional(const Layer *layer);
void forward_maxpool(const Layer *layer);
void forward_upsample(const Layer *layer);
void forward_shortcut(const Layer *layer);
void forward_route(const Layer *layer);
void forward_yolo(const Layer *layer);

/* int8_layers.c */
void forward_int8_convolutional(const Layer *layer);
void forward_between_bytes(const Layer *layer);

static inline uint8_t *bytes_at(Address address) { return (uint8_t *)floats_at(address); }

static inline long plane_size(const Tensor *tensor) { return (long)tensor->height * tensor->width; }
static inline long tensor_size(const Tensor *tensor) { return tensor->channels * plane_size(tensor); }
static inline int is_inside(const Tensor *t, int y, int x) { return y >= 0 && y < t->height && x >= 0 && x < t->width; }

/* network.c */
extern const Layer layers[];
extern const int layer_count;
extern const float tolerance;
