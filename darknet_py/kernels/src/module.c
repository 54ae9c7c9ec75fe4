/* The Python module. Its callers in the package have validated every size and address, and keep
 * the arrays alive; this file only unpacks arguments and releases the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "plain.h"
#include "program.h"

static const char POOL_NAME[] = "darknet_py.pool";

static int address(PyObject *number, void *pointer)
{
    void *value = PyLong_AsVoidPtr(number);
    memcpy(pointer, &value, sizeof value);
    return !PyErr_Occurred();
}

static int size(PyObject *number, void *result)
{
    *(dim *)result = PyLong_AsLongLong(number);
    return !PyErr_Occurred();
}

/* Takes over the reference to `item`. A failure leaves the list NULL. */
static void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *list_features(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const char *names[MAX_FEATURES];
    PyObject *list = PyList_New(0);
    for (int index = 0, count = cpu_features(names); list && index < count; index++)
        append(&list, PyUnicode_FromString(names[index]));
    return list;
}

static PyObject *list_isas(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    PyObject *list = PyList_New(0);
    for (int number = 0; list && number < ISA_COUNT; number++) {
        const struct isa *isa = isas[number];
        if (!isa)
            continue;
        append(&list, Py_BuildValue("isssi(iiii)ii(iiii)", number, isa->name, isa->features, isa->precision, isa->lanes,
                                    isa->tile_rows[0], isa->tile_rows[1], isa->tile_rows[2], isa->tile_rows[3],
                                    isa->winograd_rows, isa->stem_sums, isa->packing.operand_bytes,
                                    isa->packing.operand_offset, isa->packing.group_bytes, isa->packing.depth_bytes));
    }
    return list;
}

static void release_pool(PyObject *capsule) { pool_destroy(PyCapsule_GetPointer(capsule, POOL_NAME)); }

static PyObject *create_pool(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int threads;
    if (!PyArg_ParseTuple(arguments, "i", &threads))
        return NULL;
    struct pool *pool = pool_create(threads);
    if (!pool)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(pool, POOL_NAME, release_pool);
    if (!capsule)
        pool_destroy(pool);
    return capsule;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule;
    struct program program;
    if (!PyArg_ParseTuple(arguments, "OO&O&O&O&O&O&", &capsule, address, &program.steps, size, &program.step_count,
                          address, &program.spaces, address, &program.scratch, size, &program.scratch_size, address,
                          &program.times))
        return NULL;
    struct pool *pool = PyCapsule_GetPointer(capsule, POOL_NAME);
    if (!pool)
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    pool_run(pool, &program);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *resample(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct resampling job;
    if (!PyArg_ParseTuple(arguments, "(O&O&O&)(O&O&O&)(O&O&O&)(O&O&O&)O&",
                          address, &job.picture, size, &job.width, size, &job.channels,
                          address, &job.rows.indices, address, &job.rows.weights, size, &job.rows.outputs,
                          address, &job.columns.indices, address, &job.columns.weights, size, &job.columns.outputs,
                          address, &job.planes, size, &job.plane_stride, size, &job.row_stride,
                          address, &job.line))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    resample_picture(&job);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *gemm(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    dim m, n, k;
    float *a, *b, *out;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&", size, &m, size, &n, size, &k, address, &a, address, &b, address,
                          &out))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    naive_gemm(m, n, k, a, b, out);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"cpu_features", list_features, METH_NOARGS, NULL},
    {"isas", list_isas, METH_NOARGS, NULL},
    {"create_pool", create_pool, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"resample", resample, METH_VARARGS, NULL},
    {"naive_gemm", gemm, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "STEP_BYTES", sizeof(struct step)) < 0)
        Py_CLEAR(module);
    return module;
}
