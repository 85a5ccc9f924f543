// The Python module: turns arguments into C++ values and runs a kernel without the GIL.
#include <Python.h>

#include <tuple>

#include "kernels.h"

namespace fastops {
namespace {

// An owned reference. A null one means that Python has raised.
class Object {
 public:
  struct Raised {};

  explicit Object(PyObject* object) : object_(object) {
    if (!object) throw Raised{};
  }
  Object(const Object&) = delete;
  ~Object() { Py_DECREF(object_); }
  operator PyObject*() const { return object_; }

 private:
  PyObject* object_;
};

// Tensors are read through their Python attributes, so no torch header or symbol is needed.
struct Names {
  PyObject *data_ptr = PyUnicode_InternFromString("data_ptr"),
           *dtype = PyUnicode_InternFromString("dtype"),
           *is_cpu = PyUnicode_InternFromString("is_cpu"),
           *shape = PyUnicode_InternFromString("shape"),
           *stride = PyUnicode_InternFromString("stride");
  Object torch{PyImport_ImportModule("torch")};
  Object float32{PyObject_GetAttrString(torch, "float32")},
      float64{PyObject_GetAttrString(torch, "float64")},
      bfloat16{PyObject_GetAttrString(torch, "bfloat16")},
      uint8{PyObject_GetAttrString(torch, "uint8")},
      int32{PyObject_GetAttrString(torch, "int32")},
      int64{PyObject_GetAttrString(torch, "int64")};
};

const Names* names;  // made on import and never freed: Python may be gone by then

Index length(PyObject* sequence) {
  require(PyTuple_Check(sequence) || PyList_Check(sequence), "expected a tuple or a list");
  return PySequence_Size(sequence);
}

Index integer(PyObject* object) {
  const Index value = PyLong_AsLongLong(object);
  require(value >= 0, "expected an integer that is not negative");
  return value;
}

void parse(PyObject* object, bool& to) { to = integer(object) != 0; }

void parse(PyObject* object, Index& to) { to = integer(object); }

void parse(PyObject* object, int& threads) {
  threads = int(std::clamp<Index>(integer(object), 1, 1024));
}

template <class Real, class = std::enable_if_t<std::is_floating_point_v<Real>>>
void parse(PyObject* object, Real& to) {
  to = Real(PyFloat_AsDouble(object));
  require(!PyErr_Occurred(), "expected a number");
}

// Returns the tensor's dtype.
Object parse_tensor(PyObject* tensor, Array& to) {
  require(Object(PyObject_GetAttr(tensor, names->is_cpu)) == Py_True, "expected a CPU tensor");
  const Object shape(PyObject_GetAttr(tensor, names->shape)),
      strides(PyObject_CallMethodObjArgs(tensor, names->stride, nullptr)),
      address(PyObject_CallMethodObjArgs(tensor, names->data_ptr, nullptr));
  require(length(shape) <= MAX_RANK && length(shape) == length(strides), "bad rank");
  to.data = PyLong_AsVoidPtr(address);
  require(to.data != nullptr, "the array has no memory");
  to.rank = int(length(shape));
  for (int axis = 0; axis < to.rank; ++axis) {
    to.size[axis] = integer(PyTuple_GetItem(shape, axis));
    to.stride[axis] = integer(PyTuple_GetItem(strides, axis));
    require(to.size[axis] > 0, "the array is empty");
  }
  return Object(PyObject_GetAttr(tensor, names->dtype));
}

void parse(PyObject* object, Array& to) {
  const Object type = parse_tensor(object, to);
  to.is_bfloat16 = type == names->bfloat16;
  require(to.is_bfloat16 || type == names->float32, "expected float32 or bfloat16");
}

template <class Item>
void parse(PyObject* object, Packed<Item>& to) {
  Array array;
  const Object& wanted = std::is_same_v<Item, double> ? names->float64 : names->int32;
  require(parse_tensor(object, array) == wanted && array.contiguous_from(0),
          "expected a contiguous array of another type");
  to = {array, static_cast<Item*>(array.data)};
}

void parse(PyObject* object, AnyIndices& to) {
  Array array;
  const Object type = parse_tensor(object, array);
  const int bytes = type == names->int64 ? 8 : type == names->int32 ? 4 : type == names->uint8;
  require(bytes && array.contiguous_from(0), "expected contiguous indices");
  to = {{array, array.data}, bytes};
}

template <class Arrays>
void parse_each(PyObject* object, Arrays& to) {
  require(length(object) == Index(to.size()), "wrong number of arrays");
  for (std::size_t i = 0; i < to.size(); ++i) parse(Object(PySequence_GetItem(object, i)), to[i]);
}

void parse(PyObject* object, std::vector<Array>& to) {
  to.resize(length(object));
  parse_each(object, to);
}

void parse(PyObject* object, Bases& to) { parse_each(object, to); }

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

template <class Result, class... Arguments>
Result invoke(Result (*kernel)(Arguments...), PyObject* objects) {
  require(length(objects) == sizeof...(Arguments), "wrong number of arguments");
  std::tuple<Arguments...> arguments;
  Index next = 0;
  std::apply([&](auto&... each) { (parse(PyTuple_GetItem(objects, next++), each), ...); },
             arguments);
  const WithoutGil released;
  return std::apply(kernel, arguments);
}

template <auto kernel>
PyObject* bind(PyObject*, PyObject* objects) {
  try {
    if constexpr (std::is_void_v<decltype(invoke(kernel, objects))>) invoke(kernel, objects);
    else return PyBool_FromLong(invoke(kernel, objects));
  } catch (const Object::Raised&) {
    return nullptr;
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
    KERNEL(plain_attention),
    KERNEL(plain_attention_backward),
    KERNEL(softmax_attention),
    KERNEL(softmax_attention_backward),
    KERNEL(attention_mix),
    KERNEL(attention_mix_backward),
    KERNEL(head_matrices),
    KERNEL(head_matrices_backward),
    KERNEL(block),
    KERNEL(block_backward),
    KERNEL(sampled_mean),
    KERNEL(fold_norm),
    KERNEL(fold_norm_backward),
    KERNEL(lone_block),
    KERNEL(lone_block_backward),
    KERNEL(frequency_conv),
    KERNEL(mix_channels),
    KERNEL(fourier_conv),
    KERNEL(local_conv),
    KERNEL(volume_norm),
    KERNEL(volume_norm_backward),
    KERNEL(upsample),
    KERNEL(downsample),
    KERNEL(pearson_sums),
    KERNEL(pearson_backward),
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

PyMODINIT_FUNC ENTRY_POINT(VARIANT)() {
  try {
    fastops::names = new fastops::Names;
  } catch (const fastops::Object::Raised&) {
    return nullptr;
  }
  return PyModuleDef_Init(&fastops::definition);
}
