/* YOLO's layers. Tensors are float32, [channels][height][width]. network.c lists the ones under test. */
#pragma once

#include "activations.h"
#include "platform.h"

typedef struct {
    Address address;
    int channels, height, width;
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
    union {
        Convolutional convolutional;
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

static inline long plane_size(const Tensor *tensor) { return (long)tensor->height * tensor->width; }
static inline long tensor_size(const Tensor *tensor) { return tensor->channels * plane_size(tensor); }

/* network.c */
extern const Layer layers[];
extern const int layer_count;
extern const float tolerance;
