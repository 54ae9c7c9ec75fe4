/* This is the Python module. Its callers in the package have validated every size and address, and keep the arrays
 * alive. This file only unpacks arguments and releases the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "plain.h"
#include "program.h"

static const char POOL_NAME[] = "darknet_py.pool";

/* This function and the next are converters for the "O&" format of PyArg_ParseTuple. */
static int parse_address(PyObject *number, void *pointer)
{
    void *value = PyLong_AsVoidPtr(number);
    memcpy(pointer, &value, sizeof value);
    return !PyErr_Occurred();
}

static int parse_dim(PyObject *number, void *result)
{
    *(dim *)result = PyLong_AsLongLong(number);
    return !PyErr_Occurred();
}

/* Append `item` and release the caller's reference to it. On failure, release the list and set it to NULL. */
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

/* Each item is an IsaRow of ../instruction_sets.py. */
static PyObject *list_isas(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    PyObject *list = PyList_New(0);
    for (int number = 0; list && number < ISA_COUNT; number++) {
        const struct isa *isa = isas[number];
        if (!isa)
            continue;
        append(&list, Py_BuildValue("isssi(iiii)ii(iiii)",
                                    number, isa->name, isa->features, isa->precision, isa->lanes,
                                    isa->tile_rows[0], isa->tile_rows[1], isa->tile_rows[2], isa->tile_rows[3],
                                    isa->winograd_rows, isa->stem_sums,
                                    isa->packing.operand_bytes, isa->packing.operand_offset,
                                    isa->packing.group_bytes, isa->packing.depth_bytes));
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
    if (!PyArg_ParseTuple(arguments, "OO&O&O&O&O&O&", &capsule,
                          parse_address, &program.steps, parse_dim, &program.step_count,
                          parse_address, &program.spaces,
                          parse_address, &program.scratch, parse_dim, &program.scratch_size,
                          parse_address, &program.times))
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
                          parse_address, &job.picture, parse_dim, &job.width, parse_dim, &job.channels,
                          parse_address, &job.rows.indices, parse_address, &job.rows.weights,
                          parse_dim, &job.rows.outputs,
                          parse_address, &job.columns.indices, parse_address, &job.columns.weights,
                          parse_dim, &job.columns.outputs,
                          parse_address, &job.planes, parse_dim, &job.plane_stride, parse_dim, &job.row_stride,
                          parse_address, &job.line))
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
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&",
                          parse_dim, &m, parse_dim, &n, parse_dim, &k,
                          parse_address, &a, parse_address, &b, parse_address, &out))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    naive_gemm(m, n, k, a, b, out);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {.ml_name = "cpu_features", .ml_meth = list_features, .ml_flags = METH_NOARGS},
    {.ml_name = "isas", .ml_meth = list_isas, .ml_flags = METH_NOARGS},
    {.ml_name = "create_pool", .ml_meth = create_pool, .ml_flags = METH_VARARGS},
    {.ml_name = "run", .ml_meth = run, .ml_flags = METH_VARARGS},
    {.ml_name = "resample", .ml_meth = resample, .ml_flags = METH_VARARGS},
    {.ml_name = "naive_gemm", .ml_meth = gemm, .ml_flags = METH_VARARGS},
    {.ml_name = NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "STEP_BYTES", sizeof(struct step)) < 0)
        Py_CLEAR(module);
    return module;
}
