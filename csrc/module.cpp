// The Python module: turns arguments into C++ values and runs a kernel without the GIL.
#include <Python.h>

#include <tuple>

#include "kernels.h"

namespace fastops {
namespace {

Index length(PyObject* tuple) {
  require(PyTuple_Check(tuple), "expected a tuple");
  return PyTuple_Size(tuple);
}

Index integer(PyObject* object) {
  const Index value = PyLong_AsLongLong(object);
  require(value >= 0, "expected an integer that is not negative");
  return value;
}

void parse(PyObject* object, bool& to) { to = integer(object) != 0; }

void parse(PyObject* object, int& threads) {
  threads = int(std::clamp<Index>(integer(object), 1, 1024));
}

void parse(PyObject* object, float& to) {
  to = float(PyFloat_AsDouble(object));
  require(!PyErr_Occurred(), "expected a number");
}

enum Element { FLOAT32, BFLOAT16, INT32 };

// (address, element, shape, strides), as fastops/native.py describes a tensor.
Index parse_tensor(PyObject* object, Array& to) {
  require(length(object) == 4, "expected an array");
  PyObject *shape = PyTuple_GetItem(object, 2), *strides = PyTuple_GetItem(object, 3);
  require(length(shape) <= MAX_RANK && length(shape) == length(strides), "bad rank");
  to.data = PyLong_AsVoidPtr(PyTuple_GetItem(object, 0));
  require(to.data != nullptr, "the array has no memory");
  to.rank = int(length(shape));
  for (int axis = 0; axis < to.rank; ++axis) {
    to.size[axis] = integer(PyTuple_GetItem(shape, axis));
    to.stride[axis] = integer(PyTuple_GetItem(strides, axis));
    require(to.size[axis] > 0, "the array is empty");
  }
  return integer(PyTuple_GetItem(object, 1));
}

void parse(PyObject* object, Array& to) {
  const Index element = parse_tensor(object, to);
  require(element == FLOAT32 || element == BFLOAT16, "expected real numbers");
  to.is_bfloat16 = element == BFLOAT16;
}

void parse(PyObject* object, Indices& to) {
  Array array;
  require(parse_tensor(object, array) == INT32 && array.contiguous_from(0), "expected indices");
  to = {static_cast<const std::int32_t*>(array.data), array.rank, array.size};
}

void parse(PyObject* object, std::vector<Array>& to) {
  to.resize(length(object));
  for (std::size_t i = 0; i < to.size(); ++i) parse(PyTuple_GetItem(object, i), to[i]);
}

template <std::size_t COUNT>
void parse(PyObject* object, std::array<Array, COUNT>& to) {
  require(length(object) == COUNT, "wrong number of arrays");
  for (std::size_t i = 0; i < COUNT; ++i) parse(PyTuple_GetItem(object, i), to[i]);
}

template <class Value>
void parse(PyObject* object, std::optional<Value>& to) {
  if (object != Py_None) parse(object, to.emplace());
}

class WithoutGil {
 public:
  ~WithoutGil() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class... Arguments>
void invoke(void (*kernel)(Arguments...), PyObject* objects) {
  require(length(objects) == sizeof...(Arguments), "wrong number of arguments");
  std::tuple<Arguments...> arguments;
  Index next = 0;
  std::apply([&](auto&... each) { (parse(PyTuple_GetItem(objects, next++), each), ...); },
             arguments);
  const WithoutGil released;
  std::apply(kernel, arguments);
}

template <auto kernel>
PyObject* bind(PyObject*, PyObject* objects) {
  try {
    invoke(kernel, objects);
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
    return nullptr;
  } catch (const std::exception&) {
    return PyErr_NoMemory();
  }
  return Py_BuildValue("");
}

// The variants that this processor can run, best first.
PyObject* supported(PyObject*, PyObject*) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    return Py_BuildValue("(sss)", "avx512", "avx2", "portable");
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return Py_BuildValue("(ss)", "avx2", "portable");
#endif
  return Py_BuildValue("(s)", "portable");
}

#define KERNEL(name) {#name, bind<name>, METH_VARARGS, nullptr}

PyMethodDef methods[] = {
    KERNEL(dht),
    KERNEL(idht),
    KERNEL(attention),
    KERNEL(attention_backward),
    KERNEL(block),
    KERNEL(block_backward),
    KERNEL(upsample),
    KERNEL(downsample),
    KERNEL(embed),
    KERNEL(embed_backward),
    {"supported", supported, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "fastops._cpu", nullptr, 0, methods, {}, {}, {}, {}};

}  // namespace
}  // namespace fastops

#define JOIN(a, b) a##b
#define ENTRY_POINT(variant) JOIN(PyInit__cpu_, variant)

PyMODINIT_FUNC ENTRY_POINT(VARIANT)() { return PyModuleDef_Init(&fastops::definition); }
