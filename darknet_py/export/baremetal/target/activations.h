#pragma once

typedef enum { LINEAR, LEAKY, RELU, RELU6, LOGISTIC, TANH, SWISH, MISH } Activation;

void activate(float *values, long count, Activation activation);
