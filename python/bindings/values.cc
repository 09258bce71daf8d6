// Between Python's values and ours.

#include "bindings.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

namespace lockstep::python {
namespace {

constexpr size_t kTypeCount = static_cast<size_t>(DType::Float6E3M2) + 1;

nb::object checked(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

// A new reference, as numpy's constructors want.
PyArray_Descr* descriptor_of(DType dtype) {
  static std::array<PyObject*, kTypeCount> known{};
  PyObject*& descriptor = known.at(static_cast<size_t>(dtype));
  if (descriptor == nullptr) {
    const std::string spelling(dtype == DType::String ? "object" : name(dtype));
    if (dtype >= DType::BFloat16) nb::module_::import_("ml_dtypes");
    descriptor = nb::module_::import_("numpy").attr("dtype")(spelling).release().ptr();
  }
  return reinterpret_cast<PyArray_Descr*>(Py_NewRef(descriptor));
}

DType dtype_of_array(nb::handle array) {
  static std::map<int, DType> known;
  const PyArray_Descr* descriptor = PyArray_DESCR(as_array(array));
  if (std::string_view("OUST").find(descriptor->kind) != std::string_view::npos) return DType::String;
  const auto found = known.find(descriptor->type_num);
  if (found != known.end()) return found->second;
  return known[descriptor->type_num] = dtype_from_name(nb::cast<std::string>(array.attr("dtype").attr("name")));
}

Tensor to_strings(nb::handle array, const Shape& shape) {
  Tensor tensor(DType::String, shape);
  auto* out = tensor.data<std::string>();
  for (const nb::handle item : array.attr("ravel")().attr("tolist")()) {
    const bool text = nb::isinstance<nb::str>(item);
    if (!text && !nb::isinstance<nb::bytes>(item))
      fail("an array of objects may hold only strings, not {}", nb::inst_name(item).c_str());
    *out++ = view_of(nb::borrow<nb::bytes>(text ? item.attr("encode")("utf-8", "surrogateescape") : nb::borrow(item)));
  }
  return tensor;
}

Tensor to_tensor(nb::handle object, DType expected) {
  const bool typed =
      PyArray_Check(object.ptr()) || PyArray_IsScalar(object.ptr(), Generic) || nb::hasattr(object, "__array__");
  // numpy would cut 1.5 down to an integer, and turn 1e40 into infinity, without a word.
  const nb::object source =
      typed || expected == DType::Undefined
          ? nb::borrow(object)
          : nb::module_::import_("lockstep._inputs.fitting").attr("fit_nested")(object, to_text(name(expected)));
  const nb::object array =
      checked(PyArray_CheckFromAny(source.ptr(), nullptr, 0, 0, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED, nullptr));
  const npy_intp* dims = PyArray_DIMS(as_array(array));
  const Shape shape(dims, dims + PyArray_NDIM(as_array(array)));
  const DType dtype = dtype_of_array(array);
  if (dtype == DType::String) return to_strings(array, shape);
  Tensor tensor = Tensor::borrow(dtype, shape, PyArray_DATA(as_array(array)), share(array));
  if (info(dtype).bits >= 8) return tensor;
  // ml_dtypes keeps only the low bits of a narrow element meaningful.
  const Tensor bytes = tensor.reinterpreted(DType::UInt8);
  if (is_integer(dtype)) return bytes.cast(dtype);
  Tensor clean = bytes.clone();
  for (uint8_t& byte : clean.span<uint8_t>()) byte &= (1U << info(dtype).bits) - 1;
  return clean.reinterpreted(dtype);
}

bool is_mapping(nb::handle object) {
  if (PyDict_Check(object.ptr())) return true;
  if (PyArray_Check(object.ptr()) || PyList_Check(object.ptr()) || PyFloat_Check(object.ptr())) return false;
  return nb::isinstance(object, nb::module_::import_("collections.abc").attr("Mapping"));
}

// A subclass of dict may keep its entries elsewhere, so only its methods tell what it holds.
Value to_map(nb::handle mapping, const Type& type) {
  nb::dict entries;
  for (const nb::handle item : mapping.attr("items")()) entries[nb::object(item[0])] = nb::object(item[1]);
  const DType held = type.element ? type.element->dtype : DType::Undefined;
  if (entries.size() == 0 && (type.dtype == DType::Undefined || held == DType::Undefined)) {
    return Value::map(Tensor(DType::Int64, {0}), Tensor(DType::Float32, {0}));
  }
  const Tensor keys = to_tensor(entries.keys(), type.dtype);
  return Value::map(keys, to_tensor(entries.values(), held).reshaped(keys.shape()));
}

nb::object to_array(Tensor tensor, bool lent = false) {
  const std::vector<npy_intp> dims(tensor.shape().begin(), tensor.shape().end());
  const auto make = [&](DType dtype, void* data) {
    return checked(PyArray_NewFromDescr(&PyArray_Type, descriptor_of(dtype), static_cast<int>(dims.size()), dims.data(),
                                        nullptr, data, data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
  };
  if (tensor.dtype() == DType::String) {
    nb::object array = make(DType::String, nullptr);
    auto** items = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
    for (const std::string& text : tensor.span<std::string>()) {
      Py_XDECREF(*items);
      *items++ = checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape")).release().ptr();
    }
    return array;
  }
  const DType dtype = tensor.dtype();
  if (!tensor.unique() && !lent) tensor = tensor.clone();
  if (is_signed_integer(dtype) && info(dtype).bits < 8) {
    for (int64_t i = 0; i < tensor.size(); ++i) static_cast<uint8_t*>(tensor.raw())[i] &= (1U << info(dtype).bits) - 1;
  }
  nb::object array = make(dtype, tensor.raw());
  if (lent) PyArray_CLEARFLAGS(as_array(array), NPY_ARRAY_WRITEABLE);
  nb::capsule owner(new Tensor(std::move(tensor)), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  PyArray_SetBaseObject(as_array(array), owner.release().ptr());
  return array;
}

// Whether a list of no declared type is a sequence of values, rather than a tensor written out.
bool holds_values(const nb::handle& list) {
  if (nb::len(list) == 0) return true;
  const nb::object first = list[0];
  return PyArray_Check(first.ptr()) || is_mapping(first) || first.is_none() ||
         (nb::isinstance<nb::list>(first) && holds_values(first));
}

}  // namespace

std::shared_ptr<nb::object> share(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire acquired;
            delete held;
          }};
}

nb::str to_text(std::string_view text) {
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")));
}

Value to_value(nb::handle object, const Type& type) {
  if (object.is_none()) return {};
  if (PyArray_Check(object.ptr())) return to_tensor(object, DType::Undefined);
  const Type element = type.element ? *type.element : Type{};
  if (type.kind == Type::Kind::Optional) return to_value(object, element);
  if (is_mapping(object)) return to_map(object, type);
  const bool list = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
  if (!list || !(type.kind == Type::Kind::Sequence || (type.kind == Type::Kind::Unknown && holds_values(object)))) {
    return to_tensor(object, type.dtype);
  }
  std::vector<Value> items;
  for (const nb::handle item : object) items.push_back(to_value(item, element));
  return Value::sequence(std::move(items), element.dtype);
}

bool is_frozen(nb::handle object) {
  if (!PyArray_Check(object.ptr())) return false;
  while (object && PyArray_Check(object.ptr()) && !PyArray_ISWRITEABLE(as_array(object))) {
    object = PyArray_BASE(as_array(object));
  }
  return object && PyBytes_Check(object.ptr());
}

nb::object to_python(Value value) {
  if (value.is_tensor()) return to_array(std::move(value.tensor()));
  if (value.is_sequence()) return to_python(value.items());
  if (value.is_none()) return nb::none();
  const nb::object keys = to_array(value.map_keys()).attr("tolist")();
  const nb::object values = to_array(value.map_values()).attr("tolist")();
  nb::dict entries;
  for (int64_t i = 0; i < value.map_keys().size(); ++i) entries[keys[i]] = values[i];
  return entries;
}

nb::list to_python(std::vector<Value> values) {
  nb::list list;
  for (Value& value : values) list.append(to_python(std::move(value)));
  return list;
}

nb::dict lent_to_python(const Feeds& feeds) {
  nb::dict dict;
  for (const auto& [name, value] : feeds) {
    const bool as_it_is = value.is_tensor() && value.tensor().dtype() == value.tensor().declared() &&
                          info(value.tensor().dtype()).bits >= 8;
    dict[to_text(name)] = as_it_is ? to_array(value.tensor(), true) : to_python(value);
  }
  return dict;
}

nb::dict to_python(const Feeds& feeds) {
  nb::dict dict;
  for (const auto& [name, value] : feeds) dict[to_text(name)] = to_python(value);
  return dict;
}

Feeds to_feeds(const nb::dict& feeds, const Graph& graph) {
  static const Type unknown;
  Feeds converted;
  for (const auto [key, object] : feeds) {
    if (!nb::isinstance<nb::str>(key)) fail("inputs go by name, not by {}", nb::repr(key).c_str());
    const auto name = nb::cast<std::string>(key);
    const auto input = std::find_if(graph.inputs.begin(), graph.inputs.end(),
                                    [&](const ValueInfo& info) { return info.name == name; });
    try {
      converted[name] = to_value(object, input != graph.inputs.end() ? input->type : unknown);
    } catch (const nb::python_error& e) {
      if (!e.matches(PyExc_Exception)) throw;
      if (e.matches(PyExc_RuntimeError)) fail("the input '{}': {}", name, nb::str(e.value()).c_str());
      fail("the input '{}' is no array: {}", name, nb::str(e.value()).c_str());
    } catch (...) {
      rethrow_with_context(fmt::format("the input '{}'", name));
    }
  }
  return converted;
}

void bind_values(nb::module_& /*m*/) {
  if (_import_array() < 0) throw nb::python_error();
}

}  // namespace lockstep::python
