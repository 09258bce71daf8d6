// Lets ImageDecoder decode with Pillow.

#include "bindings.h"
#include "ops/image/image_decoder.h"

namespace lockstep::python {
namespace {

DecodedImage decode(std::span<const uint8_t> encoded, bool grayscale) {
  const nb::gil_scoped_acquire acquired;
  try {
    const nb::object image = nb::module_::import_("lockstep._engine.images")
                                 .attr("decode")(nb::bytes(encoded.data(), encoded.size()), grayscale);
    if (image.is_none()) return {};
    return {.pixels = to_value(image.attr("pixels")).tensor().clone(),
            .lossy = nb::cast<bool>(image.attr("lossy")),
            .left_open = nb::cast<std::string>(image.attr("left_open"))};
  } catch (const nb::python_error& error) {
    // As a C++ error it gains the node's name, and a check can count the node as unchecked.
    if (!error.matches(nb::module_::import_("lockstep.errors").attr("UnsupportedError"))) throw;
    unsupported("{}", nb::str(error.value()).c_str());
  }
}

}  // namespace

void bind_images(nb::module_& /*m*/) { set_image_decoder(decode); }

}  // namespace lockstep::python
