// ".params": MXNet's own list of arrays, or the .npz archive that version 2 writes.

#include <bit>
#include <cstring>

#include "convert/mxnet/checkpoint.h"
#include "convert/mxnet/settings.h"
#include "model/archive.h"

namespace lockstep::conversion::mxnet {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kListMagic = 0x112;
constexpr uint32_t kV1 = 0xF993FAC8, kV2 = 0xF993FAC9, kV3 = 0xF993FACA;
constexpr int32_t kDense = 0, kRowSparse = 1, kCsr = 2, kCpu = 1;
constexpr int64_t kHighestRank = 32;

constexpr DType kTypes[] = {DType::Float32, DType::Float64, DType::Float16, DType::UInt8, DType::Int32,
                            DType::Int8,    DType::Int64,   DType::Bool,    DType::Int16, DType::UInt16,
                            DType::UInt32,  DType::UInt64,  DType::BFloat16};
constexpr std::string_view kNumpyCodes[] = {"<f4", "<f8", "<f2", "|u1", "<i4", "|i1",
                                            "<i8", "|b1", "<i2", "<u2", "<u4", "<u8"};

class ArrayReader {
 public:
  ArrayReader(std::string_view bytes, const MappedFile* file)
      : rest_(bytes), file_(file), dense_allowance_((int64_t{256} << 20) + 100 * static_cast<int64_t>(bytes.size())) {}

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) {
      fail("the file is truncated or damaged: {} more bytes are needed, but {} are left", count, rest_.size());
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }
  size_t left() const { return rest_.size(); }

  Tensor elements(DType dtype, const Shape& shape) {
    const std::string_view bytes = take(checked_mul(shape.product(), static_cast<int64_t>(size_of(dtype))));
    Tensor tensor(dtype, shape);
    if (!bytes.empty()) std::memcpy(tensor.raw(), bytes.data(), bytes.size());
    if (file_ != nullptr && bytes.size() >= (size_t{1} << 20)) file_->drop_pages();
    // Only 0 and 1 are valid as bools.
    return dtype == DType::Bool ? tensor.reinterpreted(DType::UInt8).cast(dtype) : tensor;
  }

  // No tensor, if the record is empty.
  Tensor record() {
    const auto magic = number<uint32_t>();
    const bool legacy = magic != kV1 && magic != kV2 && magic != kV3;
    const int32_t storage = legacy || magic == kV1 ? kDense : number<int32_t>();
    if (storage < kDense || storage > kCsr) fail("there is no storage type {}", storage);
    const Shape stored = storage == kDense ? Shape() : sizes<int64_t>(number<int32_t>());
    const int64_t rank = legacy ? int64_t{magic} : int64_t{number<int32_t>()};
    if (rank == (magic == kV3 ? -1 : 0)) return {};
    const Shape shape = legacy ? sizes<uint32_t>(rank) : sizes<int64_t>(rank);
    take(2 * sizeof(int32_t));  // The device.
    const DType dtype = dtype_from_flag(number<int32_t>());
    return storage == kDense ? elements(dtype, shape) : sparse(storage, dtype, shape, stored);
  }

 private:
  template <class T>
  Shape sizes(int64_t rank) {
    if (rank < 0 || rank > kHighestRank) fail("the file is damaged: an array has the rank {}", rank);
    Shape shape(rank);
    for (int64_t& size : shape) size = number<T>();
    return shape;
  }

  Tensor sparse(int32_t storage, DType dtype, const Shape& shape, const Shape& stored) {
    std::vector<std::pair<DType, Shape>> layouts(storage == kRowSparse ? 1 : 2);
    for (auto& [type, sizes_of_index] : layouts) {
      type = dtype_from_flag(number<int32_t>());
      sizes_of_index = sizes<int64_t>(number<int32_t>());
    }
    const Tensor values = elements(dtype, stored);
    std::vector<Dims> indices;
    for (const auto& [type, size] : layouts) indices.push_back(elements(type, size).cast(DType::Int64).to_dims());

    dense_allowance_ -= checked_mul(shape.product(), static_cast<int64_t>(size_of(dtype)));
    if (dense_allowance_ < 0) fail("the sparse array {} is too large to be made dense for a file of this size", shape);
    if (shape.empty() || (storage == kCsr && shape.rank() != 2)) fail("a sparse array has the shape {}", shape);
    Tensor dense = Tensor::zeros(dtype, shape);
    if (values.size() == 0) return dense;
    const auto require = [](bool fits) {
      if (!fits) fail("the indices of a sparse array do not fit its shape");
    };
    const int64_t width = shape.product(1);
    const Dims& positions = indices.back();
    if (storage == kRowSparse) {
      require(checked_mul(positions.rank(), width) == values.size());
      for (int64_t i = 0; i < positions.rank(); ++i) {
        require(positions[i] >= 0 && positions[i] < shape[0]);
        copy_elements(values, i * width, dense, positions[i] * width, width);
      }
      return dense;
    }
    const Dims& starts = indices[0];
    require(positions.rank() == values.size() && starts.rank() - 1 == shape[0] && starts[0] == 0 &&
            std::is_sorted(starts.begin(), starts.end()) && starts.back() == values.size());
    for (int64_t row = 0; row < shape[0]; ++row) {
      for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
        require(positions[i] >= 0 && positions[i] < width);
        copy_elements(values, i, dense, row * width + positions[i], 1);
      }
    }
    return dense;
  }

  std::string_view rest_;
  const MappedFile* file_;
  int64_t dense_allowance_;  // In bytes. Without it a tiny file could ask for any amount of memory.
};

Parameters read_list(std::string_view bytes, const MappedFile* file) {
  ArrayReader reader(bytes, file);
  if (reader.number<uint64_t>() != kListMagic) fail("it is no file of MXNet parameters");
  reader.take(sizeof(uint64_t));
  const auto count = reader.number<uint64_t>();
  if (count > reader.left() / sizeof(uint32_t)) fail("the file is truncated: it cannot hold its {} arrays", count);
  Parameters parameters;
  for (uint64_t i = 0; i < count; ++i) {
    try {
      parameters.push_back({"", reader.record()});
    } catch (...) {
      rethrow_with_context(fmt::format("array {} of {}", i + 1, count));
    }
  }
  const auto names = reader.number<uint64_t>();
  if (names != count) fail("the file has {} arrays but {} names, so they cannot be matched to a symbol", count, names);
  for (Initializer& parameter : parameters) parameter.name = reader.take(reader.number<uint64_t>());
  std::erase_if(parameters, [](const Initializer& parameter) { return !parameter.tensor; });
  return parameters;
}

Tensor read_npy(std::string_view bytes) {
  ArrayReader reader(bytes, nullptr);
  if (reader.take(6) != "\x93NUMPY") fail("it is no .npy array");
  const bool long_header = reader.take(2)[0] != 1;
  const std::string_view header = reader.take(long_header ? reader.number<uint32_t>() : reader.number<uint16_t>());
  const auto has = [&](std::string_view text) { return header.find(text) != std::string_view::npos; };
  const auto* code = std::find_if(std::begin(kNumpyCodes), std::end(kNumpyCodes), has);
  const size_t open = header.find('('), close = header.find(')');
  if (code == std::end(kNumpyCodes) || has("True") || open >= close || close == std::string_view::npos) {
    unsupported("it is not a row-major, little-endian array of numbers");
  }
  return reader.elements(kTypes[code - kNumpyCodes], parse_tuple(header.substr(open, close + 1 - open)));
}

Parameters read_npz(std::string_view bytes, const MappedFile* file) {
  const archive::Reader read = archive::zip_reader(bytes, file);
  Parameters parameters;
  for (const std::string& entry : archive::zip_entries(bytes)) {
    try {
      if (!entry.ends_with(".npy") || entry.ends_with("/format.npy")) unsupported("only dense arrays can be read");
      parameters.push_back({entry.substr(0, entry.size() - 4), read_npy(read(entry).bytes())});
    } catch (...) {
      rethrow_with_context(fmt::format("the entry '{}'", entry));
    }
  }
  return parameters;
}

}  // namespace

DType dtype_from_flag(int64_t flag) {
  if (flag < 0 || flag >= std::ssize(kTypes)) fail("MXNet has no element type {}", flag);
  return kTypes[flag];
}

int32_t flag_of(DType dtype) {
  constexpr int32_t kKnownToVersion1 = 8;
  const auto flag = static_cast<int32_t>(std::find(std::begin(kTypes), std::end(kTypes), dtype) - kTypes);
  if (flag >= kKnownToVersion1) unsupported("MXNet has no tensors of {}", dtype);
  return flag;
}

bool is_parameters(std::string_view bytes) {
  constexpr std::string_view kStart("\x12\x01\0\0\0\0\0\0", 8);
  if (!archive::is_zip(bytes)) return !bytes.empty() && kStart.starts_with(bytes.substr(0, kStart.size()));
  // The prefix of its first name tells a checkpoint from an archive of inputs.
  constexpr size_t kFirstName = 30;
  const std::string_view name = bytes.substr(std::min(kFirstName, bytes.size()));
  return name.starts_with("arg:") || name.starts_with("aux:");
}

Parameters read_parameters(std::string_view bytes, const MappedFile* file) {
  return archive::is_zip(bytes) ? read_npz(bytes, file) : read_list(bytes, file);
}

void write_parameters(const Parameters& parameters, FunctionRef<void(std::string_view)> write) {
  const auto put = [&](auto... values) { (write({reinterpret_cast<const char*>(&values), sizeof(values)}), ...); };
  put(kListMagic, uint64_t{0}, uint64_t{parameters.size()});
  for (const auto& [name, tensor] : parameters) {
    put(kV2, kDense, static_cast<int32_t>(tensor.rank()));
    for (const int64_t size : tensor.shape()) put(size);
    put(kCpu, int32_t{0}, flag_of(tensor.dtype()));
    write({static_cast<const char*>(tensor.raw()), tensor.bytes()});
  }
  put(uint64_t{parameters.size()});
  for (const auto& [name, tensor] : parameters) {
    put(uint64_t{name.size()});
    write(name);
  }
}

}  // namespace lockstep::conversion::mxnet
